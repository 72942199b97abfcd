"""A site's part in the probe for segmentation: its cases' voxels, and the query for their gradients."""

import hashlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from fedward.compression.wire import pack
from fedward.data.cases import Case
from fedward.modalities.base import MaskedSample
from fedward.privacy.plan import name_of_stage
from fedward.probe.private import Noised
from fedward.probe.voxels import Stage, VoxelGradients, Voxels, fit_stages, pack_stages, size_of_sum, unpack_stages
from fedward.site.gate.gate import Gate
from fedward.site.gate.queries import Query, Release, over_all, rows_of
from fedward.site.policy import RefusalError
from fedward.site.scope import Scope
from fedward.study.model_spec import ModelSpec
from fedward.study.probe_rules import count_steps, probe_of
from fedward.training.cache import CaseCache
from fedward.training.network import Network
from fedward.training.trainer import Trainer
from fedward.training.voxel_probe import VoxelProbe
from fedward.training.voxel_samples import voxels_of
from fedward.wire.causes import Cause
from fedward.wire.messages import SumFeatures, decode_values


class SiteVoxelProbe:
    def __init__(self, gate: Gate, scope: Scope, spec: ModelSpec) -> None:
        self._gate, self._scope, self.spec, self._study = gate, scope, spec, probe_of(gate.study)
        self._network = Network(self._study, spec)
        assert isinstance(self._network.module, VoxelProbe) and self._study.training.local_steps
        self._module, self._steps = self._network.module, self._study.training.local_steps
        self._first = self._module.read()
        self._workload = scope.workload(self._study, spec, self._network, len(gate.dataset.parts["train"]))
        self._voxels: dict[bytes, CaseCache] = {}

    def size_of(self, task: SumFeatures) -> int:
        if task.kind != "gradient" or task.stage >= count_steps(self._study):
            raise RefusalError(Cause.UNPROTECTED, "The study's probe has no such sum.")
        return size_of_sum(self._first[task.stage // self._steps])

    def sums(self, task: SumFeatures) -> Query:
        self.size_of(task)
        *earlier, stage = unpack_stages(task.parameters, self._first[: task.stage // self._steps + 1])
        cases, voxels = self._gate.dataset.parts["train"], self._voxels_after(earlier)
        importance = self._workload.output_weights(cases).numpy(force=True)
        hides = not (self._gate.terms.policy.release_counts or self._gate.study.privacy.secure_aggregation)
        summand = VoxelGradients(
            lambda place: Voxels(*voxels[cases[place]]), stage, task.stage, importance, hides_count=hides
        )
        # Which sites are in a sum may change when a run is resumed, and the same values then go into the new one.
        key = hashlib.sha256(pack(task._replace(members=()))).hexdigest()
        rows, release = rows_of(cases, np.arange(len(cases))), Release(name_of_stage(task.stage), key, True)
        return over_all(("train",), summand, rows, cases, release)

    def fit_alone(self) -> dict[str, np.ndarray]:
        """Uses this site's cases only. Under differential privacy it pays for each sum, although none leaves."""

        def ask(step: int, parameters: bytes) -> Noised:
            query = self.sums(task := SumFeatures(self._scope.gate.run, self.spec, b"", step, "gradient", parameters))
            if not self._gate.budget:
                return Noised(query.summand.exact(query.rows, 1).values, 0.0)  # type: ignore[union-attr]
            (total,) = self._gate.answer(query)
            return Noised(decode_values(total, self.size_of(task)), total.noise)

        return self.holding(pack_stages(fit_stages(self._first, self._steps, ask))).network.tensors()

    def holding(self, stages: bytes) -> Trainer:
        """Returns what scores the probe that has these stages."""
        self._module.write(unpack_stages(stages, self._first))
        return Trainer(self._network, self._workload, self._gate.checkpoint)

    def _voxels_after(self, earlier: Sequence[Stage]) -> CaseCache:
        """Only one stage's voxels are kept at a time."""
        if (key := pack_stages(earlier)) not in self._voxels:
            self._voxels = {}
            cache = CaseCache(partial(self._draw, earlier), self._gate.resources.cache_limits(self._scope.folder))
            cache.preload(self._gate.dataset.parts["train"], self._gate.checkpoint)
            self._voxels = {key: cache}
        return self._voxels[key]

    def _draw(self, earlier: Sequence[Stage], case: Case) -> Voxels:
        self._module.write(earlier)
        sample = MaskedSample(*self._workload.samples[case])
        return voxels_of(sample, self._module, len(earlier), self._study, self.spec)
