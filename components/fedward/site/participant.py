"""A site's side of one run: it answers the server's tasks, whatever carries them."""

import shutil
import time
import zlib
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fedward.compression.downlink import receive
from fedward.compression.lossless import unpack_exactly
from fedward.data.cases import Case, Part
from fedward.errors import InputError
from fedward.ledger import MODEL_FILE
from fedward.messages import (
    Appraise,
    Counts,
    Describe,
    Evaluate,
    Evaluated,
    Ready,
    Reply,
    Setup,
    Survey,
    Task,
    Train,
    Trained,
    encode_statistics,
)
from fedward.site.case_selection import select_cases
from fedward.site.evaluator import Evaluator, refuse_training
from fedward.site.guard import Guard
from fedward.site.local_dataset import describe, find_parts, survey_dataset, units_of
from fedward.site.local_round import LocalRound
from fedward.site.outbound import Outbound
from fedward.site.policy import Policy
from fedward.site.protection import Protection
from fedward.site.registry import Entry, Registry
from fedward.site.secure_aggregation import Kit, SecureAggregation
from fedward.site.state import RunState, run_folder
from fedward.site.uplink import Uplink
from fedward.storage import load_arrays, save_arrays
from fedward.study.signature import read_signature
from fedward.training.network import Network
from fedward.training.personalisation import personalise
from fedward.training.trainer import Trainer
from fedward.training.workloads import workload_of
from fedward.update import Weights


class UnknownDatasetError(InputError):
    """The study names a dataset that the site has not registered."""


class Participant:
    def __init__(self, site: str, guard: Guard, checkpoint: Callable[[], None], kit: Kit) -> None:
        self.site, self.study, self.run = site, guard.study, guard.run
        self.folder = run_folder(guard.home, self.run)
        self._registry = Registry.read(guard.home)
        self._state = RunState(self.folder)
        self._guard, self._checkpoint = guard, checkpoint
        self._secure = SecureAggregation(site, self.study, kit, self._state)

    def answer(self, task: Task, policy: Policy) -> Reply | Outbound:
        refuse_training(self.study, self.site, task)
        self._policy, task = policy, self._secure.admit(task)
        match task:
            case Appraise():
                home = self._guard.home
                return Evaluator(self.site, self.study, self._entry, home, policy, self._checkpoint).answer(task)
            case Describe():
                return describe(self._entry, self.study)
            case Survey():
                return survey_dataset(self._entry, self.study, task.signature, policy)
            case Setup():
                return self._set_up(task)
            case Train():
                return self._train(task)
            case Evaluate():
                return self._evaluate(task)
            case _:
                return self._secure.answer(task)

    @cached_property
    def _entry(self) -> Entry:
        if self.study.dataset not in self._registry.datasets:
            raise UnknownDatasetError(f"No dataset is registered as {self.study.dataset}. See `fedward data add`.")
        return self._registry.datasets[self.study.dataset]

    @cached_property
    def _parts(self) -> dict[Part, list[Case]]:
        return find_parts(self._entry, self.study)

    @cached_property
    def _trainer(self) -> Trainer:
        """Built from what the set-up stored, so that a restarted process needs no second set-up."""
        first_model, notes = load_arrays(self.folder / "setup.safetensors")
        signature = read_signature(notes["signature"])
        network = Network(self.study, signature, at_site=True)
        network.load(first_model)
        workload = workload_of(self.study, signature, self._registry.cache_megabytes * 10**6, self.folder / "cache")
        workload.device.place(network.module)
        return Trainer(network, workload, self._checkpoint)

    @cached_property
    def _training(self) -> list[Case]:
        return select_cases(self._trainer, self._parts["train"], self.folder, self._random(0))

    @cached_property
    def _protection(self) -> Protection | None:
        if not self.study.privacy.differential:
            return None
        units = len(units_of(self.study, self._parts["train"]))
        return Protection.planned(self._guard, self.folder, units, self._policy.count(units) is not None)

    def _set_up(self, task: Setup) -> Ready:
        if self._protection and not self._protection.begun:
            self._protection.require_room()
        if not task.first_model:
            save_arrays(self.folder / "setup.safetensors", {}, {"signature": task.signature})
            self.__dict__.pop("_trainer", None)
        network, workload, parts = self._trainer.network, self._trainer.workload, self._parts
        if task.first_model:
            network.write(
                network.whole, Weights(np.empty(0, np.float32), unpack_exactly(task.first_model, network.whole.buffers))
            )
        if (first_model := network.read(network.whole)).digest() != task.digest:
            return Ready(None)
        # Frozen tensors are checked only now, so a later process must not depend on rebuilding them.
        save_arrays(self.folder / "setup.safetensors", network.tensors(), {"signature": task.signature})
        # A file that cannot be read should stop the run now, and not at the final test.
        for case in (case for cases in parts.values() for case in cases):
            self._checkpoint()
            workload.samples[case]
        self._hold(0, others=None)
        self._secure.note_setup(task, workload.signature, first_model)
        # Under the unit `site` the size of a core set is one more thing that the noise does not cover.
        core = parts["train"] if self._protection else self._training
        counted = (parts["train"], core, parts["validation"], parts["test"])
        return Ready(Counts(*(self._policy.count(len(cases)) for cases in counted)))

    def _train(self, task: Train) -> Outbound:
        shared, protection = self._take_model(task), self._protection
        uplink = Uplink(self.study, self.site, self._trainer.network.layout, self._state, task, self._secure)
        if self.study.privacy.secure_aggregation:
            self._secure.prepare(task, shared)
        if protection and (earlier := protection.earlier_reply(task)):
            # Without its scores, which the policy may have forbidden since.
            reply = earlier if self._policy.smallest_scored == 1 else Trained(earlier.payload, b"", None, None, None)
            return Outbound(reply, uplink, protection, noised=True)
        if protection:
            protection.require_room()
        started = time.monotonic()
        plan = protection.plan if protection else None
        local = LocalRound(self._trainer, self._state, self._training, self._parts["validation"], plan)
        reply, memories = local.run(task, shared, self._random(task.ticket))
        # Only a simulated site may be told to waste time.
        if self._entry.share and (slowdown := self.study.simulation.slowdown.get(self.site)):
            time.sleep((slowdown - 1) * (time.monotonic() - started))
        return Outbound(reply, uplink, protection, memories)

    def _evaluate(self, task: Evaluate) -> Evaluated:
        self._take_model(task)
        trainer, parts = self._trainer, self._parts
        # A classifier's thresholds are chosen on validation cases, whose histograms travel only this once.
        tuning = parts["validation"] if task.final and not self.study.target.dense else []
        scored = (parts["test" if task.final else "validation"], tuning)
        tally, validation = (trainer.workload.tally(trainer.network.module, cases, task.final) for cases in scored)
        reply = Evaluated(encode_statistics(tally), None, encode_statistics(validation))
        tensors = trainer.network.tensors()
        if task.final and self.study.strategy.personalised:
            tensors, (own, validation) = personalise(trainer, self._training, scored, self._random(0))
            # Fine-tuning and the SBELM get no noise, so under differential privacy their scores stay here.
            if not self._protection:
                shared = reply.tally if self.study.strategy.keep_local == "none" else None
                reply = Evaluated(encode_statistics(own), shared, encode_statistics(validation))
        if task.final:
            notes = {"study": self.study.model_dump(mode="json"), "signature": trainer.workload.signature._asdict()}
            save_arrays(self.folder / MODEL_FILE, tensors, notes)
            shutil.rmtree(self.folder / "cache", ignore_errors=True)
            self.__dict__.pop("_trainer")
        return reply

    def _take_model(self, task: Train | Evaluate) -> Weights:
        """Put the task's model version into the network, with the site's own layers as they were at that version."""
        self._state.settle(task.accepted)
        self._trainer.workload.smallest_cell = self._policy.smallest_scored
        network, transfer = self._trainer.network, task.model
        held = None if transfer.base is None else self._state.version(transfer.base)
        base = None if held is None else network.layout.gather(held)
        shared = receive(transfer, base, self.study.compression.downlink, network.layout)
        network.load(network.local.pick(held) if held else {})
        network.write(network.layout, shared)
        tested = isinstance(task, Evaluate) and task.final and transfer.base == transfer.version
        if not tested and (own := self._state.recall("local_layers")):
            network.load(own[0])
        self._hold(transfer.version, others=(transfer.base, task.keep))
        return shared

    def _hold(self, version: int, others: tuple[int | None, ...] | None) -> None:
        network = self._trainer.network
        tensors = network.tensors()
        self._state.hold(version, network.layout.pick(tensors) | network.local.pick(tensors), others)

    def _random(self, ticket: int) -> np.random.Generator:
        return np.random.default_rng([self.study.seed, zlib.crc32(self.site.encode()), ticket])
