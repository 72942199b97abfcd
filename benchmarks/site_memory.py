"""A site's peak memory while it trains a round on synthetic four-sequence cases."""

import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import nibabel
import numpy as np
import psutil

from fedward.data.phantoms import write_phantoms
from fedward.evaluation.record import RunRecord
from harness import FEDWARD, Bench, main, peak_memory, table

STUDY = """
name: synthetic-brats
task: segmentation
dataset: synthetic
regions: {whole: [1, 2, 4], core: [1, 4], enhancing: [4]}
image: {channels: [t1, t1ce, t2, flair], spacing: [1, 1, 1], size: 96}
model: {name: unet, norm: batch}
training: {rounds: 1, batch_size: 1}
holdout: {validation: 0, test: 0.05}
simulation: {split: pooled}
"""
PLANNED = """
name: synthetic-planned
task: segmentation
dataset: synthetic
recipe: auto
regions: {whole: [1, 2, 4], core: [1, 4], enhancing: [4]}
image: {size: 64}
training: {rounds: 1, local_steps: 90}
holdout: {validation: 0, test: 0.02}
simulation: {split: pooled}
"""
_DISTINCT = 4


def memory(bench: Bench) -> None:
    """The papers' U-Net, on cases of BraTS's size."""
    _compare(bench.results / "site-memory", STUDY, (240, 240, 155), (20, 30))


def planned(bench: Bench) -> None:
    """The steps are enough to load every case."""
    _compare(bench.results / "site-memory-planned", PLANNED, (112, 112, 96), (20, 200))


def _compare(folder: Path, study: str, shape: tuple[int, int, int], counts: tuple[int, ...]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    write_phantoms(folder / "phantoms", {"synthetic": _DISTINCT}, shape, field_of_view=240)
    (folder / "study.yaml").write_text(study)
    headings = ["Cases", "Peak memory of the site (GB)", "The plan's estimate", "Seconds"]
    table(headings, ([cases, *_measure(folder, cases)] for cases in counts))


def _measure(folder: Path, cases: int) -> tuple[str, str, str]:
    data = folder / f"{cases}-cases"
    for number in range(cases):
        (case := data / f"case-{number}").mkdir(parents=True)
        for file in (folder / "phantoms" / f"synthetic-{number % _DISTINCT + 1:03}").iterdir():
            _variant(file, case / f"{case.name}_{file.name.split('_')[1].removesuffix('.gz')}", number)
    command = [FEDWARD, "run", folder / "study.yaml", "--data", data, "--out", folder / f"{cases}-out"]
    peak, began = 0, time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.Error, OSError, IndexError, StopIteration):
                family = psutil.Process(run.pid).children(recursive=True)
                site = next(child for child in family if Path(child.cwd()).name == "pooled")
                peak = max(peak, peak_memory(site.pid))
            time.sleep(0.2)
    if run.returncode:
        raise SystemExit("The run failed.")
    shutil.rmtree(data)
    plan = RunRecord(folder / f"{cases}-out").summary().get("plan")
    return f"{peak / 1e9:.2f}", f"{plan['megabytes'] / 1e3:.2f}" if plan else "", f"{time.monotonic() - began:.0f}"


def _variant(source: Path, target: Path, shift: int) -> None:
    """A phantom moved by some voxels: much quicker than drawing a new one, and no copy of another case."""
    volume = nibabel.load(source)
    nibabel.save(
        nibabel.Nifti1Image(np.roll(np.asarray(volume.dataobj), shift // _DISTINCT, axis=0), volume.affine), target
    )


if __name__ == "__main__":
    main(__doc__, [memory, planned])
