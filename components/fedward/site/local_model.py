"""A site's network in one run: how it is built, which version it holds, and the cases prepared for it."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from fedward.compression.downlink import receive
from fedward.compression.lossless import pack_exactly, unpack_exactly
from fedward.data.cases import Case
from fedward.errors import PayloadError
from fedward.messages import Evaluate, Train, TryModel
from fedward.site.gate import drafts
from fedward.site.gate.gate import Gate
from fedward.site.pretrained import PretrainedWeights
from fedward.site.probe import SiteProbe
from fedward.site.secure_aggregation import SecureAggregation
from fedward.site.state import SETUP_FILE, RunState, run_folder
from fedward.storage import load_arrays, save_arrays
from fedward.study.signature import Signature, read_signature
from fedward.targets import Results
from fedward.training.cache import CaseCache
from fedward.training.network import Network
from fedward.training.trainer import Trainer
from fedward.training.workloads import workload_of
from fedward.update import Weights


class LocalModel:
    def __init__(
        self,
        gate: Gate,
        state: RunState,
        secure: SecureAggregation,
        checkpoint: Callable[[], None],
        parent: "LocalModel | None",
    ) -> None:
        """A fold or a baseline shares its `parent`'s weights, features and prepared cases."""
        self.folder = run_folder(gate.home, gate.run)
        self._gate, self._state, self._secure, self._checkpoint, self._parent = gate, state, secure, checkpoint, parent
        self._cached: tuple[Signature, CaseCache] | None = None

    def drop_cases(self) -> None:
        """Frees the memory and disk of the prepared cases. Any that are needed later are prepared again."""
        if self._cached:
            self._cached[1].clear()

    @property
    def weights(self) -> PretrainedWeights:
        return PretrainedWeights(self._gate.home, (self._parent or self).folder, self._gate.study.model)

    @cached_property
    def probe(self) -> SiteProbe:
        parent = self._parent.probe if self._parent else None
        return SiteProbe(self._gate, self.weights, self._secure, self._checkpoint, parent)

    @cached_property
    def trainer(self) -> Trainer:
        """Built from what the set-up stored, so that a restarted process needs no second set-up."""
        first_model, notes = load_arrays(self.folder / SETUP_FILE)
        signature = read_signature(notes["signature"])
        if not (pretrained := self.weights.folder()) and notes.get("needs_pretrained"):
            raise PayloadError("the site has lost the pretrained weights")
        network = Network(self._gate.study, signature, at_site=True, source=pretrained)
        network.load(first_model)
        features = self.probe.features.of if self._gate.study.strategy.probe_only else None
        whole, resources = self._parent or self, self._gate.resources
        if not (whole._cached or features):
            cases = max(map(len, self._gate.dataset.parts.values()))
            resources.require_memory(self._gate.study, signature, network, cases, trains=True)
        limits = resources.cache_limits(whole.folder, network.layout.nbytes + network.local.nbytes)
        workload = workload_of(self._gate.study, signature, limits, features)
        if whole._cached and whole._cached[0] == signature:
            workload.samples = whole._cached[1]
        whole._cached = signature, workload.samples
        workload.device.place(network.module)
        return Trainer(network, workload, self._checkpoint)

    def take_model(self, task: Train | Evaluate) -> Weights:
        """Put the task's model version into the network, with the site's own layers as they were at that version."""
        self._state.settle(task.accepted)
        network, transfer = self.trainer.network, task.model
        held = None if transfer.base is None else self._state.version(transfer.base)
        base = None if held is None else network.layout.gather(held)
        shared = receive(transfer, base, self._gate.study.compression.downlink, network.layout)
        network.load(network.local.pick(held) if held else {})
        network.write(network.layout, shared)
        tested = isinstance(task, Evaluate) and task.final and transfer.base == transfer.version
        if not tested and (own := self._state.recall("local_layers")):
            network.load(own[0])
        self.hold(transfer.version, others=(transfer.base, task.keep))
        return shared

    def hold(self, version: int, others: tuple[int | None, ...] | None) -> None:
        network = self.trainer.network
        tensors = network.tensors()
        self._state.hold(version, network.layout.pick(tensors) | network.local.pick(tensors), others)

    def begin_again(self, signature: Signature) -> None:
        save_arrays(self.folder / SETUP_FILE, {}, {"signature": signature})
        self.__dict__.pop("trainer", None)

    def drop_probe(self) -> None:
        """Frees its network and its features."""
        self.__dict__.pop("probe", None)

    def tidy(self) -> None:
        """Removes the prepared cases, and the models of the folds and baselines."""
        for folder in self.folder.glob("*/versions"):
            shutil.rmtree(folder, ignore_errors=True)
        for file in self.folder.glob(f"*/{SETUP_FILE}"):
            file.unlink()
        self.drop_cases()
        self._cached = None
        self.__dict__.pop("trainer")

    def own_model(self) -> bytes:
        return pack_exactly(self.trainer.network.read(self.trainer.network.own).buffers)

    def try_model(self, task: TryModel) -> drafts.OtherModelScores:
        trainer, network = self.trainer, self.trainer.network
        ours = network.read(network.own)
        try:
            network.write(network.own, replace(ours, buffers=unpack_exactly(task.model, network.own.buffers)))
            # Noised scores have no share of ε for these.
            results = results_of(
                trainer, [] if self._gate.terms.noised else self._gate.dataset.parts["test"], final=True
            )
        finally:
            network.write(network.own, ours)
        return drafts.OtherModelScores(trainer.workload.signature, results)


def results_of(trainer: Trainer, cases: Sequence[Case], final: bool = False) -> Results | None:
    """Of the model that the network holds."""
    return trainer.workload.results(trainer.network.module, cases, final) if cases else None
