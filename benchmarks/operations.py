"""How soon a POC with three sites is ready, what it costs while idle, and the blood study by its API."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from fedward.evaluation.record import RunRecord
from fedward.study import load_study
from fedward_admin.client import Client
from fedward_provision.poc import Poc
from harness import DATASETS, FEDWARD, Bench, main, table


def poc(bench: Bench) -> None:
    study = load_study(bench.study_file("blood"), bench.overrides)
    with tempfile.TemporaryDirectory(prefix="fedward-") as scratch:
        up = [FEDWARD, "poc", "up", "--dir", scratch, f"--dataset={study.dataset}={bench.data / DATASETS['blood']}"]
        try:
            began = time.monotonic()
            access = json.loads(subprocess.run([*up, "--json"], check=True, stdout=subprocess.PIPE, timeout=600).stdout)
            ready, nodes = time.monotonic(), Poc.read(Path(scratch)).nodes
            idle = max(process.memory_info().rss for node in nodes.values() for process in node.processes())
            with Client(access["url"], access["token"]) as client:
                run = list(client.follow(client.submit(study).id))[-1]
            figures = {
                "Ready (s)": f"{ready - began:.1f}",
                "Largest idle node (MB)": f"{idle / 1e6:.0f}",
                "The study (s)": f"{time.monotonic() - ready:.0f}",
                "Balanced accuracy": f"{run.test['balanced_accuracy']:.3f}",
                "Bytes in the database": sum(dict(run.bytes)[way] for way in ("up", "down")),
                "In the server's ledger": sum(
                    RunRecord(nodes["server"].home / "runs" / run.id).bytes_moved()[way] for way in ("up", "down")
                ),
            }
        finally:
            subprocess.run([FEDWARD, "poc", "down", "--dir", scratch], capture_output=True, timeout=120)
    table(list(figures), [figures.values()])


if __name__ == "__main__":
    main(__doc__, [poc])
