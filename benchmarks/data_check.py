"""Time and peak memory of `fedward data check` on synthetic data: small pictures, and BraTS-sized cases.

Run: python benchmarks/data_check.py
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

COMMAND = Path(sys.executable).with_name("fedward")
BRATS_SHAPE = (240, 240, 155)


def write_pictures(folder: Path, count: int) -> None:
    """Class folders of 28×28 colour noise, and beside them a manifest that leaves out folders and extensions."""
    random = np.random.default_rng(0)
    rows = ["path,label,patient_id"]
    for number in range(count):
        label = f"class-{number % 10}"
        (folder / "pictures" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (28, 28, 3), np.uint8)).save(
            folder / "pictures" / label / f"{number}.png"
        )
        rows.append(f"{number},{label},{number // 5}")
    (folder / "manifest.csv").write_text("\n".join(rows))


def write_cases(folder: Path, count: int) -> None:
    """Four sequences of 16-bit noise in a box about as large as a brain, and a mask."""
    random = np.random.default_rng(0)
    for number in range(count):
        (case := folder / f"synthetic-{number}").mkdir(parents=True)
        for name in ("t1", "t1ce", "t2", "flair", "seg"):
            voxels = np.zeros(BRATS_SHAPE, np.int16, order="F")
            side, values = (40, 3) if name == "seg" else (115, 1000)
            voxels[60 : 60 + side, 60 : 60 + side, 20 : 20 + side] = random.integers(0, values, (side,) * 3)
            nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), case / f"{case.name}_{name}.nii.gz")


def measure(title: str, data: Path) -> None:
    start = time.perf_counter()
    with subprocess.Popen([COMMAND, "data", "check", data, "--json"], stdout=subprocess.PIPE) as process:
        assert process.stdout
        summary = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - start
    if summary["problems"]:
        sys.exit(f"{title}: {summary['problems'][0]}")
    print(f"{title:<34} {summary['cases']:>7,} cases {seconds:>6.1f} s {usage.ru_maxrss / 1024:>6.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=60_000)
    parser.add_argument("--cases", type=int, nargs="*", default=[5, 20])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_pictures(folder := Path(scratch), arguments.pictures)
        measure("28×28 PNG, class folders", folder / "pictures")
        measure("28×28 PNG, manifest", folder / "manifest.csv")
        for count in arguments.cases:
            write_cases(folder / f"cases-{count}", count)
            measure("240×240×155, four sequences", folder / f"cases-{count}")


if __name__ == "__main__":
    main()
