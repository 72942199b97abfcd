"""A site's side of one run, fold or baseline: it does the server's tasks, and drafts its replies for the gate."""

import time
import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from fedward.compression.lossless import unpack_exactly
from fedward.data.cases import Case, Part
from fedward.errors import PayloadError
from fedward.metrics.fingerprint import fingerprint_schema
from fedward.metrics.statistics import Statistics, noised_schema
from fedward.metrics.summands import CaseCount, Results
from fedward.metrics.typical import TYPICAL, TypicalProbabilities
from fedward.privacy.plan import COUNTS, LAST_VALIDATION, TEST, THRESHOLDS, validation_rounds
from fedward.probe.foreign import familiar_tensors
from fedward.probe.head import Head
from fedward.site.appearance import SiteAppearance
from fedward.site.case_selection import select_cases
from fedward.site.cohort import count_flow
from fedward.site.counting import count_exactly, count_parts
from fedward.site.evaluator import Evaluator
from fedward.site.fingerprint import fingerprint_query
from fedward.site.gate import drafts
from fedward.site.gate.gate import Gate
from fedward.site.gate.planning import trained_on
from fedward.site.gate.predictors import PredictorSums
from fedward.site.gate.queries import Clinical, Query, Release, over_all, rows_of
from fedward.site.local_dataset import offer_of, refuse_problems
from fedward.site.local_model import LocalModel, results_of
from fedward.site.local_round import LocalRound
from fedward.site.policy import RefusalError
from fedward.site.probe import FAMILIAR_FILE, SiteProbe, keep_limit
from fedward.site.profile import profile_queries
from fedward.site.results import CaseResults
from fedward.site.scope import Scope
from fedward.site.scoring import Scorer, over_scored
from fedward.site.secure_aggregation import SecureAggregation
from fedward.site.state import RESULTS_FILE, SETUP_FILE, RunState
from fedward.site.uplink import Uplink
from fedward.site.voxel_probe import SiteVoxelProbe
from fedward.storage.files import load_arrays, save_arrays
from fedward.storage.ledger import MODEL_FILE
from fedward.study import Study
from fedward.study.model_spec import ModelSpec, with_largest_components
from fedward.study.predictors import columns_of, scaled_rows
from fedward.study.probe_rules import probe_of
from fedward.training.device import has_unusable_gpu
from fedward.training.personalisation import personalise
from fedward.training.trainer import Trainer
from fedward.wire.causes import Cause
from fedward.wire.messages import (
    CompareImages,
    Count,
    CountCohort,
    CountDistances,
    Describe,
    Described,
    Evaluate,
    Extract,
    KeepLimit,
    KeepThresholds,
    Measure,
    NameSites,
    OfferWeights,
    Plan,
    Profile,
    ScoreFinishedModels,
    ScoreHeads,
    ScoreOtherModel,
    SecureSumTask,
    Setup,
    SimulatedSplit,
    SumFeatures,
    SumPredictors,
    Task,
    Train,
    decode_values,
)
from fedward.wire.update import Weights


class Participant:
    def __init__(self, gate: Gate, scope: Scope) -> None:
        self.gate, self.scope, self._state = gate, scope, RunState(gate.folder)
        subrun = gate.subrun.name if gate.subrun else ""
        self._secure = SecureAggregation(gate.site, lambda: gate.study, scope.kit, self._state, subrun)
        self.model = LocalModel(gate, self._state, scope)
        self._appearance = SiteAppearance(gate)
        self._fitting: SiteVoxelProbe | None = None

    @property
    def study(self) -> Study:
        return self.gate.study

    def answer(self, task: Task) -> drafts.Draft:
        """The gate has admitted the task, and has taken what `NameSites` and `Plan` state."""
        gate, probes = self.gate, self.study.model.from_probe and not self.study.target.dense
        if not isinstance(task, NameSites | Plan):
            gate.require_patients()
        match task := self._secure.admit(task):
            case Describe():
                return self._describe()
            case NameSites() | Plan():
                return drafts.Answers()
            case Profile():
                return self._counted(list(profile_queries(gate, task.spec)))
            case CompareImages() | OfferWeights(spec=ModelSpec()):
                return self._appearance.answer(task)
            case OfferWeights() if self.study.model.pretrained:
                return drafts.Answers(ready=self.scope.weights.take(task))
            case Extract() if probes and self.study.uses_images:
                SiteProbe(gate, self.scope, task.spec).extract(task.part)
                return drafts.Answers()
            case Setup():
                return self._set_up(task)
            case Train() if not self.study.strategy.probe_only:
                return self._train(task)
            case Count():
                return self._count(task)
            case CountCohort():
                return drafts.Answers([count_flow(gate.dataset, gate.terms.noised)])
            case Measure():
                return self._measure(task)
            case SumPredictors() if not gate.budget:
                return self._sum_predictors(task)
            case SumFeatures() if self.study.model.from_probe and not probes:
                voxels = self._voxel_probe(task.spec)
                return drafts.Answers([voxels.sums(task)], hidden=self._secure.begin_sum(task, voxels.size_of(task)))
            case SumFeatures() if probes:
                probe = SiteProbe(gate, self.scope, task.spec)
                hidden = self._secure.begin_sum(task, probe.shapes.of_sum(task.kind, task.stage))
                return drafts.Answers([probe.sums(task)], hidden=hidden)
            case ScoreHeads() if probes:
                return drafts.Answers(SiteProbe(gate, self.scope, task.spec).scores(task))
            case CountDistances() if probes and self.study.strategy.probe_only and not gate.budget:
                return drafts.Answers([SiteProbe(gate, self.scope, task.spec).distances(task)])
            case KeepLimit():
                keep_limit(gate.folder, task.limit)
                return drafts.Answers()
            case Evaluate():
                return self._evaluate(task)
            case KeepThresholds() if self.study.target.stores_thresholds:
                return self._keep_thresholds(task)
            case ScoreOtherModel() if gate.subrun:
                return drafts.Answers([self._scorer.test("test", self.model.results_of_other(task.model))])
            case ScoreFinishedModels():
                return Evaluator(gate).answer(task)
            case _ if isinstance(task, SecureSumTask):
                return self._secure.answer(task)
        raise RefusalError(Cause.UNPROTECTED, f"The study gives this site no {type(task).__name__} task.")

    @property
    def _parts(self) -> dict[Part, list[Case]]:
        return self.gate.dataset.parts

    @property
    def _scorer(self) -> Scorer:
        return Scorer(self.gate, self.model.trainer.workload.spec)

    @cached_property
    def _training(self) -> list[Case]:
        cases = self._parts["train"]
        return cases and select_cases(self.model.trainer, cases, self.gate.folder, self._random(0))

    def _voxel_probe(self, spec: ModelSpec) -> SiteVoxelProbe:
        if not (self._fitting and self._fitting.spec == spec):
            self._fitting = SiteVoxelProbe(self.gate, self.scope, spec)
        return self._fitting

    def _describe(self) -> Described:
        dataset, share = self.gate.dataset, self.gate.dataset.entry.share
        simulated = SimulatedSplit(share.split, share.sites, share.alpha, share.seed) if share else None
        if not dataset.trains:
            return Described(None, simulated=simulated)
        # For readiness the site goes on in spite of problems, and says beside its counts that it is not ready.
        offer = offer_of(dataset.found, dataset.cases)
        refuse_problems(dataset.report.problems if self.study.readiness == "none" else ())
        machine = self.gate.resources.machine() if self.study.awaits_recipe else None
        return Described(offer, machine, has_unusable_gpu(), simulated)

    def _count(self, task: Count) -> drafts.Answers:
        gate = self.gate
        queries = [] if gate.terms.noised else count_exactly(gate.dataset, task.spec)
        # The sites' weights follow their sizes, so under differential privacy those are noised in any case.
        queries += [replace(count_parts(gate.dataset), release=Release(COUNTS, steers=True))] if gate.budget else []
        return self._counted(queries)

    def _counted(self, queries: Iterable[Query]) -> drafts.Answers:
        gate, report = self.gate, self.gate.dataset.report
        if gate.budget:
            gate.budget.begin()
        return drafts.Answers(queries, ready=not report.problems, data_warnings=report.kinds)

    def _measure(self, task: Measure) -> drafts.Answers:
        found = self.gate.dataset.found
        dimensions = found.dimensions if self.study.uses_images else self.study.dimensions
        schema = fingerprint_schema(dimensions, len(task.spec.mask_values), self.study.awaits_scale)
        hidden = self._secure.begin_sum(
            task, Statistics(noised_schema(schema) if self.gate.budget else schema).table.size
        )
        query = fingerprint_query(self.study, task.spec, found, self._parts["train"], self.gate.checkpoint)
        return drafts.Answers([query], hidden=hidden)

    def _sum_predictors(self, task: SumPredictors) -> drafts.Answers:
        cases, predictors = self._parts["train"], task.spec.predictors
        values = scaled_rows(predictors, [case.predictors for case in cases])
        query = over_all(("train",), PredictorSums(task.stage), rows_of(cases, values), cases, Release(steers=True))
        hidden = self._secure.begin_sum(task, (2 + task.stage) * values.shape[1])
        return drafts.Answers([replace(query, clinical=Clinical(predictors, scaled_rows))], hidden=hidden)

    def _set_up(self, task: Setup) -> drafts.Answers:
        study, budget, self._fitting = self.study, self.gate.budget, None
        if not task.first_model:
            self.model.begin_again(task.spec)
        if not study.strategy.probe_only:
            self.scope.drop_features()
        network, workload, parts = self.model.trainer.network, self.model.trainer.workload, self._parts
        if task.head:
            width, predictors = len(network.tensors()["centre"]), len(columns_of(task.spec.predictors))
            network.load(Head.unpack(task.head, width, len(task.spec.outputs), predictors).tensors())
        if task.first_model:
            tensors = unpack_exactly(task.first_model, network.whole.buffers)
            network.write(network.whole, Weights(np.empty(0, np.float32), tensors))
        if (first_model := network.read(network.whole)).digest() != task.digest:
            return drafts.Answers(ready=False)
        if study.model.from_probe and study.strategy.keep_local == "all":
            kind = SiteVoxelProbe if study.target.dense else SiteProbe
            network.load(kind(self.gate, self.scope, task.spec).fit_alone())
        workload.preload([case for cases in parts.values() for case in cases], self.gate.checkpoint)
        # Frozen tensors are checked only now, so a later process may rebuild only those that it holds by their hash.
        by_hash = study.model.is_backbone and not task.first_model
        kept = {name: own for name, own in network.tensors().items() if not (by_hash and name.startswith("backbone."))}
        save_arrays(self.gate.folder / SETUP_FILE, kept, {"signature": task.spec, "needs_pretrained": by_hash})
        if budget and parts["train"] and not (budget.has_trained or study.strategy.probe_only):
            budget.require_room()
        self.model.hold(0, others=None)
        self._secure.note_setup(task, workload.spec, first_model)
        if budget or len(core := self._training) == len(parts["train"]):
            return drafts.Answers()
        return drafts.Answers([over_all(("core",), CaseCount(), rows_of(core), core, Release())])

    def _train(self, task: Train) -> drafts.LocalUpdate:
        shared, gate, trainer = self.model.take_model(task), self.gate, self.model.trainer
        uplink = Uplink(self.study, gate.site, trainer.network.layout, self._state, task, self._secure)
        if self.study.privacy.secure_aggregation:
            self._secure.prepare(task, shared)
        started, due = (
            time.monotonic(),
            [name for name, after in validation_rounds(self.study).items() if after < task.round],
        )
        validation = self._validation(trainer, Release(due[-1] if due else "", task.model.digest.hex()))
        draft = drafts.LocalUpdate(shared, None, validation, uplink)
        if gate.budget and gate.budget.has_update(task, shared):
            return draft
        if gate.budget:
            gate.budget.require_room()
        plan = gate.budget.plan if gate.budget else None
        local = LocalRound(trainer, self._state, self._training, self._quality, plan)
        update, figures, state = local.run(task, shared, self._random(task.update_id))
        # Only a simulated site may be told to waste time.
        if gate.dataset.entry.share and (slowdown := self.study.simulation.slowdown.get(gate.site)):
            time.sleep((slowdown - 1) * (time.monotonic() - started))
        return replace(draft, update=update, figures=figures, state=state)

    def _evaluate(self, task: Evaluate) -> drafts.Answers:
        self.model.take_model(task)
        gate, parts, scorer, key = self.gate, self._parts, self._scorer, task.model.digest.hex()
        of_probe = task.probe and self.study.weighs_probe
        trainer = self._voxel_probe(scorer.spec).holding(task.probe) if of_probe else self.model.trainer
        study = with_largest_components(
            probe_of(self.study) if of_probe else self.study, scorer.spec, task.largest_component
        )
        trainer = replace(trainer, workload=trainer.workload.predicting_as(study))
        if not task.final:
            return drafts.Answers([self._validation(trainer, Release(LAST_VALIDATION, key))])
        # Thresholds are chosen on these, and become part of the model.
        tuning = Release(steers=True)
        tunes = not (study.target.dense or gate.subrun) and gate.wants_scores(tuning)
        scored = parts["test"], parts["validation"] if tunes else []
        own = shared = [results_of(trainer, cases, final=True) for cases in scored]
        tensors = trainer.network.tensors()
        # Noise needs more patients than the validation cases have.
        typical = None if tunes and parts["validation"] else self._typical(trainer, parts["train"], None, key)
        if study.strategy.personalised:
            tensors, results = personalise(trainer, self._training, parts["validation"], scored, self._random(0))
            # Fine-tuning and the SBELM get no noise, so under differential privacy their scores stay here.
            own = shared if gate.budget else list(results)
        if own[0]:
            CaseResults.of(parts["test"], scorer.spec, own[0]).save(gate.folder, study, scorer.spec)
        queries = [scorer.test("test", own[0], Release(TEST, key))]
        if gate.subrun:
            # The task may come again, and its model would not fit the probe.
            if not of_probe:
                self.model.trainer = trainer
            return drafts.Answers(queries, own_model=self.model.own_model)
        notes = {"study": study.model_dump(mode="json"), "signature": scorer.spec._asdict()}
        tensors |= familiar_tensors(gate.folder / FAMILIAR_FILE)
        save_arrays(gate.folder / MODEL_FILE, tensors, notes | {"trained_on": trained_on(gate.folder)})
        queries += self._typical(trainer, scored[1], own[1], key) if typical is None else typical
        self.model.tidy()
        queries.append(scorer.query("validation", scored[1], own[1], tuning, final=True, tested=False))
        if own is not shared and study.strategy.keep_local == "none":
            queries.append(scorer.query("shared_test", scored[0], shared[0], Release(), final=True, tested=False))
        return drafts.Answers([*queries, *scorer.subgroups(queries[0])], baselines=scorer.baselines(own[0]))

    def _typical(self, trainer: Trainer, cases: list[Case], results: Results | None, key: str) -> list[Query]:
        """For the findings whose threshold validation cannot choose. Without `results`, the model gives them."""
        release, gate = Release(THRESHOLDS, key, steers=True), self.gate
        if gate.subrun or not (self.study.target.stores_thresholds and gate.wants_scores(release)):
            return []
        rows, spec = results or results_of(trainer, cases), trainer.workload.spec
        return [over_scored(TYPICAL, TypicalProbabilities(len(spec.outputs)), rows, cases, spec, release)]

    def _keep_thresholds(self, task: KeepThresholds) -> drafts.Answers:
        for file in (file for name in (MODEL_FILE, RESULTS_FILE) if (file := self.gate.folder / name).exists()):
            arrays, notes = load_arrays(file)
            if len(task.thresholds) != len(notes["signature"]["outputs"]):
                raise PayloadError("its thresholds do not fit the model")
            save_arrays(file, arrays, notes | {"thresholds": task.thresholds})
        return drafts.Answers()

    def _validation(self, trainer: Trainer, release: Release) -> Query:
        """Scores the model that the network holds."""
        cases = self._parts["validation"] if self.gate.wants_scores(release) else []
        return self._scorer.query("", cases, results_of(trainer, cases), release, final=False, tested=False)

    def _quality(self) -> float | None:
        """Comes from the statistics that could leave, so it tells no more than they would."""
        target, outputs = self.study.target, self._scorer.spec.outputs
        empty = Statistics(target.schema(len(outputs), final=False))
        for total in self.gate.answer(self._validation(self.model.trainer, Release(steers=True))):
            statistics = Statistics(empty.schema, decode_values(total, empty.table.size).reshape(empty.table.shape))
            return target.quality(target.score(statistics, outputs), self.study.strategy.quality_metric)
        return None

    def _random(self, update_id: int) -> np.random.Generator:
        return np.random.default_rng([self.study.seed, zlib.crc32(self.gate.site.encode()), update_id])
