"""Steps on the clinic's page."""

import csv
import io

from playwright.sync_api import expect
from sqlmodel import select

from browser.rig import downloaded
from fedward_admin.runs.tables import StoredRun


def add(page, files, control="#files"):
    expect(page.locator("#work")).to_be_visible()
    page.locator(control).set_input_files(files)
    expect(page.locator("#adding-note")).to_contain_text("Added")


def table_from(page, button):
    return list(csv.DictReader(io.StringIO(downloaded(page, page.locator(button)))))


def expect_piles(page, *counts):
    """Of the images that are open, labelled and rejected."""
    expect(page.locator("#count-open, #count-labelled, #count-rejected")).to_have_text([*map(str, counts)])


def await_writes(page):
    expect(page.locator("#kept")).not_to_have_attribute("aria-busy", "true")


def another_run(harness, record, **changes):
    """The address of the page of a finished run like this one."""
    run = harness.adopt(record)
    with harness.database.writing() as session:
        stored = session.exec(select(StoredRun).filter_by(id=run)).one()
        stored.study = stored.study | changes
    return f"/runs/{run}/clinic"
