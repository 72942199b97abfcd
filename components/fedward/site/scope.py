"""What a run shares with its folds and baselines at a site, so that none of them computes it again."""

from pathlib import Path

from fedward.errors import PayloadError
from fedward.modalities import modality_of
from fedward.site.gate.gate import Gate
from fedward.site.pretrained import PretrainedWeights
from fedward.site.registry import features_folder
from fedward.site.secure_aggregation import Kit
from fedward.study import Study
from fedward.study.model_spec import ModelSpec
from fedward.training.backbones import BackboneClassifier
from fedward.training.cache import CaseCache
from fedward.training.device import Device
from fedward.training.features import Features
from fedward.training.network import Network
from fedward.training.workload import Workload
from fedward.training.workloads import workload_of


class Scope:
    def __init__(self, gate: Gate, kit: Kit) -> None:
        """`gate` is that of the run itself."""
        self.gate, self.kit = gate, kit
        self.prepared: dict[tuple[ModelSpec, bool], CaseCache] = {}
        self._features: dict[ModelSpec, Features] = {}

    @property
    def folder(self) -> Path:
        return self.gate.folder

    @property
    def weights(self) -> PretrainedWeights:
        return PretrainedWeights(self.gate.home, self.folder, self.gate.study.model)

    def features(self, spec: ModelSpec) -> Features:
        if (spec := spec.of_images) not in self._features:
            self._features = {spec: load_features(self.gate, self.gate.study, spec, self.weights)}
        return self._features[spec]

    def workload(self, study: Study, spec: ModelSpec, network: Network, cases: int) -> Workload:
        """Checks that the network fits, and puts it on its device. `cases` counts those of the largest part."""
        resources, model, trains = self.gate.resources, study.model, not study.strategy.probe_only
        key, on_features = (spec.of_images, model.is_voxel_probe), not (trains or model.is_voxel_probe)
        if not (on_features or key in self.prepared):
            resources.require_memory(study, spec, network, cases, trains)
        limits = resources.cache_limits(self.folder, network.layout.nbytes + network.local.nbytes)
        workload = workload_of(
            study, spec, limits, self.features(spec).of if on_features and model.is_backbone else None
        )
        if not on_features:
            workload.samples = self.prepared.setdefault(key, workload.samples)
        workload.device.place(network.module)
        return workload

    def drop_features(self) -> None:
        self._features = {}

    def drop_cases(self) -> None:
        """Frees the memory and disk of the prepared cases. Any that are needed later are prepared again."""
        for cache in self.prepared.values():
            cache.clear()


def load_features(gate: Gate, study: Study, spec: ModelSpec, weights: PretrainedWeights) -> Features:
    """They come from a network of their own, so that nothing trained or sent later can reach the store."""
    if not ((folder := weights.folder()) and (sha256 := weights.sha256)):
        raise PayloadError("the site has not been sent the pretrained weights")
    network = Network(study, spec, source=folder)
    gate.resources.require_memory(study, spec, network, 1, trains=False)
    module = network.module
    assert isinstance(module, BackboneClassifier)
    Device.best("float32").place(module)
    return Features(
        module, sha256, modality_of(study, spec), features_folder(gate.home, study.dataset), gate.checkpoint
    )
