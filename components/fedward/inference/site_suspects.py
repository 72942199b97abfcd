"""A site's own training cases whose label the other cases contradict, most suspect first. They never leave the site."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedward.data.cases import Case
from fedward.data.checks.contact_sheet import write_sheet
from fedward.errors import InputError
from fedward.inference.site_cases import Cells, Ranking
from fedward.inference.site_plots import head_inputs, own_cases
from fedward.inference.trained import TrainedModel
from fedward.metrics import suspicion
from fedward.metrics.disclosure import distinct
from fedward.site.pretrained import PretrainedWeights
from fedward.site.registry import features_folder
from fedward.storage.files import write_atomically
from fedward.training.backbones import BackboneClassifier
from fedward.training.device import Device
from fedward.training.features import Features
from fedward.training.network import Network
from fedward.wire.update import Array

SUSPECTS_FILE, SHEET_FILE = "suspects.csv", "suspects.png"
_LEAST_PATIENTS = 10


def write_suspects(model: TrainedModel, out: Path) -> tuple[int, int]:
    """Returns how many cases are contradicted, and how many were judged."""
    ranking, contradicted = rank_suspects(model)
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(out / SUSPECTS_FILE, ranking.table())
    write_sheet(ranking.dataset, ranking.notes, "The most suspect training labels first.", out / SHEET_FILE)
    return contradicted, len(ranking.rows)


def rank_suspects(model: TrainedModel) -> tuple[Ranking, int]:
    """Also returns how many cases are contradicted. The labels are those that the data has now."""
    study, target = model.study, model.target
    if target.dense or len(target.columns) > 1:
        raise InputError(f"--suspect checks one label or number for each image, which {study.task} does not have.")
    if not study.uses_images:
        raise InputError("--suspect judges a label by its image, and this study has `image: none`.")
    if model.shared:
        raise InputError("--suspect checks one site's cases. Add --site NAME, or give the run's id at the site.")
    dataset, parts = own_cases(model)
    cases = parts["train"]
    if distinct(patients := np.array([case.patient for case in cases])) < _LEAST_PATIENTS:
        raise InputError(f"This site has fewer than {_LEAST_PATIENTS} training patients, too few to judge one another.")
    if len({case.label for case in cases}) < 2:
        raise InputError("All of this site's training cases have the same label, so none can contradict another.")
    scores, suggested = _judged(model, _features(model, cases), cases, patients)
    order = np.argsort(-scores, kind="stable").tolist()
    rows: list[Cells] = [
        {"case": cases[at].id, "patient": cases[at].patient, "label": cases[at].label}
        | {"suggested": suggested[at], "suspicion": round(float(scores[at]), 3)}
        for at in order
    ]
    notes = {cases[at]: f"likelier: {suggested[at]}" if scores[at] > 0 else "not contradicted" for at in order}
    return Ranking(dataset, rows, notes), int((scores > 0).sum())


def _judged(model: TrainedModel, features: Array, cases: Sequence[Case], patients: Array) -> tuple[Array, list[str]]:
    """Returns each case's suspicion, and what the others suggest for it."""
    target, outputs = model.label_target, model.spec.outputs
    truth = target.truth(cases, outputs)
    if target.multilabel:
        scores, findings = suspicion.of_findings(features, truth, patients)
        changes = (f"{'no ' * int(marks[at] == 1)}{outputs[at]}" for marks, at in zip(truth, findings, strict=True))
        return scores, [change if score > 0 else "" for change, score in zip(changes, scores, strict=True)]
    if target.fixed_outputs:
        scores, numbers = suspicion.of_numbers(features, truth, patients)
        return scores, [f"{number:.4g}" for number in numbers]
    if not target.ordered:
        scores, classes = suspicion.of_classes(features, truth, patients)
        return scores, [outputs[place] for place in classes]
    scores, numbers = suspicion.of_numbers(features, truth, patients)
    grades = np.rint(numbers).clip(0, len(outputs) - 1).astype(int)
    # However precise the others are, they do not contradict the grade that they round to.
    return np.where(grades == truth, np.minimum(scores, 0), scores), [outputs[grade] for grade in grades]


def _features(model: TrainedModel, cases: Sequence[Case]) -> Array:
    """A foundation model's come from the weights that the run began with, which have learned none of these labels."""
    study, folder = model.study, model.path.absolute().parent
    weights = PretrainedWeights(home := folder.parent.parent, folder, study.model)
    if not (study.model.is_backbone and (source := weights.folder()) and weights.sha256):
        return head_inputs(model, cases)
    module = Network(study, model.spec, source=source).module
    assert isinstance(module, BackboneClassifier)
    Device.best("float32").place(module)
    return Features(module, weights.sha256, model.modality, features_folder(home, study.dataset)).of(cases)
