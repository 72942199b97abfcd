"""The demo, from what a user installs: in a new environment, outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.process, pytest.mark.install, pytest.mark.timeout(2400)]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]


def test_the_demo_runs_from_a_wheel_and_from_a_git_url_with_only_the_stated_dependencies(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, fedward = tmp_path / "env/bin/pip", tmp_path / "env/bin/fedward"
    for name, source in (("wheel", next(tmp_path.glob("*.whl"))), ("git", f"git+{ROOT.as_uri()}")):
        run(pip, "install", "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt", source, cwd=tmp_path)
        run(fedward, "demo", "--out", tmp_path / name, cwd=tmp_path)
        (summary,) = (tmp_path / name).rglob("summary.json")
        assert json.loads(summary.read_text())["test"]["dice"] > 0.5
        run(pip, "uninstall", "--quiet", "--yes", "fedward", cwd=tmp_path)
