"""A site's network in one run: how it is built, which version it holds, and the cases prepared for it."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from fedward.compression.downlink import receive
from fedward.compression.lossless import pack_exactly, unpack_exactly
from fedward.data.cases import Case
from fedward.errors import PayloadError
from fedward.site.gate.gate import Gate
from fedward.site.gate.queries import Release
from fedward.site.scope import Scope
from fedward.site.state import SETUP_FILE, RunState
from fedward.storage.files import load_arrays, save_arrays
from fedward.study.model_spec import ModelSpec, read_spec
from fedward.targets import Results
from fedward.training.network import Network
from fedward.training.trainer import Trainer
from fedward.wire.messages import Evaluate, Train
from fedward.wire.update import Weights


class LocalModel:
    def __init__(self, gate: Gate, state: RunState, scope: Scope) -> None:
        self.folder, self._gate, self._state, self._scope = gate.folder, gate, state, scope

    @cached_property
    def trainer(self) -> Trainer:
        """Is built from what the set-up stored, so that a restarted process needs no second set-up."""
        first_model, notes = load_arrays(self.folder / SETUP_FILE)
        study, spec, scope = self._gate.study, read_spec(notes["signature"]), self._scope
        if not (pretrained := scope.weights.folder()) and notes.get("needs_pretrained"):
            raise PayloadError("the site has lost the pretrained weights")
        network = Network(study, spec, at_site=True, source=pretrained)
        network.load(first_model)
        workload = scope.workload(study, spec, network, max(map(len, self._gate.dataset.parts.values())))
        if not study.strategy.probe_only:
            # The update of a predictor's weight is a sum over the training cases too.
            training = self._gate.dataset.parts["train"]
            safe = self._gate.safe_values(spec.predictors, training)
            workload.predictors_of = {case.id: own for case, own in zip(training, safe, strict=True)}
        return Trainer(network, workload, self._gate.checkpoint)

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

    def begin_again(self, spec: ModelSpec) -> None:
        save_arrays(self.folder / SETUP_FILE, {}, {"signature": spec})
        self.__dict__.pop("trainer", None)

    def tidy(self) -> None:
        """Removes the prepared cases, and the models of the folds and baselines."""
        for folder in self.folder.glob("*/versions"):
            shutil.rmtree(folder, ignore_errors=True)
        for file in self.folder.glob(f"*/{SETUP_FILE}"):
            file.unlink()
        self._scope.drop_cases()
        self._scope.prepared.clear()
        self.__dict__.pop("trainer")

    def own_model(self) -> bytes:
        return pack_exactly(self.trainer.network.read(self.trainer.network.own).buffers)

    def results_of_other(self, model: bytes) -> Results | None:
        """Tests the model that another site trained alone."""
        trainer, network = self.trainer, self.trainer.network
        ours = network.read(network.own)
        try:
            network.write(network.own, replace(ours, buffers=unpack_exactly(model, network.own.buffers)))
            wanted = self._gate.wants_scores(Release())
            return results_of(trainer, self._gate.dataset.parts["test"] if wanted else [], final=True)
        finally:
            network.write(network.own, ours)


def results_of(trainer: Trainer, cases: Sequence[Case], final: bool = False) -> Results | None:
    """Of the model that the network holds."""
    return trainer.workload.results(trainer.network.module, cases, final) if cases else None
