"""`make test-quick` relies on the `process` marker."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import os, subprocess, pytest

@pytest.fixture
def child():
    subprocess.run(["true"])

def test_plain(): pass
def test_direct(): subprocess.run(["true"])
def test_by_fixture(child): pass
def test_by_fork(): os.waitpid(os.fork() or os._exit(0), 0)

@pytest.mark.process
def test_marked(child): subprocess.run(["true"])
"""


@pytest.mark.process
def test_only_an_unmarked_test_that_starts_a_process_fails(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "support.process_guard", "-v"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    for outcome in ("plain PASSED", "marked PASSED", "direct FAILED", "by_fork FAILED", "by_fixture ERROR"):
        assert f"test_{outcome}" in done.stdout
