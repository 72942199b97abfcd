"""A site's part in the probe: its features, its sums over them, and its scores of the server's candidates."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from fedward.causes import Cause
from fedward.data.cases import Case
from fedward.errors import PayloadError
from fedward.messages import FEATURE_PARTS, PROBE_TICKET, Extract, ProbeTask, Sum, Summed, TryHeads
from fedward.metrics.statistics import Statistics
from fedward.modalities import modality_of
from fedward.probe.discriminant import Discriminant, moments_of
from fedward.probe.head import Head, marks_of, stated_shift, unpack_floats
from fedward.probe.private import Noised, fit_privately
from fedward.probe.queries import Query, Shapes
from fedward.probe.tuning import Candidates, fit_exactly
from fedward.signed_terms import terms_of_sum
from fedward.site.gate import drafts
from fedward.site.gate.gate import Gate
from fedward.site.policy import RefusalError
from fedward.site.pretrained import PretrainedWeights
from fedward.site.registry import features_folder
from fedward.site.secure_aggregation import SecureAggregation
from fedward.site.state import whole_run
from fedward.storage import load_arrays, save_arrays
from fedward.study import study_hash
from fedward.study.signature import Signature, read_signature
from fedward.targets import LabelTarget, Results
from fedward.training.backbones import BackboneClassifier
from fedward.training.device import Device
from fedward.training.features import Features
from fedward.training.network import Network
from fedward.update import Array


class SiteProbe:
    def __init__(
        self,
        gate: Gate,
        weights: PretrainedWeights,
        secure: SecureAggregation,
        checkpoint: Callable[[], None],
        parent: "SiteProbe | None" = None,
    ) -> None:
        """A fold or a baseline takes the features of its `parent`."""
        self._parent = parent
        self._gate, self._weights, self._secure, self._checkpoint = gate, weights, secure, checkpoint
        self._file = weights.run_folder / "probe.safetensors"

    def answer(self, task: ProbeTask) -> drafts.Draft:
        match task:
            case Extract():
                return self._extract(task)
            case Sum():
                return self._sum(task)
            case TryHeads():
                return self._try_heads(task)

    @cached_property
    def features(self) -> Features:
        """From a network of their own, so that nothing trained or sent later can reach the store."""
        if self._parent:
            return self._parent.features
        study, folder, sha256 = self._gate.study, self._weights.folder(), self._weights.sha256
        if not (folder and sha256):
            raise PayloadError("the site has not been sent the pretrained weights")
        network = Network(study, self._signature, source=folder)
        self._gate.resources.require_memory(study, self._signature, network, 1, trains=False)
        module = network.module
        assert isinstance(module, BackboneClassifier)
        Device.best("float32").place(module)
        store = features_folder(self._gate.home, study.dataset)
        return Features(module, sha256, modality_of(study, self._signature), store, self._checkpoint)

    @cached_property
    def _signature(self) -> Signature:
        return read_signature(load_arrays(self._file)[1]["signature"])

    @property
    def _shapes(self) -> Shapes:
        return Shapes(self._gate.study.target, self.features.width, len(self._signature.outputs))

    def fit_alone(self) -> Head:
        """From this site's cases only. Under differential privacy it pays for each sum, although none leaves."""
        study, shapes, outputs, run = self._gate.study, self._shapes, self._signature.outputs, whole_run(self._gate.run)

        def ask(stage: int, query: Query, parameters: bytes) -> Noised:
            summed = self._gate.release(self._sum(Sum(run, stage, query, parameters)))
            assert isinstance(summed, Summed)
            return Noised(unpack_floats(summed.values, (shapes.of_sum(query),))[0], summed.noise)

        def validate(candidates: Candidates, histograms: bool) -> list[Statistics]:
            return [study.target.statistics(results, histograms) for results in self._results_of(candidates)]

        if study.privacy.differential:
            head = fit_privately(shapes, ask)
            return head._replace(bias=head.bias + stated_shift(study, outputs))
        own = self._sum(Sum(run))
        discriminant = Discriminant(study.target, moments_of(own.features, own.marks), shapes.width)
        return fit_exactly(study, outputs, discriminant, validate)[0]

    def _extract(self, task: Extract) -> drafts.FeaturesReady:
        # Before the long wait, so that a run which its budget cannot cover is declined at once.
        if (budget := self._gate.budget) and not task.part:
            budget.begin()
        if not self._file.exists():
            save_arrays(self._file, {}, {"signature": task.signature})
        if task.signature != self._signature:
            raise RefusalError(Cause.UNPROTECTED, "The run began with other classes or sequences.")
        parts = self._gate.dataset.parts
        cases = [
            *parts["train"],
            *parts["validation"],
            *(parts["test"] if self._gate.study.strategy.probe_only else ()),
        ]
        self.features.of(cases[task.part :: FEATURE_PARTS])
        return drafts.FeaturesReady()

    def _sum(self, task: Sum) -> drafts.FeatureSums:
        study, cases, shapes = self._gate.study, self._gate.dataset.parts["train"], self._shapes
        terms = terms_of_sum(study_hash(study), self._weights.sha256 or b"", self._signature, task)
        hidden = self._secure.begin_sum(PROBE_TICKET + task.stage, task.members, terms)
        truth = self._truth(cases)
        marks = marks_of(study.target, truth, shapes.outputs)
        # Which sites are in a sum may change when a run is resumed, and the same values then go into the new one.
        key = terms_of_sum("", self._weights.sha256 or b"", self._signature, task._replace(members=())).hex()
        return drafts.FeatureSums(task, key, shapes, cases, self.features.of(cases), truth, marks, hidden)

    def _try_heads(self, task: TryHeads) -> drafts.HeadScores:
        shapes, sizes = self._shapes, (task.heads, task.variants)
        layout = (task.heads, shapes.outputs, shapes.width), sizes, (*sizes, shapes.outputs)
        results = self._results_of(Candidates(*unpack_floats(task.candidates, *layout)))
        return drafts.HeadScores(self._signature, results, task.histograms)

    def _results_of(self, candidates: Candidates) -> Iterator[Results]:
        cases = self._gate.dataset.parts["validation"]
        truth, patients = self._truth(cases), np.array([case.patient for case in cases])
        logits = candidates.logits(self.features.of(cases).astype(float)) if cases else ()
        return (Results(one, truth, patients) for one in logits)

    def _truth(self, cases: Sequence[Case]) -> Array:
        target = self._gate.study.target
        assert isinstance(target, LabelTarget)
        return target.truth(cases, self._signature.outputs)
