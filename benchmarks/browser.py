"""A clinic labels blood cells in headless Chromium and trains, while two FLARE sites of a POC train too.

The script types the publisher's labels, as a clinic's staff would type their own. No site holds the clinic's images.
"""

import json
import random
import re
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from fedward.study import Study, load_study
from fedward_admin.browser import runtime
from fedward_admin.client import Client
from harness import DATASETS, FEDWARD, Bench, main, table

KEYS = (
    "image.size=96",
    "model={name: resnet18, pretrained: timm/resnet18.a1_in1k, head_only: true}",
    "training={rounds: 6, local_epochs: 2, optimizer: adam, lr: 0.003, class_weights: balanced}",
    "strategy={name: fedbuff, buffer_size: 2}",
    "browsers.sites=[clinic]",
)
AT_CLINIC, AT_SITES, LABELLED = 25, 100, 100
"""Images of each class, and how many of all are labelled."""


def clinic(bench: Bench) -> None:
    classes = sorted(path for path in (bench.data / DATASETS["blood"]).iterdir() if path.is_dir())
    study = load_study(bench.study_file("blood"), [*KEYS, f"classes={[path.name for path in classes]}"])
    with tempfile.TemporaryDirectory(prefix="fedward-") as scratch:
        own, poc = {}, Path(scratch, "poc")
        for folder in classes:
            drawn = random.Random(0).sample(sorted(folder.iterdir()), AT_CLINIC + AT_SITES)
            own |= dict.fromkeys(drawn[:AT_CLINIC], folder.name)
            Path(scratch, "sites", folder.name).mkdir(parents=True)
            for file in drawn[AT_CLINIC:]:
                shutil.copy(file, Path(scratch, "sites", folder.name))
        up = [FEDWARD, "poc", "up", "--dir", poc, "--sites=2", f"--dataset={study.dataset}={scratch}/sites", "--json"]
        try:
            access = json.loads(subprocess.run(up, check=True, stdout=subprocess.PIPE, timeout=600).stdout)
            runtime.install(poc / "service")
            with Client(access["url"], access["token"]) as client, sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                _take_part(page, client, study, own)
                bench.results.mkdir(parents=True, exist_ok=True)
                page.screenshot(path=bench.results / "clinic.png", full_page=True)
        finally:
            subprocess.run([FEDWARD, "poc", "down", "--dir", poc], capture_output=True, timeout=120)


def _take_part(page: Page, client: Client, study: Study, own: dict[Path, str]) -> None:
    expect.set_options(timeout=600_000)
    run, labels = client.submit(study).id, {file.name: label for file, label in own.items()}
    client.add_user("clinic", "member", "clinic", password := secrets.token_urlsafe())
    page.goto(f"{client.url}/runs/{run}/clinic")
    page.get_by_label("Name").fill("clinic")
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#work")).to_be_visible()
    began = time.monotonic()
    page.locator("#files").set_input_files(list(own))
    expect(page.locator("#adding-note")).to_contain_text(f"Added {len(own)}")
    rate = len(own) / (time.monotonic() - began)
    for _ in range(LABELLED):
        page.keyboard.press(str(study.classes.index(labels[page.locator("#name").inner_text()]) + 1))
    before = _right(page, labels)
    for sent in range(1, study.training.rounds + 1):
        page.locator("#train").click(timeout=600_000)
        page.locator("#send").click(timeout=600_000)
        expect(page.locator("#released")).to_contain_text(f"{sent} of")
        if sent < study.training.rounds:
            expect(page.locator("#round")).to_contain_text(f"{sent + 1} of")
    ended = list(client.follow(run))[-1]
    expect(page.locator("#version")).to_have_text("Final")
    figures = {
        "Suggestions right, first": before,
        "Suggestions right, last": _right(page, labels),
        "Images a second": f"{rate:.1f}",
        "The clinic's updates used": ended.sites["clinic"].updates,
        "The sites' balanced accuracy": f"{ended.test['balanced_accuracy']:.3f}",
    }
    table(list(figures), [figures.values()])


def _right(page: Page, labels: dict[str, str]) -> str:
    """Among the images that are never labelled, and so never trained on."""
    seen = {}
    for key in ("ArrowLeft", "ArrowRight"):
        for _ in range(len(labels) - LABELLED):
            name, verdict = page.locator("#name, #verdict").all_inner_texts()
            seen[name] = re.match(r"Suggested: (.+),", verdict)[1] == labels[name]
            page.keyboard.press(key)
    return f"{sum(seen.values())} of {len(seen)}"


if __name__ == "__main__":
    main(__doc__, [clinic])
