"""A study for browsers, and a browser to join it with."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support.studies import PICTURES, SHADES, study_of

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
