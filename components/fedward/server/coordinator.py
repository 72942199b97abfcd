"""What a schedule works with: it makes the sites' tasks, steps the model and commits each round."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedward.compression.downlink import Snapshot
from fedward.evaluation.scoring import Scoring
from fedward.metrics.statistics import Statistics
from fedward.probe.head import pack_floats
from fedward.server.checkpoint import Checkpoint, Progress
from fedward.server.contributions import Contributions, Weighted
from fedward.server.enrolment import Enrolment
from fedward.server.global_model import GlobalModel
from fedward.server.log import log_entries
from fedward.server.received import Received
from fedward.server.replies import ReplyChecker
from fedward.server.selection import EarlyStopping, ModelSelection
from fedward.server.session import Session
from fedward.storage.ledger import Committed, Scored
from fedward.strategies.combining import Deferred, combine, combine_buffers, one_vote_each
from fedward.training.network import Network
from fedward.wire.messages import Evaluate, Train
from fedward.wire.update import Update


class Coordinator:
    def __init__(self, session: Session, enrolment: Enrolment, checkpoint: Checkpoint | None) -> None:
        study, layout = session.study, enrolment.network.layout
        self.session, self.study, self.enrolment = session, study, enrolment
        self.scoring = Scoring(study.target, enrolment.spec.outputs)
        fresh = Progress(spec=enrolment.spec, counts={}, sites_at_start=len(session.sites))
        self.progress = progress = checkpoint.progress if checkpoint else fresh
        progress.counts |= enrolment.counts

        first = Snapshot(0, enrolment.network.read(layout))
        self.model = GlobalModel(session, layout, first, progress.sites_at_start)
        self.selection = ModelSelection(study.training, progress, layout, first, study.model.from_probe)
        self.contributions = Contributions(study.strategy, progress)
        self.replies = ReplyChecker(session, layout, self.scoring, progress.counts)
        if checkpoint:
            self.model.restore(progress, checkpoint.groups)
            self.selection.restore(checkpoint.groups, self.model.latest)
        self._early_stopping = EarlyStopping(study.training, session.folder)
        self.stopped_early = self._early_stopping.is_due(progress.round)
        """Once a commit sets this, the schedule uses no further update."""

    @property
    def next_round(self) -> int | None:
        """None once training is over."""
        over = self.stopped_early or self.progress.round >= self.study.training.rounds
        return None if over else self.progress.round + 1

    def train_task(self, site: str, update_id: int, round_number: int, model: Snapshot | None = None) -> Train:
        transfer, best = self.model.transfer(site, model or self.model.latest), self.selection.best.version
        accepted, weight = self.progress.accepted.get(site, 0), self.progress.shares.get(site, 0.0)
        return Train(self.session.run, transfer, best, accepted, update_id, round_number, self.model.allowance, weight)

    def evaluate_task(
        self, site: str, model: Snapshot, final: bool, largest: tuple[int, ...] = (), probe: Network | None = None
    ) -> Evaluate:
        transfer, best = self.model.transfer(site, model), self.selection.best.version
        stages = pack_floats(probe.read(probe.layout).parameters) if probe else b""
        return Evaluate(self.session.run, transfer, best, self.progress.accepted.get(site, 0), final, largest, stages)

    def step(
        self,
        round_number: int,
        updates: Sequence[Received],
        weights: Sequence[float],
        agreements: Sequence[float | None],
        deltas: Sequence[Deferred] | None = None,
    ) -> None:
        """Combine the updates into the next version. Weights that add up to less than one make a shorter step."""
        strategy, latest, total = self.study.strategy, self.model.latest, sum(weights)
        shares = [weight / total if total else 1 / len(weights) for weight in weights]
        deltas, sites = deltas or [update.delta for update in updates], [update.site for update in updates]
        with np.errstate(over="ignore", invalid="ignore"):
            combined = combine(
                strategy, *(one_vote_each(sites, deltas, shares) if strategy.robust else (deltas, shares))
            )
        buffers = combine_buffers(strategy, latest.weights.buffers, [u.buffers for u in updates], shares, min(total, 1))
        parts = [Weighted(*part) for part in zip(updates, weights, agreements, strict=True)]
        self.apply(round_number, Update(combined, buffers), parts)

    def apply(self, round_number: int, combined: Update, parts: Sequence[Weighted]) -> None:
        """Make the next version from updates that are already combined."""
        weight = sum(part.weight for part in parts)
        length = self.model.advance(round_number, combined.delta, weight, combined.buffers)
        for part in parts:
            self.session.note(self.contributions.count(part, round_number, self.model.latest.version, length))

    def validated(self, round_number: int, by_site: Mapping[str, Statistics | None], model: Snapshot | None) -> None:
        """Note how the model after that round scored. If all sites scored one `model`, it may become the best."""
        # Where a probe stands in for round 0, the untrained network's score is of no use.
        if round_number or not self.enrolment.probe:
            self.consider(round_number, by_site, model)

    def consider(self, round_number: int, by_site: Mapping[str, Statistics | None], model: Snapshot | None) -> None:
        if not (
            released := {site: statistics for site, statistics in sorted(by_site.items()) if statistics is not None}
        ):
            return
        pooled = self.scoring.pool(released)
        sites = {site: self.scoring.score(statistics) for site, statistics in released.items()}
        self.session.note(Scored(round=round_number, part="validation", pooled=pooled, sites=sites))
        if model:
            self.selection.consider(round_number, model, self.study.target.merit(pooled), pooled.noise or 0)

    def commit(self) -> None:
        """Close the next round with a checkpoint, and then with its rows in the ledger."""
        progress, session, latest = self.progress, self.session, self.model.latest
        progress.round += 1
        groups = self.model.save(progress) | self.selection.save(latest)
        entries = [*session.drain(), Committed(round=progress.round, model=latest.digest.hex())]
        Checkpoint(progress, groups).commit(session.folder, session.ledger, entries)
        log_entries(session.run, entries)
        self.stopped_early = self._early_stopping.is_due(progress.round)
