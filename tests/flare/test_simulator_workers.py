"""tests/simulation runs the workers. These fail first, and quickly, if FLARE changes what is patched."""

import re
import subprocess
from inspect import getsource

from nvflare.private.fed.app.simulator import simulator_runner, simulator_worker

from fedward.flare.simulator_workers import start_workers


def test_flare_needs_no_more_of_subprocess_than_the_patch_has(monkeypatch):
    source = getsource(simulator_runner.SimulatorClientRunner)
    monkeypatch.setattr(simulator_runner, "subprocess", subprocess)
    start_workers({}, None)
    assert (
        set(re.findall(r"\bsubprocess\.(\w+)", getsource(simulator_runner))) == vars(simulator_runner.subprocess).keys()
    )
    assert set(re.findall(r"\bprocess\.(\w+)", source)) <= {"pid", "poll", "returncode", "terminate", "kill", "wait"}
    assert f" -m {simulator_worker.__name__} " in source and " --client " in source


def test_flares_worker_starts_and_retries_as_the_forked_one_assumes():
    source = getsource(simulator_worker)
    assert "args = parse_arguments()" in source
    assert "mpm.run(main_func=main, run_dir=args.workspace, args=args)" in source
    assert ">= FETCH_TASK_RUN_RETRY" in source
