"""A finished run whose model is another study's `model.pretrained`, and what that means for the later study."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import safetensors

from fedward.errors import InputError
from fedward.machine.resources import LAUNCH_VARIABLE
from fedward.settings import fold_choice
from fedward.storage.files import load_notes
from fedward.storage.ledger import LEDGER_FILE, MODEL_FILE, Ledger, Started, StartedFrom
from fedward.study.defaults import BACKBONES
from fedward.study.model import Study
from fedward.study.model_spec import ModelSpec, read_spec
from fedward.study.training import Model

E = TypeVar("E")
_OF_THE_NETWORK = {"name", "channels", "norm", "deep_supervision", "options"}
_OF_THE_IMAGE = {"dimensions", "size", "colour", "channels", "spacing", "intensity", "window"}


def folder_of(pretrained: str) -> Path:
    """A job runs in a working folder of FLARE's, so a relative path starts where the command was given."""
    return Path(os.environ.get(LAUNCH_VARIABLE, ""), os.path.expanduser(pretrained))  # noqa: PTH111


def study_of_model(document: Mapping[str, Any]) -> Study:
    """A model without `image.dicom` was trained before DICOM was read by the standard, and must get the same values."""
    return Study.from_stored({**document, "image": {"dicom": "plain", **document.get("image", {})}}).closed()


@dataclass(frozen=True)
class EarlierRun:
    folder: Path
    study: Study
    spec: ModelSpec

    @classmethod
    def at(cls, pretrained: str | None) -> "EarlierRun | None":
        """Is None unless it names a folder with a model of fedward's."""
        if not pretrained:
            return None
        with suppress(OSError, safetensors.SafetensorError, TypeError, KeyError, ValueError):
            notes = load_notes((folder := folder_of(pretrained)) / MODEL_FILE)
            return cls(folder, study_of_model(notes["study"]), read_spec(notes["signature"]))
        return None

    @property
    def trained_only_its_head(self) -> bool:
        return self.study.model.is_backbone and (self.study.model.head_only or self.study.strategy.probe_only)

    def row(self, kind: type[E]) -> E | None:
        """The first of that kind in its ledger, which a copy of the model alone does not have."""
        rows = (row.entry for row in Ledger(self.folder / LEDGER_FILE).read_new())
        return next((entry for entry in rows if isinstance(entry, kind)), None)

    def lends_head_to(self, study: Study, spec: ModelSpec) -> bool:
        """Says whether a foundation model starts with this run's head, which must predict the same from the same."""
        alike = (study.task, study.outcome, spec.outputs) == (self.study.task, self.study.outcome, self.spec.outputs)
        return (
            alike
            and self.spec.predictors in ((), spec.predictors)
            and study.model.is_backbone
            and not study.model.from_probe
        )


def lineage(study: Study) -> list[EarlierRun]:
    """Returns the run that the study starts from, and then each run before it, as far as they are here."""
    found: list[EarlierRun] = []
    while (run := EarlierRun.at(study.model.pretrained)) and not any(run.folder.samefile(one.folder) for one in found):
        found.append(run)
        study = run.study
    return found


def learned_from(study: Study) -> Iterator[EarlierRun]:
    """Yields the earlier runs whose patients shaped the first model. A head that is replaced does not count."""
    keeps_head = not study.model.from_probe
    for run in lineage(study):
        if keeps_head or not run.trained_only_its_head:
            yield run
        keeps_head &= not run.study.model.from_probe


def started_from(study: Study) -> list[StartedFrom]:
    """Returns them as a ledger records them. It raises if the study would be tested on their training patients."""
    rows = []
    for run in learned_from(study):
        if run.study.dataset == study.dataset and (fault := next(_contaminations(study, run), None)):
            raise InputError(
                f"model.pretrained: {run.study.name} trained on {study.dataset} too, so this study would be tested on "
                f"patients that its first model has learned. {fault} If this is other data, name another `dataset`."
            )
        began, privacy = run.row(Started), run.study.privacy
        guarantee = privacy.in_words if privacy.differential else None
        rows.append(
            StartedFrom(run=began and began.run, name=run.study.name, dataset=run.study.dataset, privacy=guarantee)
        )
    return rows


def _contaminations(study: Study, run: EarlierRun) -> Iterator[str]:
    """A site keeps each patient's part for as long as the seed and the holdout stay the same."""
    theirs = run.study
    if study.holdout.folds:
        yield "Folds test every patient, so leave out holdout.folds."
    if any(theirs.evaluation.trains_at(site) for site in study.evaluation.sites):
        yield "Under evaluation.sites, list only sites that it listed."
    if not study.holdout.test:
        return
    if study.privacy.in_training != theirs.privacy.in_training:
        yield "A private study holds out other patients, so give both or neither differential privacy."
    if (study.seed, study.holdout.split) != (theirs.seed, theirs.holdout.split):
        held = theirs.holdout
        shares = f"validation: {held.validation}, test: {held.test}, method: {held.method}"
        yield f"Set `seed: {theirs.seed}` and `holdout: {{{shares}}}`."


def with_earlier_network(document: dict[str, Any]) -> dict[str, Any]:
    """Fills in the network and the images of the run that a study file starts from, where its defaults cannot fit."""
    model, image = document.get("model"), document.get("image") or {}
    if not (isinstance(model, dict) and isinstance(pretrained := model.get("pretrained"), str)):
        return document
    if not (run := EarlierRun.at(pretrained)):
        if os.path.exists(folder_of(pretrained) / LEDGER_FILE):  # noqa: PTH110 (Path.exists raises where it may not look)
            raise InputError(
                f"model.pretrained: the run in {pretrained} has no model. It trained none, or did not finish."
            )
        return document
    if not run.study.uses_images:
        raise InputError(
            f"model.pretrained: {pretrained} is a model of predictors alone, with no network to start from."
        )
    if run.study.model.is_voxel_probe:
        raise InputError(
            f"model.pretrained: the model in {pretrained} is the probe for segmentation, from which nothing can start. "
            "Leave the key out, or name a run that kept a network."
        )
    if not isinstance(image, dict):
        return document
    theirs, name = run.study.model, fold_choice(str(model.get("name", run.study.model.name)))
    if name != theirs.name and (name in BACKBONES) != theirs.is_backbone:
        raise InputError(f"model.pretrained: {pretrained} is a {theirs.name}, and no {name}. Leave out model.name.")
    if not theirs.is_backbone and ("name" in model or name == Model().name):
        return document
    filled = document | {
        "model": theirs.model_dump(mode="json", include=_OF_THE_NETWORK, exclude_defaults=True) | model
    }
    if str(image.get("dimensions", run.study.dimensions)) == str(run.study.dimensions):
        # The run's window is in the units in which it read DICOM, so the two are taken together.
        keys = _OF_THE_IMAGE | ({"dicom"} if run.study.image.dicom == "plain" and "window" not in image else set())
        filled["image"] = run.study.image.model_dump(mode="json", include=keys, exclude_none=True) | image
    return filled
