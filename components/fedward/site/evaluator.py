"""Scoring finished models at a site that trains none of them."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from fedward.causes import Cause
from fedward.data.cases import Case
from fedward.data.discovery import find_cases
from fedward.errors import InputError, PayloadError
from fedward.evaluation.paired import contrast_classes, contrast_regions
from fedward.ledger import MODEL_FILE, Contrast
from fedward.messages import Appraise, Appraised, Evaluate, EvaluatedModel, Setup, Task, Train, encode_tally
from fedward.metrics.classification import tally_classes
from fedward.metrics.disclosure import withhold
from fedward.site.local_dataset import offer_of, own_cases
from fedward.site.policy import Policy, RefusalError
from fedward.site.registry import Entry
from fedward.site.state import run_folder
from fedward.storage import load_arrays
from fedward.study import Study
from fedward.study.loading import parse_study
from fedward.study.model import PLUGIN_PREFIX
from fedward.study.signature import Signature
from fedward.training.classification import Classification
from fedward.training.network import Network
from fedward.training.personalisation import unit_features
from fedward.training.sbelm import Sbelm
from fedward.training.segmentation import Segmentation, sum_cases
from fedward.training.workload import Workload, releasable
from fedward.update import Array

_CACHE_BYTES = 100_000_000
"""Each case is used once."""


def refuse_training(study: Study, site: str, task: Task) -> None:
    """The site agreed to the study, so it holds the server to what that says."""
    appraises = bool(study.evaluation.runs) or study.evaluation.only_at(site)
    if isinstance(task, Setup | Train | Evaluate) if appraises else isinstance(task, Appraise):
        raise RefusalError(Cause.UNPROTECTED, f"The study gives this site no {type(task).__name__} task.")


@dataclass(frozen=True)
class Evaluator:
    site: str
    study: Study
    entry: Entry
    home: Path
    policy: Policy
    checkpoint: Callable[[], None]

    def answer(self, task: Appraise) -> Appraised:
        study = _bound_to(self.study, task.signature)
        cases = self._cases(study, task.signature)
        policy, patients = self.policy, len({case.patient for case in cases})
        counted = policy.release_counts and patients >= policy.smallest_cell
        try:
            if not task.models:
                # A file that cannot be read should stop the run now, and not after the last round.
                workload = self._workload(study, task)
                for case in cases:
                    self.checkpoint()
                    workload.samples[case]
            if not (task.models and counted and policy.release_metrics and releasable(cases)):
                return Appraised(len(cases) if counted else None, (None,) * len(task.models))
            judge = self._classify if study.task == "classification" else self._segment
            tallies, contrasts = judge(study, task, cases)
        finally:
            shutil.rmtree(self._cache(task), ignore_errors=True)
        released = (encode_tally(withhold(tally, study.task, policy.smallest_cell)) for tally in tallies)
        return Appraised(len(cases), tuple(released), tuple(contrasts))

    def _cases(self, study: Study, signature: Signature) -> list[Case]:
        dataset = find_cases(self.entry, study)
        if dataset.problems:
            raise InputError("\n".join(map(str, dataset.problems)))
        every = study.evaluation.only_at(self.site)
        cases = [case for case in own_cases(self.entry, study, dataset) if every or case.part == "test"]
        if signature.per_patient and not offer_of(dataset, cases).per_patient:
            raise InputError("The model scores patients, and here a patient has images of several classes.")
        return cases

    def _classify(self, study: Study, task: Appraise, cases: Sequence[Case]) -> tuple[list[Array], list[Contrast]]:
        logits = []
        for entrant in task.models:
            workload, network, machine = self._load(study, task, entrant)
            assert isinstance(workload, Classification)
            if machine:
                logits.append(machine.log_probabilities(unit_features(workload, network.module, cases)[0]))
            else:
                logits.append(workload.unit_logits(network.module, cases))
            labels, patients = workload.units(cases)[1], workload.patients(cases)
        tallies = [tally_classes(one, labels, True, patients) for one in logits]
        if len(logits) < 2:
            return tallies, []
        thresholds = [entrant.thresholds or (None,) * len(task.signature.outputs) for entrant in task.models]
        return tallies, contrast_classes(logits, thresholds, labels, patients, self.policy.smallest_cell)

    def _segment(
        self, study: Study, task: Appraise, cases: Sequence[Case]
    ) -> tuple[list[Array | None], list[Contrast]]:
        by_case = []
        for entrant in task.models:
            workload, network, _ = self._load(study, task, entrant)
            assert isinstance(workload, Segmentation)
            by_case.append(workload.case_tallies(network.module, cases, final=True))
        tallies = [sum_cases(cases, one) for one in by_case]
        if len(by_case) < 2:
            return tallies, []
        patients = np.array([case.patient for case in cases])
        return tallies, contrast_regions(by_case[0], by_case[1], patients, self.policy.smallest_cell)

    def _load(self, study: Study, task: Appraise, entrant: EvaluatedModel) -> tuple[Workload, Network, Sbelm | None]:
        """The entrant as this site personalised it, if it did, and otherwise as it was sent."""
        self.checkpoint()
        signature = task.signature._replace(channels=entrant.channels)
        study = _bound_to(self._designed_as(entrant), signature)
        personal = run_folder(self.home, entrant.run) / MODEL_FILE
        # Personalising is outside differential privacy, so a private study scores the shared model.
        own = entrant.personalised and personal.exists() and not self.study.privacy.differential
        tensors = load_arrays(personal)[0] if own else None
        tensors = tensors or safetensors.numpy.load(entrant.tensors)
        network, workload = Network(study, signature, at_site=True), self._workload(study, task, signature)
        shapes = {name: tensor.shape for name, tensor in network.tensors().items()}
        if any(name not in tensors or tensors[name].shape != shape for name, shape in shapes.items()):
            raise PayloadError("its tensors do not fit its network")
        network.load({name: tensors[name] for name in shapes})
        workload.device.place(network.module.eval())
        return workload, network, Sbelm.take_from(tensors) if own else None

    def _designed_as(self, entrant: EvaluatedModel) -> Study:
        """The entrant's own study, which shapes its network and prepares its images."""
        design = parse_study(json.loads(entrant.study), "The model's study")
        ours, model = self.study.model, design.model.model_copy(update={"pretrained": None})
        # A plugin is code, so only the one that the site's policy saw is loaded.
        if model.name.startswith(PLUGIN_PREFIX) and (model.name, model.options) != (ours.name, ours.options):
            raise RefusalError(Cause.MODEL_FORBIDDEN, f"A model is the {model.name}, which the study does not name.")
        self.policy.require(self.study.model_copy(update={"model": model}))
        return design.model_copy(update={"model": model, "training": self.study.training})

    def _workload(self, study: Study, task: Appraise, signature: Signature | None = None) -> Workload:
        # Two models may prepare a case differently.
        shutil.rmtree(self._cache(task), ignore_errors=True)
        kind = Classification if study.task == "classification" else Segmentation
        return kind(study, signature or task.signature, _CACHE_BYTES, self._cache(task))

    def _cache(self, task: Appraise) -> Path:
        return run_folder(self.home, task.run) / "cache"


def _bound_to(study: Study, signature: Signature) -> Study:
    """The study with its outputs stated, so that data which does not fit them is refused."""
    if study.task == "classification":
        return study.model_copy(update={"classes": list(signature.outputs)})
    regions = {name: list(values) for name, values in zip(signature.outputs, signature.mask_values, strict=True)}
    image = study.image.model_copy(update={"channels": list(signature.channels)})
    return study.model_copy(update={"regions": regions, "image": image})
