import shutil

import pytest

from browser.rig import CLASSES, launch, study_with_browsers
from fedward.server.browsers.terms import export_backbone
from fedward.study.signature import Signature
from fedward_admin.browser import runtime


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """Of `study_with_browsers`. Exporting takes seconds, so runs that are not about it find the file in place."""
    folder = tmp_path_factory.mktemp("backbone")
    return export_backbone(study_with_browsers(folder), Signature(("R", "G", "B"), CLASSES), folder)


@pytest.fixture(scope="session")
def installed_runtime(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("npm is needed to fetch onnxruntime-web")
    return runtime.install(tmp_path_factory.mktemp("runtime"))


@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with launch() as browser:
        yield browser
