"""How many patients the private probe needs: its score on ever more of them, against the signal-to-noise ratio."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedward.data.discovery import find_cases
from fedward.data.source import Source
from fedward.modalities import modality_of
from fedward.site.registry import features_folder, home_of
from fedward.study import Study, load_study
from fedward.study.model_spec import assumed_spec
from fedward.targets import Results
from fedward.training.features import Features
from fedward.training.network import Network
from fedward.training.pretrained import hash_of, read_files
from harness import DATASETS, ROOT, Bench, main, mean, table

sys.path.append(str(ROOT / "tests"))
from support.heads import Pooled

RATIOS = (12, 25, 50, 100, 200, 400, 800)
MU = 0.6
"""About what ε = 3 leaves to the fit."""
TESTED = 0.3


def classes(bench: Bench) -> None:
    """Each seed draws its own blood classes."""
    study = load_study(bench.study_file("blood-probe"))
    cases, features = _features(study, bench.data / DATASETS["blood"])
    every, labels = np.unique([case.label for case in cases], return_inverse=True)
    rows = []
    for count in (2, 4, 8):
        found = []
        for seed in bench.seeds:
            drawn = np.sort(np.random.default_rng(seed).choice(len(every), count, replace=False))
            inside = np.isin(labels, drawn)
            found.append(_shares(study, features[inside], np.searchsorted(drawn, labels[inside]), every[drawn], seed))
        rows.append([f"Blood, {count} classes", *_means(found)])
    table(["Ratio", *map(str, RATIOS)], rows)


def number(bench: Bench) -> None:
    """The first picture of each patient."""
    keys = "dataset=hc18", "task=regression", "outcome={column: head_circumference_mm, range: [44, 346]}"
    study = load_study(bench.study_file("blood-probe"), (*keys, "image.size=168"))
    cases, features = _features(study, bench.data / "hc18")
    firsts = np.unique([case.patient for case in cases], return_index=True)[1]
    truth, outputs = study.label_target.truth(cases, ())[firsts], study.target.fixed_outputs
    found = [_shares(study, features[firsts], truth, outputs, seed) for seed in bench.seeds]
    table(["Ratio", *map(str, RATIOS)], [["Head circumference", *_means(found)]])


def _features(study: Study, data: Path) -> tuple[Sequence, np.ndarray]:
    cases, network = find_cases(Source(path=data), study).cases, Network(study, spec := assumed_spec(study))
    weights, store = hash_of(read_files(network.pretrained, True)), features_folder(home_of(), study.dataset)
    return cases, Features(network.module, weights, modality_of(study, spec), store).of(cases)


def _shares(study: Study, features: np.ndarray, truth: np.ndarray, outputs: Sequence[str], seed: int) -> list[float]:
    """For each ratio that the data can reach: the lead over chance, as a share of that without noise on the most."""
    target, every = study.label_target, Results(features, truth, np.arange(len(truth)))
    tested, rest = np.split(np.random.default_rng(seed).permutation(len(truth)), [int(TESTED * len(truth))])

    def skill(patients: int, noise: float) -> float:
        training = every.only(rest[:patients])._replace(patients=np.arange(patients))
        head = Pooled(target, len(outputs), training).fit_privately(noise, seed)
        statistics = target.statistics(every.only(tested)._replace(values=head.logits(features[tested])), True)
        value = target.score(statistics, list(outputs)).metrics[target.main_metric]
        return target.main.progress(value, target.chance(statistics))

    sizes = [size for ratio in RATIOS if (size := round(ratio / MU)) <= len(rest)]
    best = skill(sizes[-1], 1e-6)
    return [skill(size, 1 / MU) / best for size in sizes]


def _means(found: Sequence[Sequence[float]]) -> list[str]:
    shown = [f"{mean(own):.2f} ({min(own):.2f})" for own in zip(*found, strict=False)]
    return shown + [""] * (len(RATIOS) - len(shown))


if __name__ == "__main__":
    main(__doc__, [classes, number])
