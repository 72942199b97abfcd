"""A head on a frozen foundation model: its scores, its Shapley values, and what privacy costs it."""

import itertools
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score

from fedward.data.discovery import find_cases
from fedward.data.partition import partition
from fedward.data.source import Source
from fedward.data.splits import assign_parts
from fedward.evaluation.record import RunRecord
from fedward.modalities import modality_of
from fedward.privacy.plan import PROBE, plan_statistics
from fedward.probe.calibration import calibrate
from fedward.site.registry import features_folder, home_of
from fedward.site.results import CaseResults
from fedward.site.simulated import simulated_run_folders
from fedward.study import load_study
from fedward.study.model_spec import assumed_spec
from fedward.targets import Results
from fedward.training.features import Features
from fedward.training.network import Network
from fedward.training.pretrained import hash_of, read_files
from harness import DATASETS, FEDWARD, ROOT, Bench, each, main, measured, score, table

sys.path.append(str(ROOT / "tests"))
from support.heads import Pooled

JOB = "blood-probe"
SHARED = ("privacy.secure_aggregation=true", "privacy.noise=shared")
OTHER_SETS = {
    "breast": ("classification", "auc"),
    "retina": ("ordinal", "kappa"),
    "chest-xray": ("multilabel", "auc"),
}


def run(bench: Bench, seed: int, *overrides: str, data: Path | None = None) -> RunRecord:
    return bench.run(JOB, *overrides, f"seed={seed}", data=data or bench.data / DATASETS["blood"])


def blood(bench: Bench) -> None:
    rows = []
    splits = {"α = 0.5": (), "α = 0.1": ("simulation.alpha=0.1",), "pooled": ("simulation.split=pooled",)}
    for name, keys in splits.items():
        runs = [run(bench, seed, *keys) for seed in bench.seeds]
        probes = [one.summary()["probe"] for one in runs]
        left = [f"{abs(sum(one['shapley'].values()) - one['gain']):.0e}" for one in probes if one["shapley"]]
        rows.append([name, each(map(score, runs), 4), ", ".join(left)])
    table(["Split", "Balanced accuracy", "Shapley values' sum less the gain"], rows)


def first_run(bench: Bench) -> None:
    """With no features stored."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [FEDWARD, "run", bench.study_file(JOB), "--data", bench.data / DATASETS["blood"]]
        usage = measured([*command, "--out", Path(scratch, "run")], {"FEDWARD_HOME": f"{scratch}/home"}, memory=True)
    table(["Seconds", "CPU seconds", "GB"], [[f"{usage.seconds:.0f}", f"{usage.cpu:.0f}", f"{usage.memory / 1e9:.1f}"]])


def shuffled_site(bench: Bench) -> None:
    """The largest site, which would otherwise be worth most, has its training labels shuffled."""
    rows = []
    for seed in bench.seeds:
        study = load_study(bench.study_file(JOB), [f"seed={seed}"])
        cases = assign_parts(find_cases(Source(path=bench.data / DATASETS["blood"]), study).cases, study.holdout, seed)
        sites = partition(cases, study.simulation, seed)
        listed = [(case.images[0], case.label, site, case.part) for site, own in sites.items() for case in own]
        manifest = pandas.DataFrame(listed, columns=["path", "label", "site", "split"])
        largest = max(sites, key=lambda site: len(sites[site]))
        chosen = (manifest["site"] == largest) & (manifest["split"] == "train")
        manifest.loc[chosen, "label"] = np.random.default_rng(seed).permutation(manifest.loc[chosen, "label"])
        bench.results.mkdir(parents=True, exist_ok=True)
        manifest.to_csv(data := bench.results / f"shuffled-{seed}.csv", index=False)
        values = run(bench, seed, "simulation.split=natural", data=data).summary()["probe"]["shapley"]
        rows.append([seed, f"{values.pop(largest):.3f}", f"{min(values.values()):.3f} to {max(values.values()):.3f}"])
    table(["Seed", "Shapley value of the shuffled site", "Of the others"], rows)


def other_sets(bench: Bench) -> None:
    rows = []
    for name, (task, metric) in OTHER_SETS.items():
        keys, data = (f"task={task}", f"dataset={name}"), bench.data / DATASETS[name]
        rows.append([name, metric, each(score(run(bench, seed, *keys, data=data), metric) for seed in bench.seeds)])
    table(["Data", "Score", "Test"], rows)


def private(bench: Bench) -> None:
    _noised(bench, [3])


def other_epsilons(bench: Bench) -> None:
    _noised(bench, [8, 1])


def _noised(bench: Bench, epsilons: list[int]) -> None:
    """The score that a run reports is noised. Beside it stands the same model's exact score on the same cases."""
    rows = []
    for epsilon, (noise, keys) in itertools.product(epsilons, {"own": (), "shared": SHARED}.items()):
        runs = [run(bench, seed, *_private("sample", epsilon), *keys) for seed in bench.seeds]
        lows, highs = np.transpose([one.summary()["details"]["test"]["intervals"]["balanced_accuracy"] for one in runs])
        exact = np.array([_true(one) for one in runs])
        covered = f"{np.sum((lows <= exact) & (exact <= highs))} of {len(runs)}"
        width = f"{np.mean(highs - lows):.3f}"
        error = each(_quality(*_kept(one)[:2])[-1] for one in runs)
        rows.append([epsilon, noise, each(exact), each(map(score, runs)), width, covered, error])
    table(["ε", "Noise", "True score", "Reported", "Interval's width", "Covered", "True calibration error"], rows)


def calibration(bench: Bench) -> None:
    """The private fit at ε = 3 on pooled features, with the noise of five sites, before and after calibration."""
    study = load_study(bench.study_file(JOB), [*bench.overrides, *_private("sample", 3)])
    dataset = find_cases(Source(path=bench.data / DATASETS["blood"]), study)
    study = study.model_copy(update={"classes": list(dataset.classes)})
    network = Network(study, spec := assumed_spec(study))
    weights, store = hash_of(read_files(network.pretrained, True)), features_folder(home_of(), study.dataset)
    features = Features(network.module, weights, modality_of(study, spec), store)
    dose = sum(one**-2 for name, one in plan_statistics(study, True).items() if name.startswith(PROBE)) ** -0.5

    def part_of(seed: int, part: str) -> Results:
        cases = [case for case in assign_parts(dataset.cases, study.holdout, seed) if case.part == part]
        return Results(features.of(cases), study.label_target.truth(cases, dataset.classes), np.arange(len(cases)))

    rows = []
    for noise, doses in {"own": 5, "shared": 1}.items():
        scores = []
        for seed in bench.seeds:
            sites, test = Pooled(study.target, len(dataset.classes), part_of(seed, "train")), part_of(seed, "test")
            with patch("fedward.probe.private.calibrate", wraps=calibrate) as watched:
                after = sites.fit_privately(dose * doses**0.5, seed)
            scores.append([_quality(head.logits(test.values), test.truth) for head in (watched.call_args[0][1], after)])
        for when, own in zip(("before", "after"), np.transpose(scores, (1, 2, 0)), strict=True):
            rows.append([noise, when, *map(each, own)])
    table(["Noise", "Calibration", "Balanced accuracy", "Log loss", "Calibration error"], rows)


def _quality(logits: np.ndarray, truth: np.ndarray) -> tuple[float, float, float]:
    """The last is the expected calibration error of the likeliest class, in tenths of probability."""
    probabilities, predicted = softmax(logits.astype(float), axis=1), logits.argmax(axis=1)
    sure = probabilities.max(axis=1)
    gaps = np.bincount((10 * sure).astype(int).clip(max=9), sure - (predicted == truth))
    return balanced_accuracy_score(truth, predicted), log_loss(truth, probabilities), np.abs(gaps).sum() / len(truth)


def smallest_cell(bench: Bench) -> None:
    """The probe at the five LGG hospitals, under the open policy and under a real site's defaults."""
    bench.results.mkdir(parents=True, exist_ok=True)
    (defaults := bench.results / "empty-policy.yaml").touch()
    keys, data, rows = ("dataset=lgg-slices", "simulation.split=natural"), bench.data / DATASETS["lgg-slices"], []
    for name, policy in {"open": None, "smallest_cell: 5": defaults}.items():
        runs = [bench.run(JOB, *keys, f"seed={seed}", data=data, policy=policy) for seed in bench.seeds]
        scored = (" ".join(site for site, own in one.summary()["sites"].items() if own["test"]) for one in runs)
        true = each(_true(one, auc=True) for one in runs)
        rows.append([name, true, each(score(one, "auc") for one in runs), "; ".join(scored)])
    table(["Policy", "AUC on all test patients", "Reported", "Sites that gave a test score"], rows)


def patients(bench: Bench) -> None:
    """Four hospitals of 14 to 45 patients. The fifth has one, whom the holdout may draw."""
    images, data = bench.data / DATASETS["lgg-slices"], bench.results / "four-hospitals.csv"
    manifest = pandas.read_csv(images / "labels.csv", dtype=str).query("site != 'EZ'")
    bench.results.mkdir(parents=True, exist_ok=True)
    manifest.assign(path=[images / path for path in manifest["path"]]).to_csv(data, index=False)
    common = ("dataset=lgg-slices", "simulation.split=natural", "holdout.method=independent")
    studies = {"none": (), "own noise": _private("patient", 3), "shared noise": (*_private("patient", 3), *SHARED)}
    rows = (
        [name, each(_true(run(bench, seed, *common, *keys, data=data), auc=True) for seed in bench.seeds)]
        for name, keys in studies.items()
    )
    table(["Privacy at ε = 3", "AUC"], rows)


def _kept(record: RunRecord) -> Results:
    """Returns the test results that stay at the sites, which no policy or noise has touched."""
    return CaseResults.joined([*filter(None, map(CaseResults.load, simulated_run_folders(record).values()))]).results


def _true(record: RunRecord, auc: bool = False) -> float:
    values, truth, _ = _kept(record)
    if auc:
        return roc_auc_score(truth, values[:, 1] - values[:, 0])
    return balanced_accuracy_score(truth, values.argmax(axis=1))


def _private(unit: str, epsilon: float) -> tuple[str, ...]:
    return f"privacy.unit={unit}", f"privacy.epsilon={epsilon}"


if __name__ == "__main__":
    privacy = [private, calibration, other_epsilons]
    main(__doc__, [blood, shuffled_site, other_sets, *privacy, smallest_cell, patients, first_run])
