"""The benchmarks take hours, so only this shows that a renamed part has not broken one."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.process
def test_every_benchmark_loads():
    scripts = ", ".join(path.stem for path in BENCHMARKS.glob("*.py"))
    command = [sys.executable, "-c", f"import {scripts}"]
    done = subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
