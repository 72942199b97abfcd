"""A canary audit of the private probes, after Nasr et al. (2023), with the server's and the sites' real code.

Canaries are blood images with random labels, or ultrasound pictures with another's outline, and half are in the data.
The auditor is the server. It knows all other images, sees every opened sum, and guesses each canary's membership by
the likelihood ratio.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas
from scipy.stats import beta, norm

from fedward.data.discovery import find_cases
from fedward.data.source import Source
from fedward.modalities import modality_of
from fedward.privacy.accounting import Steps, epsilon_of
from fedward.privacy.clipping import clipped_sum
from fedward.probe.queries import FeatureSums, Shapes
from fedward.probe.voxels import gradient_of, unpack_stages
from fedward.server.queries import Pooling
from fedward.site.gate import run_budget
from fedward.site.registry import Registry, features_folder, home_of, store_of
from fedward.study import load_study
from fedward.study.model_spec import assumed_spec
from fedward.targets import Results
from fedward.training.features import Features
from fedward.training.network import Network
from fedward.training.pretrained import hash_of, read_files
from fedward.training.voxel_samples import voxels_of
from fedward.wire.messages import SumFeatures
from harness import DATASETS, ROOT, Bench, main, table

sys.path.append(str(ROOT / "tests"))
from support.loopback import Loopback

EPSILON, OTHERS, CANARIES, MASK_CANARIES = 3, 500, 1000, 700


def labels(bench: Bench) -> None:
    _audit(bench, _of_labels)


def segmentation(bench: Bench) -> None:
    _audit(bench, _of_masks)


def _audit(bench: Bench, empirical_epsilon: Callable[[Bench, int, list[str], float], float]) -> None:
    rows = []
    for noise in ("own", "shared"):
        keys = [f"privacy={{unit: sample, epsilon: {EPSILON}, noise: {noise}, scores: exact}}"]
        # With its own noise a site is audited alone, since the other sites' noise would only help it.
        keys += ["privacy.secure_aggregation=true"] if noise == "shared" else ["simulation.split=pooled"]
        keys += ["holdout={validation: 0, test: 0}"]
        for factor in (1, 0.1):
            found = [empirical_epsilon(bench, seed, keys, factor) for seed in bench.seeds]
            rows.append([noise, factor, EPSILON, ", ".join(f"{one:.2f}" for one in found)])
    table(["Noise", "Times", "Stated ε", "Empirical ε (95% lower bound), each seed"], rows)


def _of_labels(bench: Bench, seed: int, keys: list[str], factor: float) -> float:
    random, study = np.random.default_rng(seed), load_study(bench.study_file("blood-probe"), keys)
    dataset = find_cases(Source(path=bench.data / DATASETS["blood"]), study)
    study = study.model_copy(update={"classes": list(dataset.classes)})
    cases = [dataset.cases[place] for place in random.permutation(len(dataset.cases))[: CANARIES + OTHERS]]
    labels = np.array([dataset.classes.index(case.label) for case in cases])
    labels[:CANARIES] = random.integers(len(dataset.classes), size=CANARIES)
    inside = np.append(random.permutation(CANARIES) < CANARIES // 2, np.ones(OTHERS, bool))

    network = Network(study, spec := assumed_spec(study))
    weights, store = hash_of(read_files(network.pretrained, True)), features_folder(home_of(), study.dataset)
    features = Features(network.module, weights, modality_of(study, spec), store).of(cases)
    shapes = Shapes(study.label_target.head(features.shape[1], len(dataset.classes)))
    rows = Results(features, labels, np.arange(len(labels)))

    def summed(query: tuple, chosen: np.ndarray) -> np.ndarray:
        own = rows.only(chosen)
        return clipped_sum(FeatureSums(shapes.head, (), *query), own, own.patients, np.ones((len(own.truth), 1)))[0]

    manifest = pandas.DataFrame(
        {"path": [case.images[0] for case in cases], "label": np.array(dataset.classes)[labels]}
    )
    ratios = np.zeros(CANARIES)
    for task, opened in _opened_sums(study, manifest[inside], factor):
        query = task.kind, task.parameters
        residue, deviation = opened.values - summed(query, inside), opened.noise
        for place in range(CANARIES):
            own = summed(query, np.array([place]))
            # What is left of the sum, less all other images, is noise and perhaps this canary.
            ratios[place] += (residue + inside[place] * own - own / 2) @ own / deviation**2
    return _lower_bound(ratios, inside[:CANARIES], study)


def _of_masks(bench: Bench, seed: int, keys: list[str], factor: float) -> float:
    """The whole budget is spent however few the steps are, so a small probe is audited as sharply as a large one."""
    small = ["strategy.name=probe", "recipe=none", "image={dimensions: 2, size: 16, colour: grey, intensity: zscore}"]
    small += ["model.channels=[32, 32]", "training.local_steps=3", "regions={lesion: [1]}"]
    random, study = np.random.default_rng(seed), load_study(bench.study_file("auto"), [*keys, *small])
    found = find_cases(Source(path=bench.data / DATASETS["ultrasound"]), study).cases
    # One picture is in the set twice.
    cases = [case for case in found if case.images[0].stem != "malignant_145"]
    cases = [cases[place] for place in random.permutation(len(cases))]
    moved = zip(cases[:MASK_CANARIES], np.roll([case.mask for case in cases[:MASK_CANARIES]], 1), strict=True)
    cases[:MASK_CANARIES] = [replace(case, mask=mask) for case, mask in moved]
    inside = np.ones(len(cases), bool)
    inside[:MASK_CANARIES] = random.permutation(MASK_CANARIES) < MASK_CANARIES // 2

    spec, steps = assumed_spec(study)._replace(mask_values=((1,),)), study.training.local_steps
    module, samples = Network(study, spec).module, list(map(modality_of(study, spec).prepare_masked, cases))
    manifest = pandas.DataFrame({"path": [case.images[0] for case in cases], "mask": [case.mask for case in cases]})
    first, ratios = module.read(), np.zeros(MASK_CANARIES)
    for task, opened in _opened_sums(study, manifest[inside], factor):
        *earlier, stage = unpack_stages(task.parameters, first[: task.stage // steps + 1])
        if not task.stage % steps:
            module.write(earlier)
            voxels = [voxels_of(sample, module, len(earlier), study, spec) for sample in samples]
        each = np.array([gradient_of(stage, own, task.stage, np.ones(1, np.float32)) for own in voxels])
        residue, own = opened.values - each[inside].sum(axis=0), each[:MASK_CANARIES]
        # Outlines' gradients are alike, so plain guesses would share their noise, and the bound would not hold.
        # The nearest orthonormal directions give each canary a noise of its own.
        left, _, right = np.linalg.svd(own, full_matrices=False)
        signals = ((directions := left @ right) * own).sum(axis=1)
        ratios += (directions @ residue + (inside[:MASK_CANARIES] - 0.5) * signals) * signals / opened.noise**2
    return _lower_bound(ratios, inside[:MASK_CANARIES], study)


def _lower_bound(ratios: np.ndarray, inside: np.ndarray, study) -> float:
    wrong = ((ratios > 0) & ~inside).sum(), ((ratios <= 0) & inside).sum()
    shift = sum(norm.isf(beta.ppf(0.975, errors + 1, len(inside) // 2 - errors)) for errors in wrong)
    return epsilon_of([Steps(1 / shift, 1.0, 1)], study.privacy.delta) if shift > 0 else 0.0


def _opened_sums(study, manifest: pandas.DataFrame, factor: float) -> Iterator[tuple]:
    """Runs the study with the noise that the sites draw, and not what they state, times `factor`."""
    heard, summed = [], Pooling.sum

    def listen(pooling, task, size):
        heard.append((task, summed(pooling, task, size)))
        return heard[-1][1]

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as patches:
        patches.enter_context(patch.object(Pooling, "sum", listen))
        for name in ("with_noise", "with_discrete_noise"):
            draw = getattr(run_budget, name)
            patches.enter_context(
                patch.object(run_budget, name, lambda values, own, draw=draw: draw(values, factor * own))
            )
        manifest.to_csv(data := Path(scratch, "labels.csv"), index=False)
        federation = Loopback(study, data, Path(scratch))
        for home in (Path(scratch, site) for site in federation.sites):
            Registry.read(home).model_copy(update={"store": store_of(home_of())}).write(home)
        federation.run()
    return (one for one in heard if isinstance(one[0], SumFeatures))


if __name__ == "__main__":
    main(__doc__, [labels, segmentation])
