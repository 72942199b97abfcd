import sys
from importlib import import_module
from inspect import getsource

import pytest
from nvflare.private.fed.client import client_executor
from nvflare.private.fed.server import server_engine

from fedward.flare.processes import JOB_MODULES, MAIN_MODULES, is_job_process, main_arguments


@pytest.mark.parametrize("side", MAIN_MODULES)
def test_flares_programs_take_the_arguments_that_they_are_given(side, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["flare", *main_arguments(side, tmp_path, ["a=1", "b=2"])])
    parsed = import_module(MAIN_MODULES[side]).parse_arguments()
    assert (parsed.workspace, parsed.set) == (str(tmp_path), ["a=1", "b=2"])
    assert getattr(parsed, f"fed_{side}") == f"fed_{side}.json"


def test_flare_starts_its_jobs_with_the_modules_by_which_they_are_recognised():
    launchers = getsource(server_engine) + getsource(client_executor)
    for module in JOB_MODULES:
        assert f'("-m", "{module}")' in launchers
        assert is_job_process(["python", "-m", module, "-m", "workspace"])
    assert not is_job_process(["python", "-m", "fedward_provision.launcher", "/kits/a_process"])
