import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWARD_HOME", str(tmp_path / "fedward-home"))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("FEDWARD_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the public test images are absent; set FEDWARD_TEST_DATA to their folder")
    return folder
