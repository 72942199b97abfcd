"""Scoring finished models at a site that trains none of them."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import safetensors.numpy

from fedward.causes import Cause
from fedward.data.cases import Case
from fedward.errors import PayloadError
from fedward.ledger import MODEL_FILE
from fedward.messages import Appraise, EvaluatedModel
from fedward.settings import PLUGIN_PREFIX
from fedward.site.gate import drafts
from fedward.site.gate.gate import Gate
from fedward.site.jobs import require_unpruned
from fedward.site.local_dataset import LocalDataset
from fedward.site.policy import RefusalError
from fedward.site.results import CaseResults
from fedward.site.state import run_folder
from fedward.site.testing import subgroups_of
from fedward.storage import load_arrays
from fedward.study import Study
from fedward.study.loading import parse_study
from fedward.study.recipe import provisional
from fedward.study.signature import Signature, bound_to
from fedward.targets import Results
from fedward.training.network import Network
from fedward.training.personalisation import final_results
from fedward.training.sbelm import Sbelm
from fedward.training.workload import Workload
from fedward.training.workloads import workload_of

_CACHE_BYTES = 100_000_000
"""Each case is used once."""


@dataclass(frozen=True)
class Evaluator:
    gate: Gate
    checkpoint: Callable[[], None]

    @property
    def dataset(self) -> LocalDataset:
        return self.gate.dataset

    @property
    def study(self) -> Study:
        return self.dataset.study.in_dimensions(self.dataset.found.dimensions)

    def answer(self, task: Appraise) -> drafts.ModelScores:
        study = bound_to(self.study, task.signature)
        # Read in the models' terms, so that a class which they do not know is a fault of the data.
        cases = replace(self.dataset, study=study).parts["test"]
        if not task.models:
            workload = self._workload(study, task, task.signature)
            workload.preload(cases, self.checkpoint)
            workload.samples.clear()
        results = [self._results(study, task, model, cases) if cases else None for model in task.models]
        if len(results) != 1:
            self.dataset.groups(self.gate.terms.policy)
            return drafts.ModelScores(task, cases, results)
        if tested := results[0] and CaseResults.of(cases, task.signature, results[0]):
            tested.save(run_folder(self.dataset.home, task.run), study, task.signature)
        model = hashlib.sha256(task.models[0].tensors).hexdigest()
        subgroups = subgroups_of(self.gate, self.dataset.cases, task.signature, model, tested)
        return drafts.ModelScores(task, cases, results, subgroups)

    def _results(self, study: Study, task: Appraise, model: EvaluatedModel, cases: Sequence[Case]) -> Results:
        workload, network, machine = self._load(study, task, model)
        self.gate.resources.require_memory(workload.study, workload.signature, network, len(cases), trains=False)
        try:
            return final_results(workload, network.module, machine, cases)
        finally:
            workload.samples.clear()

    def _load(self, study: Study, task: Appraise, scored: EvaluatedModel) -> tuple[Workload, Network, Sbelm | None]:
        """The model as this site personalised it, if it did, and otherwise as it was sent."""
        self.checkpoint()
        signature = task.signature._replace(channels=scored.channels)
        study = bound_to(self._designed_as(scored), signature)
        personal = run_folder(self.dataset.home, scored.run) / MODEL_FILE
        if scored.personalised:
            require_unpruned(self.dataset.home, scored.run)
        # Personalising is outside differential privacy, so a private study scores the shared model.
        own = scored.personalised and personal.exists() and not self.study.privacy.differential
        tensors = load_arrays(personal)[0] if own else None
        tensors = tensors or safetensors.numpy.load(scored.tensors)
        network, workload = Network(study, signature, source=tensors), self._workload(study, task, signature)
        workload.strict = not self.study.privacy.differential
        shapes = {name: tensor.shape for name, tensor in network.tensors().items()}
        if any(name not in tensors or tensors[name].shape != shape for name, shape in shapes.items()):
            raise PayloadError("its tensors do not fit its network")
        network.load({name: tensors[name] for name in shapes})
        workload.device.place(network.module.eval())
        return workload, network, Sbelm.take_from(tensors) if own else None

    def _designed_as(self, scored: EvaluatedModel) -> Study:
        """The model's own study, which shapes its network and prepares its images."""
        design = parse_study(json.loads(scored.study), "The model's study")
        ours, model = self.study.model, design.model
        # A plugin is code, so only the one that the site's policy saw is loaded.
        if model.name.startswith(PLUGIN_PREFIX) and (model.name, model.options) != (ours.name, ours.options):
            raise RefusalError(Cause.MODEL_FORBIDDEN, f"A model is the {model.name}, which the study does not name.")
        self.gate.terms.policy.require(provisional(self.study).model_copy(update={"model": model}))
        return design.model_copy(update={"training": self.study.training, "evaluation": self.study.evaluation})

    def _workload(self, study: Study, task: Appraise, signature: Signature) -> Workload:
        limits = self.gate.resources.cache_limits(run_folder(self.dataset.home, task.run))
        return workload_of(study, signature, limits._replace(memory=min(limits.memory, _CACHE_BYTES)))
