"""tests/simulation runs the simulator. This fails first, and quickly, if FLARE changes what is patched."""

import re
import sys
import time
from inspect import getsource
from unittest.mock import create_autospec

from nvflare.private.fed.app.simulator import simulator_runner

from fedward.flare.simulator import run_simulator


def test_flares_runner_takes_the_arguments_and_needs_no_more_of_time_than_the_patch_has(monkeypatch):
    source, runner = getsource(simulator_runner), create_autospec(simulator_runner.SimulatorRunner)
    monkeypatch.setattr(simulator_runner, "SimulatorRunner", runner)
    monkeypatch.setattr(simulator_runner, "time", time)
    monkeypatch.setattr(sys, "executable", "/a folder/python")
    run_simulator("job", "workspace", ["north", "south"])
    runner.return_value.run_process.assert_called_once()
    assert set(re.findall(r"\btime\.(\w+)\(", source)) == vars(simulator_runner.time).keys()
    assert "shlex.split(command" in source and sys.executable == "'/a folder/python'"
