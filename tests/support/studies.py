"""Tiny synthetic datasets, and studies that learn them in a moment."""

import numpy as np
import yaml
from PIL import Image

from fedward.study import load_study

SHADES = {"dark": 60, "light": 190, "middle": 125}
PICTURES = {
    "name": "tiny",
    "task": "classification",
    "dataset": "shades",
    "image": {"size": 8},
    "model": {"name": "small_cnn"},
    "training": {"rounds": 3, "batch_size": 8, "optimizer": "sgd", "lr": 0.02, "precision": "float32"},
    "holdout": {"validation": 0.2, "test": 0.2},
    "simulation": {"split": "natural"},
}
VOLUMES = {
    "name": "tiny",
    "task": "segmentation",
    "dataset": "phantoms",
    "regions": {"whole": [1, 2, 4], "core": [1, 4]},
    "image": {"channels": ["t1ce", "flair"], "size": 16},
    "model": {"name": "unet", "channels": [4, 8, 16]},
    "training": {"rounds": 2, "batch_size": 1, "lr": 0.01, "precision": "float32"},
    "simulation": {"split": "natural"},
}


def write_shades(folder, sites=(("a", 30), ("b", 45), ("c", 15))):
    """Two noisy pictures of one shade for each patient."""
    folder.mkdir(parents=True)
    random, rows = np.random.default_rng(0), ["path,label,patient_id,site"]
    for site, patients in sites:
        for patient in range(patients):
            label = list(SHADES)[patient % 3]
            for scan in range(2):
                name = f"SECRET-{site}-{patient}-{scan}.png"
                Image.fromarray(random.normal(SHADES[label], 20, (8, 8, 3)).clip(0, 255).astype(np.uint8)).save(
                    folder / name
                )
                rows.append(f"{name},{label},SECRET-{site}-{patient},{site}")
    (folder / "labels.csv").write_text("\n".join(rows) + "\n")
    return folder


def write_study(folder, document=PICTURES):
    (path := folder / "study.yaml").write_text(yaml.safe_dump(document))
    return path


def study_of(folder, *overrides, document=PICTURES):
    return load_study(write_study(folder, document), overrides)
