"""The checks on what sites send during and after training. Nothing reaches the model or a score without them."""

from collections.abc import Mapping
from weakref import WeakSet

from fedward.compression.entropy import Integers
from fedward.evaluation.scoring import Scoring
from fedward.ledger import ScoredPart, Spent
from fedward.messages import Counts, Evaluate, Evaluated, Train, Trained, decode_statistics
from fedward.metrics.statistics import Statistics
from fedward.server.received import Received
from fedward.server.session import Session
from fedward.update import Layout

_MOST_DECODED = 4
"""The server reads an update three more times. Keeping only a few decoded bounds its memory to a few models."""


class ReplyChecker:
    """Each `read_` method raises `PayloadError` for a reply that must not be used."""

    def __init__(self, session: Session, layout: Layout, scoring: Scoring, counts: Mapping[str, Counts]) -> None:
        self._session, self._layout, self._scoring, self._counts = session, layout, scoring, counts
        self._decoded: WeakSet[Received] = WeakSet()

    def read_update(self, site: str, task: Train, reply: Trained) -> tuple[Received, Statistics | None]:
        """The update, and the validation tally of the model that the site received."""
        self.note_spending(site, task, reply)
        link, keep = self._session.study.compression.uplink, len(self._decoded) < _MOST_DECODED
        update = Received(site, task, reply, link, self._layout, self._session.folder, keep)
        if keep:
            self._decoded.add(update)
        return update, self.read_validation(site, reply)

    def read_validation(self, site: str, reply: Trained) -> Statistics | None:
        return self._tally(reply.validation, self._counts[site].validation_cases, final=False)

    def read_scores(self, site: str, task: Evaluate, reply: Evaluated) -> dict[ScoredPart, Statistics | None]:
        """Unless the task is final, `test` holds the tally of the validation cases."""
        counts = self._counts[site]
        cases = counts.test_cases if task.final else counts.validation_cases
        return {
            "test": self._tally(reply.tally, cases, task.final),
            "shared_test": self._tally(reply.shared_tally, cases, task.final),
            "validation": self._tally(reply.validation, counts.validation_cases, final=True),
        }

    def note_spending(self, site: str, task: Train, reply: Trained) -> None:
        """The site has spent this even if its update is rejected."""
        if reply.spending and (privacy := self._session.study.privacy).epsilon:
            # Single precision may have rounded it up past the study's.
            epsilon, noise = float(f"{reply.spending.epsilon:.5g}"), reply.spending.noise
            spent = Spent(
                round=task.round, site=site, unit=privacy.unit, epsilon=epsilon, delta=privacy.delta, noise=noise
            )
            self._session.note_once(spent)

    def _tally(self, coded: Integers | None, cases: int | None, final: bool) -> Statistics | None:
        if (tally := decode_statistics(coded, self._scoring.schema(final))) is not None:
            # A site that withholds a count releases no score of those cases.
            self._scoring.validate(tally, cases or 0)
        return tally
