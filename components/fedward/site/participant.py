"""A site's side of one run: it does the server's tasks, and drafts its answers for the gate."""

import time
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from fedward.causes import Cause
from fedward.compression.lossless import unpack_exactly
from fedward.data.cases import Case, Part
from fedward.data.checks.check import check_dataset
from fedward.ledger import MODEL_FILE
from fedward.messages import (
    Appraise,
    Describe,
    Enlist,
    Evaluate,
    Extract,
    Measure,
    OfferWeights,
    Plan,
    SecureSumTask,
    Setup,
    Sum,
    Survey,
    Task,
    Train,
    TryHeads,
    TryModel,
)
from fedward.probe.head import Head
from fedward.site.case_selection import select_cases
from fedward.site.evaluator import Evaluator
from fedward.site.fingerprint import measure_cases
from fedward.site.gate import drafts
from fedward.site.gate.gate import Gate
from fedward.site.local_dataset import offer_of, refuse_problems
from fedward.site.local_model import LocalModel, results_of
from fedward.site.local_round import LocalRound
from fedward.site.policy import RefusalError
from fedward.site.results import CaseResults
from fedward.site.secure_aggregation import Kit, SecureAggregation
from fedward.site.state import SETUP_FILE, RunState, run_folder
from fedward.site.testing import baselines_of, subgroups_of
from fedward.site.uplink import Uplink
from fedward.storage import save_arrays
from fedward.study import Study, study_hash
from fedward.study.signature import with_largest_components
from fedward.training.device import has_unusable_gpu
from fedward.training.personalisation import personalise
from fedward.update import Weights


class Participant:
    def __init__(
        self, gate: Gate, checkpoint: Callable[[], None], kit: Kit, parent: "Participant | None" = None
    ) -> None:
        """A fold or a baseline has a `parent`."""
        self.site, self.folder = gate.site, run_folder(gate.home, gate.run)
        self._state = RunState(self.folder)
        self._gate, self._checkpoint, self._parent = gate, checkpoint, parent
        subrun, shared = gate.subrun.name if gate.subrun else "", parent.model if parent else None
        self._secure = SecureAggregation(self.site, lambda: gate.study, kit, self._state, subrun)
        self.model: LocalModel = LocalModel(gate, self._state, self._secure, checkpoint, shared)

    @property
    def study(self) -> Study:
        return self._gate.study

    def answer(self, task: Task) -> drafts.Draft:
        dataset, task = self._gate.dataset, self._secure.admit(task)
        match task:
            case Appraise():
                return Evaluator(self._gate, self._checkpoint).answer(task)
            case Describe():
                # A survey goes on in spite of problems, and reports the site as not ready beside its counts.
                refuse_problems(dataset.found.problems if self.study.readiness == "none" else ())
                return drafts.Offer(offer_of(dataset.found, dataset.cases))
            case Survey():
                # It reads every file, as `fedward data check` does. That command lists any problems at the site.
                report = check_dataset(dataset.entry, self.study)
                cases = dataset.own_cases(report.dataset)
                return drafts.Readiness(task.signature, not report.problems, cases, report.cases_with)
            case Enlist():
                return drafts.SitesEnlisted()
            case TryModel() if self._parent:
                return self.model.try_model(task)
            case Measure():
                return self._measure(task)
            case Plan():
                return drafts.PlanAdopted(study_hash(self.study))
            case OfferWeights() if self.study.model.pretrained:
                return drafts.WeightsHeld(self.model.weights.take(task))
            case Extract() | Sum() | TryHeads() if self.study.model.from_probe:
                return self.model.probe.answer(task)
            case Setup():
                return self._set_up(task)
            case Train() if not self.study.strategy.probe_only:
                return self._train(task)
            case Evaluate():
                return self._evaluate(task)
            case _ if isinstance(task, SecureSumTask):
                return self._secure.answer(task)
        raise RefusalError(Cause.UNPROTECTED, f"The study gives this site no {type(task).__name__} task.")

    @property
    def _parts(self) -> dict[Part, list[Case]]:
        return self._gate.dataset.parts

    @cached_property
    def _training(self) -> list[Case]:
        cases = self._parts["train"]
        return cases and select_cases(self.model.trainer, cases, self.folder, self._random(0))

    def _measure(self, task: Measure) -> drafts.Measurements:
        dataset, hide, cases = self._gate.dataset, self._secure.hiding(task), self._parts["train"]
        return drafts.Measurements(
            dataset.found.dimensions,
            len(task.signature.mask_values),
            measure_cases(self.study, task.signature, dataset.found, cases, self._checkpoint),
            np.array([case.patient for case in cases]),
            self._gate.resources.machine(),
            hide,
        )

    def _set_up(self, task: Setup) -> drafts.Parts | drafts.FirstModelNeeded:
        if budget := self._gate.budget:
            budget.begin()
        if not task.first_model:
            self.model.begin_again(task.signature)
        if not self.study.strategy.probe_only:
            self.model.drop_probe()
        network, workload, parts = self.model.trainer.network, self.model.trainer.workload, self._parts
        if task.head:
            network.load(
                Head.unpack(task.head, len(network.tensors()["centre"]), len(task.signature.outputs)).tensors()
            )
        if task.first_model:
            network.write(
                network.whole, Weights(np.empty(0, np.float32), unpack_exactly(task.first_model, network.whole.buffers))
            )
        if (first_model := network.read(network.whole)).digest() != task.digest:
            return drafts.FirstModelNeeded()
        if self.study.model.from_probe and self.study.strategy.keep_local == "all":
            network.load(self.model.probe.fit_alone().tensors())
        workload.preload([case for cases in parts.values() for case in cases], self._checkpoint)
        # Frozen tensors are checked only now, so a later process may rebuild only those that it holds by their hash.
        tensors, by_hash = network.tensors(), self.study.model.is_backbone and not task.first_model
        kept = {name: own for name, own in tensors.items() if not (by_hash and name.startswith("backbone."))}
        save_arrays(self.folder / SETUP_FILE, kept, {"signature": task.signature, "needs_pretrained": by_hash})
        # A table that cannot be read should stop the run now, and not after its last round.
        self._gate.dataset.groups(self._gate.terms.policy)
        if budget and parts["train"] and not (budget.has_trained or self.study.strategy.probe_only):
            budget.require_room()
        self.model.hold(0, others=None)
        self._secure.note_setup(task, workload.signature, first_model)
        # Under the unit `site` the size of a core set is one more thing that the noise does not cover.
        return drafts.Parts(workload.signature, parts, parts["train"] if budget else self._training, has_unusable_gpu())

    def _train(self, task: Train) -> drafts.LocalUpdate:
        shared, gate, trainer = self.model.take_model(task), self._gate, self.model.trainer
        uplink = Uplink(self.study, self.site, trainer.network.layout, self._state, task, self._secure)
        if self.study.privacy.secure_aggregation:
            self._secure.prepare(task, shared)
        started = time.monotonic()
        received = results_of(trainer, self._parts["validation"] if gate.wants_validation(task) else [])
        draft = drafts.LocalUpdate(trainer.workload.signature, shared, None, received, uplink)
        if gate.budget and gate.budget.has_update(task, shared):
            return draft
        if gate.budget:
            gate.budget.require_room()
        local = LocalRound(
            trainer, self._state, self._training, self._quality, gate.budget.plan if gate.budget else None
        )
        update, figures, state = local.run(task, shared, self._random(task.ticket))
        # Only a simulated site may be told to waste time.
        if gate.dataset.entry.share and (slowdown := self.study.simulation.slowdown.get(self.site)):
            time.sleep((slowdown - 1) * (time.monotonic() - started))
        return replace(draft, update=update, figures=figures, state=state)

    def _evaluate(self, task: Evaluate) -> drafts.Scores:
        self.model.take_model(task)
        parts, signature = self._parts, self.model.trainer.workload.signature
        study = with_largest_components(self.study, signature, task.largest_component)
        trainer = replace(self.model.trainer, workload=self.model.trainer.workload.predicting_as(study))
        if not task.final:
            return drafts.Scores(task, signature, drafts.HeldOut(results_of(trainer, parts["validation"])))
        scored = (parts["test"], [] if self.study.target.dense or self._parent else parts["validation"])
        own = shared = drafts.HeldOut(*(results_of(trainer, cases, final=True) for cases in scored))
        tensors = trainer.network.tensors()
        if self.study.strategy.personalised:
            tensors, results = personalise(trainer, self._training, parts["validation"], scored, self._random(0))
            # Fine-tuning and the SBELM get no noise, so under differential privacy their scores stay here.
            own = shared if self._gate.budget else drafts.HeldOut(*results)
        if tested := own.scored and CaseResults.of(parts["test"], signature, own.scored):
            tested.save(self.folder, study, signature)
        if self._parent:
            self.model.trainer = trainer
            return drafts.Scores(task, signature, own, own_model=self.model.own_model)
        save_arrays(
            self.folder / MODEL_FILE,
            tensors,
            {"study": study.model_dump(mode="json"), "signature": signature._asdict()},
        )
        self.model.tidy()
        beside = shared.scored if own is not shared and self.study.strategy.keep_local == "none" else None
        subgroups = subgroups_of(self._gate, self._gate.dataset.cases, signature, task.model.digest.hex(), tested)
        return drafts.Scores(task, signature, own, beside, subgroups, baselines_of(self._gate, tested))

    def _quality(self) -> float | None:
        cases = self._parts["validation"] if self._gate.wants_quality else []
        return self._gate.quality(results_of(self.model.trainer, cases), self.model.trainer.workload.signature)

    def _random(self, ticket: int) -> np.random.Generator:
        return np.random.default_rng([self.study.seed, zlib.crc32(self.site.encode()), ticket])
