import pytest

from support.organs import write_necks, write_spots


@pytest.fixture(scope="package")
def necks(tmp_path_factory):
    return write_necks(tmp_path_factory.mktemp("data") / "necks")


@pytest.fixture(scope="package")
def spots(tmp_path_factory):
    return write_spots(tmp_path_factory.mktemp("data") / "spots")
