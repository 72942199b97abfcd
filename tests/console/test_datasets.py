"""A steward adds a dataset, checks it and looks through its cases."""

import io
import re
import shutil
import threading

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from browser.rig import downloaded
from console.rig import LONG_NAME, STEWARD, look, press, tab_to, type_in
from fedward.data.checks import check
from fedward.site.registry import Entry, Registry, register
from fedward_console import datasets
from fedward_console.dataset_form import entry_in, fields_of, for_stewards
from support.synthetic_exports import write_export


def begin(page, name, path):
    page.goto("/datasets")
    press(page, "Add a dataset")
    type_in(page, "Name", name)
    type_in(page, "Folder or file", str(path))


def save(page):
    expect(page.get_by_role("button", name="Save and check")).to_be_visible()
    press(page, "Save and check")


@pytest.mark.parametrize("prefer", [None, "last"])
def test_the_form_gives_back_every_setting(prefer):
    series = {
        "t2": {"description": "t2", "thickness": [1, 3], "prefer": "last"},
        "adc": {"modality": "MR", "prefer": prefer},
    }
    entry = Entry.model_validate(
        {"path": "/a b", "images": "/i", "partition": "/p.csv", "attributes": "/c.csv", "patient_pattern": r"-(\d+)"}
        | {"columns": {"site": "S", "label": "L"}, "rename": {"a=b": "c"}, "series": series, "one_case_per_patient": 1}
        | {"share": {"site": "a", "seed": 1}}
    )
    assert entry.stated().keys() == Entry.model_fields.keys()
    assert entry.changes_to(entry_in(fields_of("name", entry), entry)) == {}


def test_a_remedy_names_the_forms_fields():
    told = for_stewards("Add `--one-case-per-patient`, or `--rename 'sex:1=male'`. Use --series here")
    assert told == (
        "Add the setting “No patient has two cases”, or the setting “Other names” (`sex:1=male`). "
        "Use the setting “Series” here"
    )


def test_an_edit_does_not_overwrite_one_that_was_made_meanwhile(site, shades):
    register(site.home, "shades", entry := Entry(path=shades))
    register(site.home, "shades", theirs := Entry(path=shades, rename={"a": "b"}), replace=True)
    client = site.client()
    answer = client.post("/datasets/-/settings", data=dict(fields_of("shades", entry), one_case_per_patient="on"))
    while "data-every" in answer.text:
        answer = client.get(answer.url)
    assert "Someone else has changed shades" in answer.text
    assert Registry.read(site.home).datasets == {"shades": theirs}


@pytest.mark.process
def test_columns_are_chosen_and_the_check_shows_progress_problems_and_cases(page, site, shades, tmp_path, monkeypatch):
    data = shutil.copytree(shades, tmp_path / "exports" / LONG_NAME)
    (data / "labels.csv").write_text((data / "labels.csv").read_text().replace("path,label", "path,Befund"))
    (data / "SECRET-a-0-0.png").write_text("no picture")
    may_go_on = threading.Event()

    def held(entry, study, progress):
        def wait_halfway(done, total):
            progress(done, total)
            assert done != 90 or may_go_on.wait(120)

        return check.check_dataset(entry, study, wait_halfway)

    monkeypatch.setattr(datasets, "check_dataset", held)
    begin(page, "two words", data.parent)
    press(page, "Browse")
    look(page, "dataset-place")
    press(page, LONG_NAME)
    press(page, "Continue")
    expect(page.get_by_role("alert")).to_contain_text("cannot name a dataset")
    type_in(page, "Name", LONG_NAME)
    press(page, "Continue")
    expect(page.get_by_role("combobox", name="The patient's id")).to_contain_text("patient_id (recognised)")
    tab_to(page, "The label")
    page.keyboard.type("Bef")
    look(page, "dataset-columns")
    save(page)
    expect(page.get_by_label("Reading the cases: 90 of 180")).to_have_attribute("value", "90")
    look(page, "dataset-progress")
    may_go_on.set()
    expect(page.get_by_role("status")).to_contain_text("The check found 1 problem")
    assert Registry.read(site.home).datasets == {LONG_NAME: Entry(path=data, columns={"label": "Befund"})}
    assert "SECRET-a-0-0.png" in downloaded(page, page.get_by_role("link", name="Download the full list"))
    look(page, "dataset")

    press(page, "Look through the cases")
    expect(page.locator("figure")).to_have_count(24)
    expect(page.locator("figure").first).to_contain_text("cannot be drawn")
    press(page, "Next")
    expect(page.locator(".paging").first).to_contain_text("180 cases, page 2 of 8")
    type_in(page, "Case or patient", "secret-b-44")
    press(page, "Show")
    expect(page.locator("figure")).to_have_count(2)
    assert "secret" not in page.url.lower()

    page.goto("/datasets")
    look(page, "datasets")
    press(page, LONG_NAME)
    tab_to(page, "Remove this dataset")
    page.keyboard.press("Enter")
    press(page, "Yes, remove it")
    assert Registry.read(site.home).datasets == {} and (data / "labels.csv").exists()
    assert [(one.actor, one.action) for one in site.history("dataset")] == [
        (STEWARD, "dataset.add"),
        (STEWARD, "dataset.remove"),
    ]


@pytest.mark.process
def test_series_are_chosen_and_named(page, site, tmp_path):
    for label, patient in (("ill", "P0001"), ("well", "P0002")):
        write_export(tmp_path / "export" / label, [patient], series=("T2 tra (3mm)", "ADC", "T1"))
    begin(page, "prostate", f'"{tmp_path / "export"}"')
    press(page, "Continue")
    expect(page.locator(".series")).to_have_count(3)
    for description in ("T2 tra", "ADC"):
        tab_to(page, description)
        page.keyboard.press("Space")
    type_in(page, "Name for T2", "t2")
    type_in(page, "Name for ADC", "diffusion")
    look(page, "dataset-series")
    save(page)
    expect(page.locator(".facts")).to_contain_text("t2, diffusion")
    press(page, "Change its settings")
    expect(page.locator(".series :checked")).to_have_count(2)
    tab_to(page, "ADC")
    page.keyboard.press("Space")
    save(page)
    expect(page.get_by_role("status")).to_contain_text("The check found")
    assert Registry.read(site.home).datasets["prostate"].stated()["series"] == {
        "t2": {"description": r"^T2 tra \(3mm\)$"}
    }


@pytest.mark.process
def test_masks_are_drawn_and_no_picture_is_cached_or_reachable_after_signing_out(page, site, phantoms):
    register(site.home, "phantoms", Entry(path=phantoms))
    page.goto("/datasets/phantoms")
    press(page, "Run the check")
    expect(page.get_by_role("status")).to_contain_text("no problems")
    press(page, "Look through the cases")
    look(page, "cases-of-phantoms")
    tiles = [one.get_attribute("src") for one in page.locator("figure").first.locator("img").all()]
    plain, masked = (page.request.get(address) for address in (tiles[0], tiles[-1]))
    is_coloured = [np.ptp(np.array(Image.open(io.BytesIO(one.body()))), axis=2).any() for one in (plain, masked)]
    assert (is_coloured, masked.headers["cache-control"]) == ([False, True], "no-store")
    press(page, "Sign out")
    assert page.request.get(tiles[0], max_redirects=0).status == 303
    page.go_back()
    expect(page).to_have_url(re.compile("/login"))
