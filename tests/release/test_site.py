"""A site's policy and `books.sqlite`: its budget, its steward's decisions, and its record of what it sent."""

import json
import re

import pytest

from release.stored import command, json_of, write_known_study

pytestmark = pytest.mark.usefixtures("plugin", "home")


@pytest.fixture
def home(stored, monkeypatch):
    monkeypatch.setenv("FEDWARD_HOME", str(stored("site") / "home"))


@pytest.mark.parametrize("view", ["budget", "studies", "sent"])
def test_a_site_shows_what_the_release_recorded(view, pinned):
    # Another accountant may differ by a little.
    pinned(json_of("site", view), tolerance=0.005)


def test_a_site_lists_each_message_that_it_sent(pinned):
    runs = [one["run"] for one in json_of("site", "sent")["runs"]]
    pinned([json.loads(line) for run in runs for line in command("site", "sent", run).splitlines()])


def test_each_study_keeps_the_hash_that_it_was_decided_by(tmp_path):
    known = json_of("site", "studies")["studies"]
    assert {"approved", "rejected"} <= {one["decision"] for one in known}
    for one in known:
        study = write_known_study(one["hash"], tmp_path / "study.json")
        assert re.findall("[0-9a-f]{64}", command("validate", study)) == [one["hash"]]


def test_each_earlier_run_has_a_page_of_what_left_and_each_decision_is_listed(tmp_path):
    for one in json_of("site", "sent")["runs"]:
        command("site", "sent", one["run"], "--report", tmp_path / "left.html")
        page = (tmp_path / "left.html").read_text()
        assert "Not recorded" in page and "A message of the kind" not in page
    listed = json_of("site", "decisions")["decisions"]
    assert {one["approved"] for one in listed} == {True, False} and {one["asked_by"] for one in listed} == {"anyone"}
