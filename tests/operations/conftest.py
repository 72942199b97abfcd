import json
import os

import pytest

from fedward.supervisor import Supervisor
from fedward_provision.poc import Poc
from operations.rig import fedward, succeed, tiny_study, whole_record, write_pictures, write_study


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="module")
def user_home(tmp_path_factory):
    return tmp_path_factory.mktemp("user")


@pytest.fixture(scope="module")
def poc(request, tmp_path_factory, pictures, user_home):
    """With the module's `SITES`, in a folder whose name a shell or FLARE's templates would misread."""
    folder = tmp_path_factory.mktemp("poc") / "it's a {poc} #1"
    arguments = ("--dir", folder, "--dataset", f"pictures={pictures}", "--sites", request.module.SITES, "--json")
    try:
        printed = json.loads(succeed("poc", "up", *arguments, HOME=os.fspath(user_home), FEDWARD_HOME=""))
        assert printed["url"].startswith("http://127.0.0.1:") and printed["token"]
        yield Poc.read(folder)
    finally:
        fedward("poc", "down", "--dir", folder)


@pytest.fixture(scope="module")
def unbroken(request, poc, tmp_path_factory, user_home):
    """The tiny study, run from the command line with nothing in its way."""
    folder = tmp_path_factory.mktemp("unbroken")
    study = write_study(tiny_study(getattr(request.module, "ROUNDS", 8)), folder / "study.yaml")
    succeed("server", "run", study, "--kit", poc.admin_kit, "--out", folder / "out", HOME=os.fspath(user_home))
    return whole_record(folder / "out")


@pytest.fixture
def supervisor(poc):
    poc.up()
    with Supervisor(poc.admin_kit) as supervisor:
        yield supervisor
