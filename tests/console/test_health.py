"""A steward sees whether the site works."""

import pytest
from playwright.sync_api import expect

from console.rig import LONG_NAME, look, press
from fedward.site.registry import Entry, register
from fedward_provision.finding import fine
from fedward_provision.poc import Poc


@pytest.fixture
def home(tmp_path):
    """Of a site whose server is down."""
    return Poc.prepare(tmp_path / "poc", 1).nodes["site-1"].home


@pytest.mark.process
def test_faults_come_first_and_the_server_is_dialled_on_request(page, site, tmp_path, monkeypatch):
    # Loading torch in another process takes seconds, and the doctor's own tests cover it.
    monkeypatch.setattr("fedward_provision.doctor._gpu", lambda: fine("gpu", "None"))
    register(site.home, LONG_NAME, Entry(path=tmp_path / "not mounted"))
    page.goto("/health")
    expect(page.locator("main")).to_contain_text("The site is not running")
    expect(page.locator("tr").first).to_contain_text(f"{LONG_NAME}: cannot read")
    press(page, "Check them now")
    expect(page.locator("#live tr", has_text="Server").first).to_contain_text("Nothing listens at 127.0.0.1")
    look(page, "health")
