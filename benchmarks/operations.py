"""How soon a POC with three sites is ready, what it costs while idle, and the blood study on it over mutual TLS."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fedward_provision.poc import Poc

STUDY = Path(__file__).resolve().parents[1] / "jobs" / "blood" / "study.yaml"


def timed(*arguments: object) -> float:
    began = time.monotonic()
    command = [Path(sys.executable).with_name("fedward"), *map(str, arguments)]
    subprocess.run(command, check=True, stdout=sys.stderr, timeout=3600)
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the blood cell images")
    data = parser.parse_args().data

    def row(what: str, value: str) -> None:
        print(f"| {what} | {value} | {os.getloadavg()[0]:.1f} |", flush=True)

    print(f"| On {os.cpu_count()} cores | Result | Load average |\n|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="fedward-") as scratch:
        folder, out = Path(scratch, "poc"), Path(scratch, "out")
        seconds = timed("poc", "up", "--dir", folder, "--dataset", f"blood-cells={data}", "--sites", 3)
        poc = Poc.read(folder)
        try:
            row("`poc up`, from nothing to three connected sites", f"{seconds:.1f} s")
            idle = max(process.memory_info().rss for node in poc.nodes.values() for process in node.processes())
            row("Memory of the largest idle server or site", f"{idle / 1e6:.0f} MB")
            seconds = timed("server", "run", STUDY, "--kit", poc.admin_kit, "--out", out)
            summary = json.loads((out / "summary.json").read_text())
            row(f"The blood study, {summary['rounds']} rounds, from command to report", f"{seconds:.0f} s")
            row("Its balanced accuracy", f"{summary['test']['balanced_accuracy']:.3f}")
        finally:
            poc.down()


if __name__ == "__main__":
    main()
