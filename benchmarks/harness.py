"""Runs studies through the installed `fedward` command, and prints Markdown tables.

A finished run in the results folder is read instead of being repeated, so benchmarks share their baselines.
"""

import argparse
import hashlib
import itertools
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from fedward.evaluation.record import RunRecord
from fedward.storage.ledger import Ended
from fedward.study import load_study

ROOT = Path(__file__).resolve().parents[1]
FEDWARD = Path(sys.executable).with_name("fedward")
DATASETS = {
    "blood": "blood-cells-pbc",
    "lgg": "lgg-3d",
    "lgg-slices": "lgg-slices-2d",
    "hippocampus": "Task04_Hippocampus",
    "chest-xray": "nih-cxr14",
    "breast": "medmnist",
    "retina": "retina",
    "vessels": "vessel-3d",
    "ultrasound": "busi-seg",
    "head-neck": "ct-head-neck",
}
ADAPTIVE = ("compression.uplink.codec=adaptive", "compression.downlink.codec=adaptive")
FLIP = "augment.flip=true"
"""For the LGG volumes, whose tumours lie on either side."""


@dataclass(frozen=True)
class Bench:
    data: Path
    results: Path
    seeds: Sequence[int]
    overrides: Sequence[str]
    """For every study, such as fewer rounds."""

    def study_file(self, name: str) -> Path:
        """Of an example job, or the file of that name."""
        return Path(name) if name.endswith(".yaml") else ROOT / "jobs" / name / "study.yaml"

    def folder(self, name: str, overrides: Sequence[str], variant: str = "") -> Path:
        study = load_study(self.study_file(name), [*self.overrides, *overrides])
        digest = hashlib.sha256((study.model_dump_json() + variant).encode()).hexdigest()
        return self.results / f"{Path(name).stem}-{digest[:10]}"

    def run(
        self,
        name: str,
        *overrides: str,
        data: Path | None = None,
        baseline: Path | None = None,
        policy: Path | None = None,
        attributes: Path | None = None,
        flags: Sequence[str] = (),
    ) -> RunRecord:
        out = self.folder(name, overrides, "".join(path.name for path in (data, policy) if path))
        if needs_running(out):
            images = data or self.data / DATASETS[name]
            command = [FEDWARD, "run", self.study_file(name), "--out", out, "--data", images, *flags]
            command += [f"--set={override}" for override in (*self.overrides, *overrides)]
            command += ["--baseline", baseline] if baseline else []
            command += ["--policy", policy] if policy else []
            command += ["--attributes", attributes] if attributes else []
            # A run that diverged is a result; anything else is a fault of the benchmark.
            usage = measured(command, tolerated="training.lr")
            (out / "wall-seconds").write_text(f"{usage.seconds:.1f}")
            (out / "usage.json").write_text(json.dumps(asdict(usage)))
            print(f"ran {name} {' '.join(overrides)} in {usage.seconds:.1f} s", file=sys.stderr)
        return RunRecord(out)

    def scored_exactly(self, run: RunRecord) -> RunRecord:
        """The run's model on its own test cases, under the open policy and without noise."""
        if needs_running(out := run.folder / "exact"):
            measured([FEDWARD, "evaluate", run.folder, "--out", out, "--set=privacy={unit: none}"])
        return RunRecord(out)

    def over_seeds(self, name: str, *overrides: str) -> list[RunRecord]:
        return [self.run(name, *overrides, f"seed={seed}") for seed in self.seeds]


@dataclass(frozen=True)
class Usage:
    began: float
    seconds: float
    cpu: float
    memory: int
    """The peak of all processes together, with shared pages counted once."""
    largest: int
    """The peak of the largest process."""


def measured(
    command: Sequence[object], environment: Mapping[str, str] = {}, memory: bool = False, tolerated: str = ""
) -> Usage:
    """It samples the command's descendants, since not all of them are waited for.

    A failure ends the benchmark, unless the command's output holds the `tolerated` text.
    """
    began, cpu, peak, largest = time.time(), {}, 0, 0
    with tempfile.TemporaryFile() as log:
        run = psutil.Popen(list(map(str, command)), env=os.environ | environment, stdout=log, stderr=log)
        while run.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                family = [run, *run.children(recursive=True)]
                cpu |= {process.pid: sum(process.cpu_times()[:2]) for process in family}
                largest = max(largest, *(peak_memory(process.pid) for process in family))
                peak = max(peak, sum(process.memory_full_info().pss for process in family) if memory else 0)
            with suppress(psutil.TimeoutExpired):
                run.wait(0.5)
        log.seek(0)
        output = log.read().decode()
    if run.returncode and not (tolerated and tolerated in output):
        raise SystemExit(output[-4000:])
    return Usage(began, time.time() - began, sum(cpu.values()), peak, largest)


def peak_memory(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def needs_running(out: Path) -> bool:
    ended = RunRecord(out).last(Ended)
    if ended and ended.status != "aborted" and (out / "wall-seconds").exists():
        return False
    shutil.rmtree(out, ignore_errors=True)
    return True


def wall_seconds(record: RunRecord) -> float:
    """From the command's start to its end."""
    return float((record.ledger.path.parent / "wall-seconds").read_text())


def usage_of(record: RunRecord) -> Usage:
    return Usage(**json.loads((record.folder / "usage.json").read_text()))


def score(record: RunRecord, metric: str | None = None) -> float:
    test = record.summary()["test"]
    return test[metric or record.metric] if test else float("nan")


def overlap(runs: Sequence[RunRecord]) -> tuple[str, str]:
    """Dice, and HD95."""
    return each(map(score, runs)), each((score(run, "hd95") for run in runs), 1)


def mean(values: Iterable[float]) -> float:
    return statistics.fmean(values)


def each(values: Iterable[float], digits: int = 3) -> str:
    """The mean, and each value after it where there are several."""
    values = list(values)
    return f"{mean(values):.{digits}f}" + (
        f" ({', '.join(f'{v:.{digits}f}' for v in values)})" if len(values) > 1 else ""
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in itertools.chain([headings, ["---"] * len(headings)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print(flush=True)


def main(description: str | None, parts: Sequence[Callable[[Bench], None]]) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(by_name)}; default: all")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("FEDWARD_TEST_DATA", ROOT.parent / "shared" / "data")
    )
    parser.add_argument("--results", type=Path, default=ROOT / "runs" / "benchmarks")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every study that is run")
    options = parser.parse_args()
    for name in options.parts or by_name:
        by_name[name](Bench(options.data.resolve(), options.results.resolve(), options.seeds, options.set))
