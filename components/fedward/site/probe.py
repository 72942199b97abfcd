"""A site's part in the probe: its features, the query for their sums, and the scores of the server's candidates."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from fedward.compression.wire import pack
from fedward.data.cases import Case
from fedward.errors import PayloadError
from fedward.heads.base import Candidates
from fedward.metrics.statistics import Statistics
from fedward.privacy.plan import name_of_stage
from fedward.probe.foreign import DistanceCounts, Familiar
from fedward.probe.head import Head, stated_shift, unpack_floats
from fedward.probe.patients import PatientSums, patient_means
from fedward.probe.private import Noised, fit_privately
from fedward.probe.queries import FeatureSums, Shapes, SumKind
from fedward.site.gate.gate import Gate
from fedward.site.gate.queries import Clinical, Query, Release, over_all, rows_of
from fedward.site.policy import RefusalError
from fedward.site.scope import Scope
from fedward.site.scoring import ScoreSums, over_scored
from fedward.storage.files import load_arrays, save_arrays
from fedward.study.model_spec import ModelSpec
from fedward.study.predictors import encoded
from fedward.targets import Results
from fedward.training.patients import scored_units
from fedward.wire.causes import Cause
from fedward.wire.messages import FEATURE_PARTS, CountDistances, ScoreHeads, SumFeatures, decode_values
from fedward.wire.update import Array

FAMILIAR_FILE = "familiar.safetensors"


def keep_limit(folder: Path, limit: float) -> None:
    if not (file := folder / FAMILIAR_FILE).exists() or not (familiar := Familiar.among(load_arrays(file)[0])):
        raise PayloadError("the site has counted no distances")
    save_arrays(file, familiar.limited_to(limit).tensors())


@dataclass(frozen=True)
class SiteProbe:
    gate: Gate
    scope: Scope
    spec: ModelSpec

    @cached_property
    def shapes(self) -> Shapes:
        study = self.gate.study
        return Shapes.of(study, self.spec, self.scope.features(self.spec).width if study.uses_images else 0)

    @property
    def _clinical(self) -> Clinical:
        return Clinical(self.spec.predictors, encoded)

    @property
    def _weights(self) -> bytes:
        return (self.gate.study.uses_images and self.scope.weights.sha256) or b""

    def extract(self, part: int) -> None:
        parts = self.gate.dataset.parts
        tested = parts["test"] if self.gate.study.strategy.probe_only else ()
        self.scope.features(self.spec).of([*parts["train"], *parts["validation"], *tested][part::FEATURE_PARTS])

    def sums(self, task: SumFeatures) -> Query:
        head, stages = self.shapes.head, self.shapes.exact.stages
        # Without noise, two secure sums that differ by a site would give that site's.
        foreseen = task.kind != "exact" if self.gate.budget else task.kind == "exact" and task.stage < stages
        if not (foreseen and task.weights == self._weights):
            raise RefusalError(Cause.UNPROTECTED, "The study's probe has no such sum.")
        pooled = self.gate.study.pools_features
        summand = (PatientSums if pooled else FeatureSums)(
            head, self.spec.outputs, task.kind, task.parameters, task.stage
        )
        # Which sites are in a sum may change when a run is resumed, and the same values then go into the new one.
        key = hashlib.sha256(pack(task._replace(members=()))).hexdigest()
        cases = self.gate.dataset.parts["train"]
        release = Release(name_of_stage(task.stage), key, True)
        return replace(
            over_all(("train",), summand, self._rows(cases), cases, release), pooled=pooled, clinical=self._clinical
        )

    def scores(self, task: ScoreHeads) -> Iterator[Query]:
        """Yields one query for each candidate. They choose the head, so under differential privacy none is planned."""
        head, sizes, cases = self.shapes.head, (task.heads, task.variants), self.gate.dataset.parts["validation"]
        layout = (task.heads, head.outputs, head.width), sizes, (*sizes, head.outputs)
        summand = ScoreSums(self.gate.study.target, self.spec.outputs, task.histograms)
        for place, results in enumerate(self._results_of(Candidates(*unpack_floats(task.candidates, *layout)))):
            yield over_scored(str(place), summand, results, cases, self._scored_as, Release(steers=True))

    def distances(self, task: CountDistances) -> Query:
        """Keeps what they are measured by, for the site's own model."""
        width, cases = self.shapes.head.features, self.gate.dataset.parts["validation"]
        mean, directions = unpack_floats(task.familiar, (width,), (task.directions, width))
        familiar = Familiar(mean, directions, np.array([np.inf], np.float32))
        save_arrays(self.gate.folder / FAMILIAR_FILE, familiar.tensors())
        rows = rows_of(cases, familiar.distances(self.scope.features(self.spec).of(cases)))
        return over_all(("validation",), DistanceCounts(), rows, cases, Release(steers=True))

    def fit_alone(self) -> dict[str, Array]:
        """Uses this site's cases only. Under differential privacy it pays for each sum, although none leaves."""
        study, shapes, outputs = self.gate.study, self.shapes, self.spec.outputs
        task = SumFeatures(self.scope.gate.run, self.spec, self._weights)

        def ask(stage: int, kind: SumKind, parameters: bytes) -> Noised:
            (total,) = self.gate.answer(self.sums(task._replace(stage=stage, kind=kind, parameters=parameters)))
            return Noised(decode_values(total, shapes.of_sum(kind)), total.noise)

        if study.privacy.differential:
            head, prior, _ = fit_privately(shapes, ask)
            return head._replace(bias=head.bias + stated_shift(study, outputs, prior)).tensors()
        fit = shapes.exact.fit(self)
        return Head.fitted(fit, stated_shift(study, outputs, fit.prior), shapes.head.predictors).tensors()

    def sum(self, stage: int, *parameters: Array) -> Array:
        """This and `validate` serve a fit from the site's own cases, of which nothing leaves."""
        rows = self._rows(cases := self.gate.dataset.parts["train"])
        # The head may leave, so it must show no more of a few patients' predictors than sums may.
        rows = self._clinical.filled(rows, self.gate.safe_values(self.spec.predictors, cases))
        rows = patient_means(rows) if self.gate.study.pools_features else rows
        return self.shapes.exact.sums(rows, stage, parameters, 1)

    def validate(self, candidates: Candidates, final: bool) -> list[Statistics]:
        return [self.gate.study.target.statistics(results, final) for results in self._results_of(candidates)]

    def _results_of(self, candidates: Candidates) -> Iterator[Results]:
        if cases := self.gate.dataset.parts["validation"]:
            rows = self._rows(cases)
            if self._scored_as.per_patient:
                units = scored_units(self._scored_as, cases)
                means = np.array([rows.values[unit].mean(axis=0) for unit in units])
                rows = rows.only(np.array([unit[0] for unit in units]))._replace(values=means)
            yield from (rows._replace(values=logits) for logits in candidates.logits(rows.values.astype(float)))

    @property
    def _scored_as(self) -> ModelSpec:
        """Candidates are scored on what they were fitted to."""
        return self.spec._replace(per_patient=self.gate.study.pools_features)

    def _rows(self, cases: Sequence[Case]) -> Results:
        values = encoded(self.spec.predictors, [case.predictors for case in cases])
        if self.gate.study.uses_images:
            values = np.hstack([self.scope.features(self.spec).of(cases), values], dtype=np.float32)
        return rows_of(cases, values, self.gate.study.label_target.truth(cases, self.spec.outputs))
