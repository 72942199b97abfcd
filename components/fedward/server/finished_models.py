"""The finished models that a study scores, and the checks that keep their scores honest."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy

from fedward.errors import InputError
from fedward.evaluation.record import RunRecord
from fedward.storage.files import load_arrays
from fedward.storage.ledger import MODEL_FILE, EvaluatedModel, Joined
from fedward.study import Study
from fedward.study.attributes import outcome_columns
from fedward.study.model_spec import ModelSpec, read_spec

MODELS_FOLDER = "models"
"""In a simulation's output: a copy of each scored run's ledger and model."""


@dataclass(frozen=True)
class StoredModel:
    record: RunRecord
    evaluated: EvaluatedModel
    spec: ModelSpec
    tensors: bytes
    design: str
    """The study in the model's file, as JSON. Unlike the run's, it has what validation chose."""

    @classmethod
    def read(cls, record: RunRecord) -> "StoredModel":
        study, path = record.study, record.folder / MODEL_FILE
        if not (record.finished and path.exists()):
            raise InputError(f"Run {record.run} ({study.name}) has no model: it did not finish, or trained none.")
        try:
            tensors, notes = load_arrays(path)
            spec, design = read_spec(notes["signature"]), json.dumps(notes["study"])
        except InputError:
            raise
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
            raise InputError(f"The {MODEL_FILE} of run {record.run} is damaged.") from None
        evaluated = EvaluatedModel(
            run=record.run,
            name=study.name,
            round=notes["round"],
            sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
            personalised=record.personalised(),
        )
        return cls(record, evaluated, spec, safetensors.numpy.save(tensors), design)


def find_finished(study: Study, folder: Path) -> list[StoredModel]:
    """A server keeps its runs side by side, each in a folder named by its id."""
    found = []
    for run in study.evaluation.runs:
        places = [place for place in (folder / MODELS_FOLDER / run, folder.parent / run) if place.is_dir()]
        if not places:
            raise InputError(f"evaluation.runs: the server holds no run {run}.")
        found.append(StoredModel.read(RunRecord(places[0])))
    return found


def common_spec(study: Study, models: Sequence[StoredModel], sites: Sequence[str]) -> ModelSpec:
    first = models[0].spec
    for model in models:
        began, name = model.record.study, f"Run {model.evaluated.run} ({model.evaluated.name})"
        if began.task != study.task:
            raise InputError(f"{name} is for {began.task}, and this study's task is {study.task}.")
        if outcome_columns(began.target) != outcome_columns(models[0].record.study.target):
            raise InputError("The two models predict different outcomes, so they cannot be compared.")
        if (model.spec.outputs, model.spec.mask_values) != (first.outputs, first.mask_values):
            raise InputError("The two models differ in their classes or regions, or in the order of them.")
        if began.image.crop == "mask" and (study.image.crop, study.regions) != ("mask", began.regions):
            regions = f"the regions {began.regions}" if began.regions else "no `regions`"
            raise InputError(f"{name} sees only an outlined region. To score it, state image.crop: mask and {regions}.")
        trained = {joined.site for joined in model.record.entries(Joined)}
        if began.strategy.keep_local != "none" and (study.privacy.differential or not trained.issuperset(sites)):
            raise InputError(f"{name} left layers at its sites. Only they can score it, in a study without DP.")
        if began.dataset != study.dataset:
            continue
        other_data = "If this is other data, give it another `dataset` name."
        for site in (site for site in sites if site in trained and study.evaluation.only_at(site)):
            raise InputError(f"{name} trained at {site}, so not all of that site's cases can test it. {other_data}")
        split = not all(map(study.evaluation.only_at, sites))
        if split and (began.seed, began.holdout.split) != (study.seed, study.holdout.split):
            raise InputError(f"{name} had another seed or holdout, so it trained on these test cases. {other_data}")
    predictors = {one.key: one for model in models for one in model.spec.predictors}
    for one in (one for model in models for one in model.spec.predictors):
        if bool(one.levels) != bool(predictors[one.key].levels):
            raise InputError(f"One model takes {one.name} as a number and the other as categories. Score each alone.")
        known = predictors[one.key]
        more = tuple(level for level in one.levels if known.place_of(level) is None)
        predictors[one.key] = known._replace(levels=known.levels + more)
    channels = next((model.spec.channels for model in models if model.spec.channels), ())
    first = first._replace(channels=channels, predictors=tuple(predictors.values()))
    # Paired tests need one unit, and images can be pooled into patients but not the other way.
    return first._replace(per_patient=study.scores_patients or any(model.spec.per_patient for model in models))
