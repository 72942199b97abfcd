"""Synthetic CT of a neck with two like glands and a bone, in which some masks leave the bone undrawn."""

import json

import numpy as np
from PIL import Image

from support.synthetic_files import write_nifti

AUTO = {"name": "auto", "task": "segmentation", "dataset": "necks", "recipe": "auto"}
BRIEF = ("training={rounds: 2, local_steps: 2, precision: float32}", "model.channels=[4, 8, 8]")


def write_necks(folder, cases=18, spacing=(3.1, 3.1, 2.0), shape=(16, 16, 12)):
    """The files lie along S, L and A, so that a reader which does not turn them gets the spacing wrong."""
    random, grid = np.random.default_rng(0), np.indices(shape) / np.reshape(shape, (3, 1, 1, 1))
    affine = np.array([[0, -spacing[0], 0, 0], [0, 0, spacing[1], 0], [spacing[2], 0, 0, 0], [0, 0, 0, 1]])
    for number in range(cases):
        image, mask = np.where(np.hypot(grid[0] - 0.5, grid[1] - 0.5) < 0.48, 60, -1000), np.zeros(shape, np.uint8)
        for value, centre, hounsfield in (
            (1, (0.25, 0.4, 0.5), -40),
            (2, (0.72, 0.4, 0.5), -40),
            (3, (0.5, 0.72, 0.5), 0),
        ):
            shifted = np.reshape(centre + random.uniform(-0.02, 0.02, 3), (3, 1, 1, 1))
            inside = np.linalg.norm(grid - shifted, axis=0) < 0.17
            image[inside] = hounsfield or random.uniform(300, 1500, inside.sum())
            mask[inside] = value * (value < 3 or number % 3 > 0)
        for name, voxels in (("imagesTr", (image + random.normal(0, 5, shape)).astype(np.int16)), ("labelsTr", mask)):
            write_nifti(folder / name / f"SECRET{number}.nii.gz", voxels[::-1].transpose(2, 0, 1), affine)
    labels = {"0": "background", "1": "gland_a", "2": "gland_b", "3": "bone"}
    listed = [{"image": f"imagesTr/SECRET{n}.nii.gz", "label": f"labelsTr/SECRET{n}.nii.gz"} for n in range(cases)]
    (folder / "dataset.json").write_text(json.dumps({"labels": labels, "training": listed}))
    return folder


def write_spots(folder, cases=60):
    """Grey pictures, 32 wide and 16 high, with a bright spot in the upper half."""
    random = np.random.default_rng(0)
    for number in range(cases):
        mask, left = np.zeros((16, 32), np.uint8), 2 + 22 * (number % 2)
        mask[1:6, left : left + 6] = 255
        for name, pixels in (("images", mask // 2 + random.integers(0, 60, mask.shape, np.uint8)), ("masks", mask)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder
