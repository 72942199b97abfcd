"""A steward sets the hospital's terms in a form."""

import html
import re

import pytest
from playwright.sync_api import expect

from console.rig import LONG_NAME, STEWARD, look, press, tab_to, type_in
from fedward.site.approvals import note_study
from fedward.site.database import open_database
from fedward.site.policy import Policy
from fedward.site.registry import Entry, register
from fedward_console.terms import TERMS
from support.studies import study_of

WRITTEN = """\
# Agreed with the ethics board in March.
smallest_cell: 10  # their minimum
attributes: [Patient Sex]
max_memory: 16 GiB
hours: Mon-Fri 19:00-07:00, Sat-Sun
devices: [0, 1]
models: [small_cnn, "plugin:ours"]
"""


def tick(page, label):
    tab_to(page, label)
    page.keyboard.press("Space")


def test_every_key_has_a_field():
    assert TERMS.keys() == Policy.model_fields.keys() - {"format"}


def test_a_file_that_cannot_be_read_is_left_alone(site):
    client = site.client()
    shown = html.unescape(re.search(r'name="shown" value="([^"]+)"', client.get("/policy").text)[1])
    (site.home / "policy.yaml").write_text("smalest_cell: 20\n")
    assert "declines every study" in client.post("/policy", data={"shown": shown, "save": "yes"}).text
    assert (site.home / "policy.yaml").read_text() == "smalest_cell: 20\n"


@pytest.mark.process
def test_terms_are_reviewed_saved_and_recorded_and_nothing_else_changes(page, site, tmp_path):
    (file := site.home / "policy.yaml").write_text(WRITTEN)
    register(site.home, LONG_NAME, Entry(path=tmp_path))
    private = ("privacy={unit: patient, epsilon: 3}", "evaluation.subgroups={Scanner: [a, b]}")
    with open_database(site.home) as database:
        note_study(database, study_of(tmp_path, f"name={LONG_NAME}"))
        note_study(database, study_of(tmp_path, "name=private", *private))
    page.goto("/policy")
    press(page, "Review the changes")
    expect(page.get_by_role("status")).to_contain_text("does not differ")

    tick(page, "Scanner")
    type_in(page, "Greatest ε of one study", "4")
    press(page, "Review the changes")
    expect(page.get_by_role("alert")).to_contain_text("needs “Differential privacy”")
    tab_to(page, "Not required")
    for _ in range(2):
        page.keyboard.press("ArrowDown")
    type_in(page, "Fewest patients", "12")
    press(page, "Review the changes")
    expect(page.locator("#review li")).to_have_count(4)
    expect(page.locator("#review tr", has_text=LONG_NAME)).to_contain_text("declinedby “Differential privacy”")
    expect(page.locator("#review tr", has_text="private")).not_to_contain_text("declined")
    look(page, "policy")

    # A change that was not reviewed is not saved, and an edit by hand meanwhile survives.
    tick(page, "Let scores leave")
    press(page, "Save these changes")
    assert file.read_text() == WRITTEN
    file.write_text(WRITTEN + "require_secure_aggregation: yes\n")
    press(page, "Save these changes")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    saved = Policy.read(site.home)
    assert (saved.require_unit, saved.max_study_epsilon, saved.smallest_cell) == ("patient", 4, 12)
    assert (saved.attributes, saved.release_metrics) == (["Patient Sex", "Scanner"], False)
    assert saved.require_secure_aggregation
    assert all(line in file.read_text() for line in WRITTEN.splitlines() if "attributes" not in line)

    page.goto("/history")
    row = page.locator("tr", has_text="Changed the policy")
    expect(row).to_contain_text(STEWARD)
    expect(row).to_contain_text("Fewest patients behind an exact figure: from 10 to 12")
    assert [one.action for one in site.history("policy")] == ["policy.outside"] * 2 + ["policy.change"]
    look(page, "history")
