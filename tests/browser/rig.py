"""A study for browsers, and a browser to join it with."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.studies import PICTURES, SHADES, study_of

PASSWORD = "a password for tests"
WAIT_MILLISECONDS = 120_000
CLASSES = tuple(SHADES)
STUDY = PICTURES | {
    "classes": list(CLASSES),
    "model": {"name": "small_cnn", "head_only": True},
    "strategy": {"name": "fedbuff", "buffer_size": 2},
    "browsers": {"sites": ["clinic", "practice"], "min_cases": 5},
}


def study_with_browsers(folder, *overrides):
    return study_of(folder, *overrides, document=STUDY)


@contextmanager
def launch():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def new_page(browser, url, **options):
    """No script may fail, and nothing may come from another address."""
    expect.set_options(timeout=WAIT_MILLISECONDS)
    context, faults = browser.new_context(base_url=url, **options), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: url in request.url or faults.append(request.url))
    context.set_default_timeout(WAIT_MILLISECONDS)
    try:
        yield context.new_page()
    finally:
        context.close()
    assert faults == []


def sign_in(page, address, name, password=PASSWORD):
    """Without an address, the page must be at the form already."""
    if address:
        page.goto(address)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    click(page, "Sign in")


def click(page, name):
    """A button that leads to another page."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().read_text(encoding="utf-8-sig")


def assert_fits_a_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 390, page.url
    page.set_viewport_size(size)


def tab_to(page, control):
    """Reaches it by the keyboard alone, and sees that it shows the focus."""
    for _ in range(60):
        page.keyboard.press("Tab")
        if control.evaluate("control => control === document.activeElement"):
            assert control.evaluate("control => getComputedStyle(control).outlineStyle") != "none"
            return
    raise AssertionError(f"Tab never reaches {control}")
