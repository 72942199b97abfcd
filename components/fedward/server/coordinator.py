"""The server's state during training, and the steps that both schedules take with it."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from fedward.compression.codec import Context
from fedward.compression.downlink import Downlink, Snapshot
from fedward.compression.entropy import Integers
from fedward.errors import PayloadError, RunError
from fedward.evaluation.scoring import Scoring
from fedward.ledger import Committed, Contribution, Scored, Spent, Trouble
from fedward.messages import Evaluate, Train, Trained, decode_statistics
from fedward.metrics.statistics import Statistics
from fedward.server.byte_budget import ByteBudget
from fedward.server.checkpoint import Checkpoint, Progress
from fedward.server.dispatcher import Answer
from fedward.server.enrolment import Enrolment
from fedward.server.received import Received, Report
from fedward.server.session import Session
from fedward.strategies.combining import Deferred, combine, combine_buffers
from fedward.strategies.optimizer import ServerOptimizer
from fedward.strategies.shares import Claim, Shares
from fedward.strategies.weighting import Weighting
from fedward.update import LARGEST, Array, Vector, norm, peak


class Coordinator:
    def __init__(self, session: Session, enrolment: Enrolment, checkpoint: Checkpoint | None) -> None:
        self.session, self.study, self.layout = session, session.study, enrolment.network.layout
        self.scoring = Scoring(self.study.target, enrolment.signature.outputs)
        fresh = Progress(signature=enrolment.signature, counts={}, sites_at_start=len(session.sites))
        self.progress = checkpoint.progress if checkpoint else fresh
        self.progress.counts |= enrolment.counts
        self.counts = self.progress.counts
        self.best = Snapshot(0, enrolment.network.read(self.layout))
        self.downlink = Downlink(self.study.compression.downlink, self.layout, self.best)
        self.budget = ByteBudget(self.study, self.layout, self.progress.sites_at_start)
        self.weighting = Weighting(self.study.strategy, self.study.strategy.methods(), self.progress.shares)
        self.optimizer = ServerOptimizer(self.study.strategy)
        if checkpoint:
            self._restore(checkpoint.groups)

    def train_task(self, site: str, ticket: int, round_number: int, model: Snapshot | None = None) -> Train:
        transfer = self.downlink.transfer(model or self.downlink.latest, self.session.dispatcher.held[site])
        accepted, weight = self.progress.accepted.get(site, 0), self.progress.shares.get(site, 0.0)
        return Train(
            self.session.run, transfer, self.best.version, accepted, ticket, round_number, self.budget.uplink, weight
        )

    def evaluate_task(self, site: str, model: Snapshot, final: bool) -> Evaluate:
        transfer = self.downlink.transfer(model, self.session.dispatcher.held[site])
        return Evaluate(self.session.run, transfer, self.best.version, self.progress.accepted.get(site, 0), final)

    def admit(self, answer: Answer) -> tuple[Received, Statistics | None] | Trouble:
        """The update and validation tally of a training reply. This is the one place where they are checked."""
        site, task, reply = answer.site, answer.task, answer.outcome
        if isinstance(reply, Trouble):
            return reply
        assert isinstance(task, Train) and isinstance(reply, Trained)
        self.note_spending(site, task, reply)
        try:
            received = Received(site, task, reply, self.study.compression.uplink, self.layout, self.session.folder)
            return received, self.read_tally(site, reply.validation, final=False)
        except PayloadError as error:
            return Trouble(round=task.round, site=site, outcome="rejected", cause=str(error))

    def note_spending(self, site: str, task: Train, reply: Trained) -> None:
        """Whether or not the update is used."""
        if reply.spending and (privacy := self.study.privacy).epsilon:
            # Single precision may have rounded it up past the study's.
            epsilon, noise = float(f"{reply.spending.epsilon:.5g}"), reply.spending.noise
            spent = Spent(
                round=task.round, site=site, unit=privacy.unit, epsilon=epsilon, delta=privacy.delta, noise=noise
            )
            self.session.note_once(spent)

    def read_tally(self, site: str, coded: Integers | None, final: bool) -> Statistics | None:
        if (tally := decode_statistics(coded, self.scoring.schema(final))) is not None:
            cases = self.counts[site].test_cases if final else self.counts[site].validation_cases
            # A site that withholds a count releases no score of those cases.
            self.scoring.validate(tally, cases or 0)
        return tally

    def shares(self, sites: Sequence[str], reports: Mapping[str, Report]) -> Shares:
        """The sites' shares, by what each last reported. One that withholds its counts is taken to be of mean size."""
        agreement, claims = self.contributions(), {}
        typical = round(statistics.fmean([counts.cases for counts in self.counts.values() if counts.cases] or [1]))
        for site in sites:
            cases, report = self.counts[site].cases or typical, reports.get(site)
            measured = (report.quality, report.error_without, agreement.get(site)) if report else ()
            claims[site] = Claim(cases, self.counts[site].core_cases or cases, *measured)
        return self.weighting.shares(claims)

    def contributions(self) -> dict[str, float]:
        return {site: total / length for site, (total, length) in sorted(self.progress.agreement.items())}

    def accept(self, update: Report) -> None:
        self.progress.accepted[update.site] = update.ticket
        self.progress.reports[update.site] += 1

    def step(
        self,
        round_number: int,
        updates: Sequence[Received],
        weights: Sequence[float],
        agreements: Sequence[float | None],
        deltas: Sequence[Deferred] | None = None,
    ) -> None:
        """Make the next model version. Weights that add up to less than one make a shorter step."""
        strategy, latest, total = self.study.strategy, self.downlink.latest, sum(weights)
        shares = [weight / total if total else 1 / len(weights) for weight in weights]
        with np.errstate(over="ignore", invalid="ignore"):
            combined = combine(strategy, deltas or [update.delta for update in updates], shares)
        buffers = combine_buffers(strategy, latest.weights.buffers, [u.buffers for u in updates], shares, min(total, 1))
        self.apply(round_number, combined, buffers, updates, weights, agreements)

    def apply(
        self,
        round_number: int,
        combined: Vector,
        buffers: tuple[Array, ...],
        updates: Sequence[Report],
        weights: Sequence[float],
        agreements: Sequence[float | None],
    ) -> None:
        """The same, from updates that are already combined."""
        latest = self.downlink.latest
        with np.errstate(over="ignore", invalid="ignore"):
            step = self.optimizer.step(combined * np.float32(sum(weights)))
            if not peak(latest.weights.parameters) + 2 * peak(step) <= LARGEST:
                raise RunError(f"The model overflowed in round {round_number}. Try a lower training.lr.")
        length = norm(step)
        for update, weight, agreement in zip(updates, weights, agreements, strict=True):
            # By the step's length: once the model has settled, honest sites' updates cancel and so disagree.
            if agreement is not None and length:
                total_agreement, travelled = self.progress.agreement.get(update.site, (0.0, 0.0))
                self.progress.agreement[update.site] = (total_agreement + agreement * length, travelled + length)
            self.session.note(
                Contribution(
                    round=round_number,
                    site=update.site,
                    version=latest.version + 1,
                    weight=weight,
                    size=self.counts[update.site].core_cases,
                    quality=update.quality,
                    staleness=latest.version - update.version,
                    agreement=agreement,
                    loss=update.loss,
                )
            )
        self.budget.update(self.session.dispatcher.totals, latest.version)
        random = np.random.default_rng([self.study.seed, latest.version, 2])
        self.downlink.publish(step, buffers, Context(self.layout.shapes, random, self.budget.downlink))

    def validated(self, round_number: int, tallies: Mapping[str, Statistics], model: Snapshot | None) -> None:
        """Note how the model after that round scored. Where one `model` was scored, it may become the best."""
        if not tallies:
            return
        pooled = self.scoring.pool(tallies)
        sites = {site: self.scoring.score(tally) for site, tally in sorted(tallies.items())}
        self.session.note(Scored(round=round_number, part="validation", pooled=pooled, sites=sites))
        score, selecting = self.scoring.main(pooled), self.study.training.select == "best"
        if selecting and model and round_number and score is not None and score >= self.progress.best_score:
            self.best, self.progress.best_round, self.progress.best_score = model, round_number, score

    def commit(self) -> None:
        """Close the next round."""
        progress, downlink, dispatcher = self.progress, self.downlink, self.session.dispatcher
        progress.round += 1
        progress.version, progress.best_version = downlink.latest.version, self.best.version
        progress.held = {site: sorted(versions) for site, versions in dispatcher.held.items()}
        progress.traffic, progress.allowance = dispatcher.totals, self.budget.uplink
        groups = {
            "latest": self.layout.scatter(downlink.latest.weights),
            # The first model can be built again.
            "best": {} if self.best.version in (0, progress.version) else self.layout.scatter(self.best.weights),
            "moments": self.optimizer.moments,
            "deltas": {str(version): np.frombuffer(delta, np.uint8) for version, delta in downlink.deltas.items()},
            "downlink": {} if downlink.residual is None else {"residual": downlink.residual},
        }
        entries = [*self.session.drain(), Committed(round=progress.round, model=downlink.latest.digest.hex())]
        Checkpoint(progress, groups).commit(self.session.folder, self.session.ledger, entries)

    def _restore(self, groups: Mapping[str, dict[str, Array]]) -> None:
        progress, downlink, dispatcher = self.progress, self.downlink, self.session.dispatcher
        downlink.latest = Snapshot(progress.version, self.layout.gather(groups.get("latest", {})))
        downlink.deltas = {int(version): delta.tobytes() for version, delta in groups.get("deltas", {}).items()}
        downlink.residual = groups.get("downlink", {}).get("residual")
        if progress.best_version == progress.version:
            self.best = downlink.latest
        elif progress.best_version:
            self.best = Snapshot(progress.best_version, self.layout.gather(groups.get("best", {})))
        self.optimizer.moments = groups.get("moments", {})
        dispatcher.held.update({site: set(versions) for site, versions in progress.held.items()})
        # The bytes of a lost round are in the ledger but not paced, so that the model comes out the same.
        dispatcher.totals, self.budget.uplink = progress.traffic, progress.allowance
