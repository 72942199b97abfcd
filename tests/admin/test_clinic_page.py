"""Adding and labelling at a clinic, in Chromium, on a run that has finished."""

import csv
import io
import shutil

import pytest
from playwright.sync_api import expect

from admin.clinic_rig import add, another_run, await_writes, expect_piles, table_from
from browser.rig import assert_fits_a_phone, click, downloaded, sign_in
from fedward.data.discovery import find_cases
from fedward.data.source import Source
from fedward.storage.files import sha256_of
from operations.rig import until
from release.stored import command

pytestmark = [pytest.mark.process, pytest.mark.parametrize("settings", ["sqlite"], indirect=True)]

DROP = """async (files) => {
  await import("/static/browser/intake.js");
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) dataTransfer.items.add(new File([Uint8Array.from(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def drop(page, *files):
    page.evaluate(DROP, [[file.name, list(file.read_bytes())] for file in files])


def test_the_final_model_suggests_what_fedward_predict_says(page, clinic, with_clinics, pictures, tmp_path):
    (folder := tmp_path / "new").mkdir()
    files = [shutil.copy(file, folder) for file in pictures[:9]]
    sign_in(page, clinic.removesuffix("/clinic"), "first")
    page.get_by_role("link", name="Use the final model").click()
    add(page, files)
    expect(page.locator("#version")).to_have_text("Final")
    expect(page.locator("#train")).to_be_disabled()
    assert_fits_a_phone(page)
    command("predict", with_clinics.folder, folder, "--out", tmp_path / "out")
    with (tmp_path / "out" / "predictions.csv").open(encoding="utf-8-sig") as file:
        expected = list(csv.DictReader(file))
    found = table_from(page, "#save-suggestions")
    assert [row["suggestion"] for row in found] == [row["label"] for row in expected]
    assert len({row["suggestion"] for row in found}) > 1
    chances = [float(row[f"probability_{row['label']}"]) for row in expected]
    assert [float(row["probability"]) for row in found] == pytest.approx(chances, abs=0.01)


def test_every_file_that_is_not_added_is_named_and_the_labels_read_back(
    page, harness, clinic, with_clinics, pictures, tmp_path
):
    loose = ["-1.png", "+2.png", "@3.png", "=4.png"]
    nested = ["scans/left/eye.png", "scans/right/eye.png", 'scans/a, "b".png']
    for name, file in zip(loose + nested, pictures, strict=False):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / name)
    shutil.copy(pictures[0], tmp_path / "scans/copy.png")
    for name in [".DS_Store", *(f"note-{number}.txt" for number in range(25))]:
        (tmp_path / "scans" / name).write_text("no picture")
    sign_in(page, clinic, "first")
    add(page, [tmp_path / name for name in loose])
    add(page, tmp_path / "scans", "#folder")
    expect(page.locator("#adding-note")).to_have_text("Added 3 images. Already here: 1. Not added: 25 files.")
    expect(page.locator("#skipped li")).to_have_count(26)
    expect(page.locator("#skipped")).to_contain_text("scans/copy.png is the same image as -1.png")
    labels = {}
    for key in "1212121":
        labels[page.inner_text("#name")] = "dark" if key == "1" else "light"
        page.keyboard.press(key)
    saved = downloaded(page, page.locator("#save"))
    assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(io.StringIO(saved)) for cell in row)
    (tmp_path / "labels.csv").write_text(saved)
    dataset = find_cases(Source(path=tmp_path / "labels.csv", one_case_per_patient=True), None)
    assert ({case.id: case.label for case in dataset.cases}, dataset.problems) == (labels, ())
    await_writes(page)

    page.goto(f"/runs/{harness.store(with_clinics.study).id}/clinic")
    expect(page.locator("#study-notice")).to_contain_text("starting or paused")
    assert downloaded(page, page.locator("#save")) == saved


def test_images_of_one_name_keep_their_own_labels_and_the_saved_labels_come_back(page, clinic, pictures, tmp_path):
    for day, file in zip(("monday", "tuesday"), pictures, strict=False):
        (tmp_path / day).mkdir()
        shutil.copy(file, tmp_path / day / "IMG.png")
    files = sorted(tmp_path.glob("*day/IMG.png"))
    sign_in(page, clinic, "first")
    add(page, files)
    for key in "12":
        page.keyboard.press(key)
    saved = table_from(page, "#save")
    assert [(row["path"], row["label"]) for row in saved] == [("IMG.png", "dark"), ("IMG.png", "light")]
    (tmp_path / "labels.csv").write_text(downloaded(page, page.locator("#save")))
    cases = find_cases(Source(path=tmp_path / "labels.csv", one_case_per_patient=True), None).cases
    assert {sha256_of(case.images[0]): case.label for case in cases} == {row["sha256"]: row["label"] for row in saved}

    # As a spreadsheet saves it again, for a user whose store is empty.
    lines = ["path;label;sha256;note", *(";".join([*row.values(), '"seen; twice"']) for row in saved), ";;;"]
    (tmp_path / "labels.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    click(page, "Sign out")
    sign_in(page, clinic, "second")
    add(page, [tmp_path / "labels.csv", *files])
    expect(page.locator("#adding-note")).to_have_text("Added 2 images. Took back 2 labels.")
    assert table_from(page, "#save") == saved


def test_files_and_labels_that_are_dropped_early_wait_for_their_turn(page, clinic, pictures, tmp_path):
    rows = zip(pictures, ("dark", "light", "no class"), strict=False)
    lines = ["path,label,sha256", *(f"{file.name},{label},{sha256_of(file)}" for file, label in rows)]
    (table := tmp_path / "labels.csv").write_text("\n".join(lines))
    (note := tmp_path / "note.txt").write_text("no picture")
    sign_in(page, clinic, "first")
    expect(page.locator("#work")).to_be_visible()
    second = page.context.new_page()
    second.goto(clinic)
    expect(second.locator("#study-notice")).to_contain_text("open in another tab")
    drop(second, table, note)
    drop(second, pictures[0])
    expect(second.locator("#waiting-notice")).to_have_text("Waiting to add 3 files. Keep this page open.")
    page.close()
    told = "Added 1 image. Took back 1 label. Kept 1 label for images that are not here yet. Not added: 1 file."
    expect(second.locator("#adding-note")).to_have_text(told)
    expect(second.locator("#skipped li")).to_contain_text(["labels.csv: passed over 1 row", "note.txt"])
    expect(second.locator("#waiting-notice")).to_be_empty()

    second.reload()
    add(second, pictures[1:3])
    expect(second.locator("#adding-note")).to_have_text("Added 2 images. Took back 1 label.")
    found = {row["path"]: row["label"] for row in table_from(second, "#save")}
    assert found == {pictures[0].name: "dark", pictures[1].name: "light"}


def test_a_second_study_leaves_the_labels_of_the_first_alone(page, harness, clinic, with_clinics, pictures):
    clinic = another_run(harness, with_clinics, name=(name := "x" * 64))
    sign_in(page, clinic, "first")
    add(page, pictures[:4])
    for key in "112":
        page.keyboard.press(key)
    first = table_from(page, "#save")
    await_writes(page)
    page.goto(another_run(harness, with_clinics, name="second"))
    expect_piles(page, 4, 0, 0)
    assert_fits_a_phone(page)
    page.get_by_role("button", name=f"Copy 3 labels from {name}").press("Enter")
    assert table_from(page, "#save") == first
    page.keyboard.press("u")
    expect_piles(page, 4, 0, 0)
    for key in "rrrr":
        page.keyboard.press(key)
    page.locator("#prune").click()
    expect(page.locator("#keeping-notice")).to_have_text(
        "Kept 3 rejected images that you have labelled in another study."
    )
    page.locator("#pile-rejected").click()
    for key in "333":
        page.keyboard.press(key)
    expect_piles(page, 0, 3, 0)
    await_writes(page)
    page.reload()
    assert [row["label"] for row in table_from(page, "#save")] == [with_clinics.study.classes[2]] * 3

    # A later run of the first study goes on with that study's labels.
    for address in (clinic, another_run(harness, with_clinics, name=name)):
        page.goto(address)
        expect_piles(page, 0, 3, 0)
        assert table_from(page, "#save") == first


def test_the_page_says_when_the_browser_has_evicted_its_storage(page, clinic, pictures):
    sign_in(page, clinic, "first")
    add(page, pictures[:2])
    expect(page.locator("#evictable")).to_be_visible()
    eviction = {"origin": page.evaluate("location.origin"), "storageTypes": "indexeddb,local_storage"}
    page.context.new_cdp_session(page).send("Storage.clearDataForOrigin", eviction)
    expect(page.locator("#study-notice")).to_contain_text("The browser has removed the images")
    expect(page.locator("#work")).to_be_hidden()
    page.reload()
    expect(page.locator("#loss-notice")).to_contain_text("Add the images again")
    add(page, pictures[:1])
    expect(page.locator("#loss-notice")).to_be_empty()


def test_a_worker_that_stalls_is_replaced(page, clinic, pictures):
    # The first worker never hears of its job.
    page.add_init_script(
        """const post = Worker.prototype.postMessage;
        Worker.prototype.postMessage = () => { Worker.prototype.postMessage = post; window.stalled = true; };"""
    )
    page.clock.install()
    sign_in(page, clinic, "first")
    expect(page.locator("#work")).to_be_visible()
    page.locator("#files").set_input_files(pictures[:2])
    until(lambda: page.evaluate("window.stalled"), 120)
    page.clock.fast_forward(41_000)
    expect(page.locator("#adding-note")).to_have_text("Added 2 images.")
