"""One round of local training, with the hooks of the study's methods around it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedward.compression.codecs import uncompressed
from fedward.compression.lossless import pack_exactly
from fedward.data.cases import Case
from fedward.messages import Train, Trained, encode_statistics
from fedward.privacy.plan import PrivacyPlan
from fedward.site.local_dataset import units_of
from fedward.site.state import RunState
from fedward.site.uplink import look_ahead
from fedward.strategies.method import Saved, SiteRound
from fedward.training.objectives import Objective
from fedward.training.trainer import Trainer, learning_rate
from fedward.update import Weights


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
        lr, methods = learning_rate(study.training, task.round), study.strategy.methods()
        site = SiteRound(layout, shared, task.model.version, task.weight, lr, self.state.recall, self._quality_of)
        for method in methods:
            method.before_training(site)

        start = shared.parameters + look_ahead(study, self.state)
        network.write(layout, Weights(start, shared.buffers))
        objective = Objective(network, workload.device, site.terms)
        loss = self._fit(task.repeats, lr, random, objective)

        trained = network.read(layout)
        delta = trained.parameters - start
        # Until its noise is added, nothing may tell how the model came out: neither a score nor a failure.
        secret = study.privacy.unit == "site"
        if not (secret or (np.isfinite(loss or 0) and np.isfinite(delta).all())):
            raise FloatingPointError(f"training gave NaN or infinity in round {task.round}")
        if network.local.parameters:
            site.state["local_layers"] = network.local.scatter(network.read(network.local)), {}
        for method in methods:
            method.after_training(site, trained, delta)
        reply = Trained(
            uncompressed(delta),
            pack_exactly(trained.buffers),
            loss if workload.may_score(self.training) else None,
            encode_statistics(received),
            None if secret else self._quality(),
        )
        return reply._replace(**site.reported), site.state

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
        target, metric = workload.study.target, workload.study.strategy.quality_metric
        return target.quality(target.score(tally, workload.signature.outputs), metric)

    def _quality_of(self, model: Weights) -> float | None:
        self.trainer.network.write(self.trainer.network.layout, model)
        return self._quality()
