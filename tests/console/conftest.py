"""A real console on a site's home, and a real browser that is signed in to it."""

import pytest

from browser.rig import new_page
from console.rig import Site
from fedward.site.registry import home_of


@pytest.fixture
def home():
    """The one that commands use too. A module may put another in its place."""
    home_of().mkdir(parents=True, exist_ok=True)
    return home_of()


@pytest.fixture
def site(home, monkeypatch):
    monkeypatch.setenv("FEDWARD_HOME", str(home))
    site = Site(home)
    yield site
    site.console.stop()


@pytest.fixture
def stranger(chromium, site):
    """A page that is not signed in."""
    with site.serving() as url, new_page(chromium, url, viewport={"width": 1280, "height": 900}) as page:
        yield page


@pytest.fixture
def page(stranger, site):
    """Signed in as `STEWARD`."""
    stranger.context.add_cookies([site.cookie()])
    return stranger
