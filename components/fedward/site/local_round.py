"""One round of local training, with whatever the strategy has the site remember."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedward.compression.codecs import uncompressed
from fedward.compression.lossless import pack_exactly
from fedward.data.cases import Case
from fedward.evaluation.scoring import Scoring
from fedward.messages import Train, Trained, encode_tally
from fedward.privacy.plan import PrivacyPlan
from fedward.site.local_dataset import units_of
from fedward.site.state import RunState, Saved
from fedward.site.uplink import look_ahead
from fedward.training.objectives import Objective
from fedward.training.trainer import Trainer, learning_rate
from fedward.update import Vector, Weights


@dataclass(frozen=True)
class LocalRound:
    trainer: Trainer
    state: RunState
    training: Sequence[Case]
    validation: Sequence[Case]
    plan: PrivacyPlan | None = None

    def run(self, task: Train, shared: Weights, random: np.random.Generator) -> tuple[Trained, dict[str, Saved]]:
        """The reply, not yet compressed, and what to remember. The network holds the shared model to begin with."""
        network, workload = self.trainer.network, self.trainer.workload
        study, layout = workload.study, network.layout
        received = workload.tally(network.module, self.validation)
        saved = self.state.recall("last_model")
        previous = layout.gather(saved[0]) if saved else None
        error_without = self._error_without(shared, previous, task.weight)

        start = shared.parameters + look_ahead(study, self.state)
        network.write(layout, Weights(start, shared.buffers))
        lr = learning_rate(study.training, task.round)
        drift = self._drift(task, shared) if study.strategy.control_variates else None
        objective = Objective(network, workload.device, study.strategy, previous, None if drift is None else lr * drift)
        loss = self._fit(task.repeats, lr, random, objective)

        trained = network.read(layout)
        delta = trained.parameters - start
        # Until its noise is added, nothing may tell how the model came out: neither a score nor a failure.
        secret = study.privacy.unit == "site"
        if not (secret or (np.isfinite(loss or 0) and np.isfinite(delta).all())):
            raise FloatingPointError(f"training gave NaN or infinity in round {task.round}")
        memories: dict[str, Saved] = {}
        if network.local.parameters:
            memories["local_layers"] = network.local.scatter(network.read(network.local)), {}
        if study.strategy.contrastive or study.strategy.weights == "fedce":
            memories["last_model"] = layout.scatter(trained), {}
        if drift is not None:
            arrays = {"drift": drift, "delta": delta, "shared": shared.parameters}
            memories["scaffold"] = arrays, {"version": task.model.version, "lr": lr}
        reply = Trained(
            uncompressed(delta),
            pack_exactly(trained.buffers),
            loss if workload.may_score(self.training) else None,
            encode_tally(received),
            None if secret else self._quality(),
            error_without,
        )
        return reply, memories

    def _fit(self, repeats: int, lr: float, random: np.random.Generator, objective: Objective) -> float | None:
        """The training loss, which differential privacy does not cover."""
        study = self.trainer.workload.study
        if not self.plan:
            return self.trainer.fit(self.training, repeats * study.training.local_epochs, lr, random, objective)
        with self.trainer.network.buffers_fixed():
            if study.privacy.in_training:
                from fedward.training.private import PrivateTraining  # Opacus takes seconds to import

                PrivateTraining(self.trainer, self.plan, objective).fit(units_of(study, self.training), lr)
            else:
                self.trainer.fit(self.training, study.training.local_epochs, lr, random, objective)
        return None

    def _quality(self) -> float | None:
        workload = self.trainer.workload
        tally = workload.tally(self.trainer.network.module, self.validation)
        if tally is None:
            return None
        study = workload.study
        metric = study.strategy.quality_metric if study.task == "classification" else "dice"
        return Scoring(study.task, workload.signature.outputs).score(tally).metrics[metric]

    def _error_without(self, shared: Weights, previous: Weights | None, weight: float) -> float | None:
        """FedCE: take this site's last model out of the average, and see what that costs on its own data."""
        if self.trainer.workload.study.strategy.weights != "fedce" or previous is None or weight >= 1:
            return None
        others = (shared.parameters - np.float32(weight) * previous.parameters) / np.float32(1 - weight)
        self.trainer.network.write(self.trainer.network.layout, Weights(others.astype(np.float32), shared.buffers))
        quality = self._quality()
        return None if quality is None else 1 - quality

    def _drift(self, task: Train, shared: Weights) -> Vector:
        """SCAFFOLD's correction (Karimireddy et al., 2020, option II), as a round's move at a learning rate of one.

        With every site in every round it grows by the shared step less the site's own, so no variate need travel.
        """
        if not (saved := self.state.recall("scaffold")):
            return np.zeros_like(shared.parameters)
        arrays, notes = saved
        shared_step = (shared.parameters - arrays["shared"]) / max(task.model.version - notes["version"], 1)
        return arrays["drift"] + (shared_step - arrays["delta"]) / notes["lr"]
