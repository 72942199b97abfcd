"""The tutorial's commands run as they are printed, and its model learns."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fedward.evaluation.record import RunRecord

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


@pytest.mark.process
def test_the_tutorial_trains_a_model_that_labels_new_pictures(tmp_path):
    script = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-e", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr

    run = tmp_path / "runs" / "first"
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["status"], summary["rounds"], len(summary["sites"])) == ("finished", 10, 3)
    assert RunRecord(run).learning_curve()[0] < 0.8, "the untrained model must not already pass"
    assert summary["test"]["balanced_accuracy"] > 0.9
    assert (run / "report.html").exists()

    rows = list(csv.DictReader((tmp_path / "predictions" / "predictions.csv").read_text().splitlines()))
    assert len(rows) == 10
    assert sum(row["label"] in row["case"] for row in rows) >= 9
