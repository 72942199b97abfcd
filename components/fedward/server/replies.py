"""The checks on what sites send during and after training. Nothing reaches the model or a score without them."""

from collections.abc import Mapping
from weakref import WeakSet

from fedward.evaluation.scoring import Scoring
from fedward.ledger import ScoredPart
from fedward.messages import Coded, Counts, Evaluate, Evaluated, Train, Trained, decode_statistics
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
        """The update, and the validation statistics of the model that the site received."""
        link, keep = self._session.study.compression.uplink, len(self._decoded) < _MOST_DECODED
        update = Received(site, task, reply, link, self._layout, self._session.folder, keep)
        if keep:
            self._decoded.add(update)
        return update, self.read_validation(site, reply)

    def read_validation(self, site: str, reply: Trained) -> Statistics | None:
        return self._checked(reply.validation, self._counts[site].validation_cases, final=False)

    def read_scores(self, site: str, task: Evaluate, reply: Evaluated) -> dict[ScoredPart, Statistics | None]:
        """Unless the task is final, `test` holds the statistics of the validation cases."""
        counts = self._counts[site]
        cases = counts.test_cases if task.final else counts.validation_cases
        return {
            "test": self._checked(reply.tally, cases, task.final),
            "shared_test": self._checked(reply.shared_tally, cases, task.final),
            "validation": self._checked(reply.validation, counts.validation_cases, final=True),
        }

    def _checked(self, coded: Coded, cases: int | None, final: bool) -> Statistics | None:
        if (statistics := decode_statistics(coded, self._scoring.layouts(final))) is not None:
            # A site that withholds a count releases no score of those cases.
            self._scoring.validate(statistics, cases or 0)
        return statistics
