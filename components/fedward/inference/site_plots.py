"""The FedCMC paper's plots of one site's own cases: its core set by PCA, and the model's scores by class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jinja2
import numpy as np
import torch
from scipy.special import softmax
from scipy.stats import mannwhitneyu
from torch import Tensor

from fedward.data.cases import Case
from fedward.errors import InputError
from fedward.inference.classifier import classifier_of, watching
from fedward.inference.trained import TrainedModel
from fedward.modalities import modality_of
from fedward.report.plots import COLOURS
from fedward.report.rendering import environment
from fedward.site.local_dataset import find_parts
from fedward.site.registry import Registry
from fedward.site.state import CORE_SET_FILE
from fedward.storage import load_arrays
from fedward.targets.classification import Classification
from fedward.training.labels import scored_units
from fedward.training.layers import head_of
from fedward.update import Array

_BATCH = 32
_MOST_DOTS = 3000
"""Images beyond this are thinned at random, in the drawing only."""


@dataclass(frozen=True)
class Cloud:
    title: str
    count: int
    dots: list[tuple[float, float, int]]
    """Two coordinates from 0 to 1, and the class."""


@dataclass(frozen=True)
class Strip:
    name: str
    count: int
    quartiles: list[float]
    dots: list[tuple[float, float, int]]
    """An offset from −1 to 1, the score, and the class."""


@dataclass(frozen=True)
class Scores:
    name: str
    strips: tuple[Strip, Strip]
    """The other classes, and this one."""
    p: float | None


def site_plots(model: TrainedModel) -> str:
    """A page that needs no network. The model must lie where its site saved it, beside that site's registry."""
    study, folder = model.study, model.path.absolute().parent
    if study.task != "classification":
        raise InputError("These plots are for classification. For masks, see `fedward predict --pictures`.")
    if model.shared:
        raise InputError("These plots are of one site's cases. Add --site NAME, or give the run's id at the site.")
    if not (entry := Registry.read(folder.parent.parent).datasets.get(study.dataset)):
        raise InputError(f"No dataset is registered as {study.dataset} in {folder.parent.parent}.")
    parts, core_file = find_parts(entry, study), folder / CORE_SET_FILE
    training, test = parts["train"], parts["test"]
    core = set(load_arrays(core_file)[1]["cases"]) if core_file.exists() else None
    if core and not core <= {case.id for case in training}:
        raise InputError(f"The dataset {study.dataset} has changed since the run, so its parts are no longer known.")
    in_core = np.array([case.id in core for case in training]) if core else None
    places, explained = principal_components(_through(model, training, _head_inputs(model)))
    pages = environment(jinja2.PackageLoader("fedward.inference", "."))
    return pages.get_template("site_plots.html.jinja").render(
        study=study,
        site=entry.share.site if entry.share else None,
        classes=model.signature.outputs,
        colours=COLOURS,
        clouds=_clouds(places, Classification().truth(training, model.signature.outputs), in_core),
        explained=explained,
        scores=_scores(model, test) if test else [],
        unit="patients" if model.signature.per_patient else "images",
        most_dots=_MOST_DOTS,
    )


def principal_components(features: Array) -> tuple[Array, Array]:
    """Each row's first two coordinates, and the share of the variance that each has."""
    centred = (features - features.mean(axis=0)).astype(np.float64)
    centred = np.pad(centred, ((0, 0), (0, max(0, 2 - centred.shape[1]))))
    variances, axes = np.linalg.eigh(centred.T @ centred)
    return centred @ axes[:, :-3:-1], variances[:-3:-1] / (variances.sum() or 1)


def _head_inputs(model: TrainedModel) -> Callable[[Tensor], Tensor]:
    def inputs(images: Tensor) -> Tensor:
        seen: list[Tensor] = []
        with watching([head_of(model.module)[1]], lambda _, taken, __: seen.append(taken[0].flatten(1))):
            model.module(images)
        return seen[-1]

    return inputs


@torch.no_grad()
def _through(model: TrainedModel, cases: Sequence[Case], function: Callable[[Tensor], Tensor]) -> Array:
    batches = (
        np.stack([modality_of(model.study, model.signature).prepare(case) for case in cases[start : start + _BATCH]])
        for start in range(0, len(cases), _BATCH)
    )
    return torch.cat([function(torch.tensor(batch).float()) for batch in batches]).numpy()


def _drawn(count: int) -> Array:
    """In an order that puts no class on top."""
    return np.random.default_rng(0).permutation(count)[:_MOST_DOTS]


def _clouds(places: Array, labels: Array, in_core: Array | None) -> list[Cloud]:
    # One scale for both axes, so that distances mean what they seem to.
    places = 0.5 + (places - (places.min(axis=0) + places.max(axis=0)) / 2) / (np.ptp(places, axis=0).max() or 1)
    groups = {"Training images": np.ones(len(labels), bool)}
    if in_core is not None:
        groups |= {"Core set": in_core, "Redundant": ~in_core}
    return [
        Cloud(title, int(own.sum()), [(*places[i], labels[i]) for i in _drawn(len(own)) if own[i]])
        for title, own in groups.items()
    ]


def _scores(model: TrainedModel, cases: Sequence[Case]) -> list[Scores]:
    classifier, classes = classifier_of(model), model.signature.outputs
    evidence = _through(model, cases, classifier.evidence)
    units = scored_units(model.signature, cases)
    labels = Classification().truth([cases[unit[0]] for unit in units], model.signature.outputs)
    pooled = torch.tensor(np.array([evidence[unit].mean(axis=0) for unit in units]))
    probabilities = softmax(classifier.decide(pooled).numpy(), axis=1)
    # The test takes its samples to be independent, which images of one patient are not.
    independent = len(units) == len({case.patient for case in cases})
    found = []
    for own in range(len(classes)) if len(classes) > 2 else [1]:
        scores, is_own = probabilities[:, own], labels == own
        if is_own.any() and not is_own.all():
            rest = _strip("other classes" if len(classes) > 2 else classes[0], scores[~is_own], labels[~is_own])
            p = float(mannwhitneyu(scores[is_own], scores[~is_own]).pvalue) if independent else None
            found.append(Scores(classes[own], (rest, _strip(classes[own], scores[is_own], labels[is_own])), p))
    return found


def _strip(name: str, scores: Array, labels: Array) -> Strip:
    offsets = np.random.default_rng(1).uniform(-1, 1, len(scores))
    dots = [(offsets[i], scores[i], labels[i]) for i in _drawn(len(scores))]
    return Strip(name, len(scores), np.quantile(scores, (0.25, 0.5, 0.75)).tolist(), dots)
