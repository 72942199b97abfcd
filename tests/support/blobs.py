"""Synthetic pictures or volumes with a bright blob and a dark one, and a study for the probe that learns them."""

import numpy as np
from PIL import Image

from support.synthetic_files import write_nifti


def write_blobs(folder, dimensions, cases, undrawn=lambda case: False):
    """They differ in shape, and the volumes lie left to right. `undrawn` says whose masks lack the dark blob."""
    random, rows = np.random.default_rng(0), ["path,mask,patient_id,site"]
    folder.mkdir()

    def save(name, values):
        if dimensions == 3:
            return write_nifti(folder / f"{name}.nii.gz", values, np.diag([-1.0, 1, 2, 1])).name
        Image.fromarray(values).save(folder / f"{name}.png")
        return f"{name}.png"

    for case in range(cases):
        axes = np.meshgrid(*(np.linspace(-1, 1, side) for side in random.integers(18, 25, dimensions)), indexing="ij")
        mask = np.zeros(axes[0].shape, np.uint8)
        for value, side in ((1, -0.45), (2, 0.45)):
            centre = [side, *random.uniform(-0.3, 0.3, dimensions - 1)]
            mask[sum((axis - at) ** 2 for axis, at in zip(axes, centre, strict=True)) < 0.16] = value
        image = random.normal(np.array([120, 200, 50])[mask], 15).clip(1, 255).astype(np.uint8)
        mask[mask == 2] *= not undrawn(case)
        rows.append(f"{save(f'SECRET-{case}', image)},{save(f'SECRET-{case}_mask', mask)},P{case},{'abc'[case % 3]}")
    (folder / "cases.csv").write_text("\n".join(rows) + "\n")
    return folder


BLOBS = {
    "name": "blobs",
    "task": "segmentation",
    "dataset": "synthetic-blobs",
    "regions": {"bright": [1], "dark": [2]},
    "holdout": {"validation": 0.2, "test": 0.2},
    "simulation": {"split": "natural"},
}
SMALL_PROBE = "strategy.name=probe", "image.size=16", "model.channels=[6, 6]", "training.local_steps=8"
