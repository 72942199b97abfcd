"""The checks on what sites send during and after training. Nothing reaches the model or a score without them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

from fedward.compression.wire import require
from fedward.evaluation.scoring import Scoring, for_ledger
from fedward.ledger import GroupTally, ScoredPart
from fedward.messages import Coded, Counts, Evaluate, Evaluated, Group, Train, Trained, decode_statistics
from fedward.metrics.statistics import Statistics
from fedward.server.received import Received
from fedward.server.session import Session
from fedward.study import Study
from fedward.update import Layout

UNSTATED = 2**31
"""The most cases that a site may score without having said how many it has."""
_MOST_DECODED = 4
"""The server reads an update three more times. Keeping only a few decoded bounds its memory to a few models."""


class Scores(NamedTuple):
    statistics: dict[ScoredPart, Statistics]
    """Unless the task is final, `test` holds those of the validation cases."""
    groups: list[GroupTally]
    paired_errors: dict[str, dict[str, float]]
    own_model: bytes


def read_groups(site: str, groups: Sequence[Group], study: Study, scoring: Scoring) -> list[GroupTally]:
    names, tallies = {"", *(attribute.name for attribute in study.evaluation.attributes)}, []
    require(len({group[:3] for group in groups}) == len(groups) and all(one.attribute in names for one in groups))
    for population, attribute, name, cases, patients, coded in groups:
        statistics = decode_statistics(coded, scoring.layouts(final=True))
        require((statistics is None) == (population == "cohort"))
        if statistics is not None:
            scoring.validate(statistics, UNSTATED)
        counts: dict[str, Any] = {"cases": cases, "patients": patients, "tally": statistics and for_ledger(statistics)}
        tallies.append(GroupTally(population=population, site=site, attribute=attribute, group=name, **counts))
    return tallies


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

    def read_test(self, site: str, coded: Coded) -> Statistics | None:
        return self._checked(coded, self._counts[site].test_cases, final=True)

    def read_scores(self, site: str, task: Evaluate, reply: Evaluated) -> Scores:
        counts, study = self._counts[site], self._session.study
        cases = counts.test_cases if task.final else counts.validation_cases
        parts: dict[ScoredPart, Statistics | None] = {
            "test": self._checked(reply.tally, cases, task.final),
            "shared_test": self._checked(reply.shared_tally, cases, task.final),
            "validation": self._checked(reply.validation, counts.validation_cases, final=True),
        }
        paired_errors: dict[str, dict[str, float]] = {}
        for baseline, metric, value in reply.paired_errors:
            require(baseline in study.evaluation.baselines and metric in study.target.metrics)
            paired_errors.setdefault(baseline, {})[metric] = float(f"{value:.2g}")
        statistics = {part: own for part, own in parts.items() if own is not None}
        return Scores(statistics, read_groups(site, reply.groups, study, self._scoring), paired_errors, reply.own_model)

    def _checked(self, coded: Coded, cases: int | None, final: bool) -> Statistics | None:
        if (statistics := decode_statistics(coded, self._scoring.layouts(final))) is not None:
            # A site that withholds a count releases no score of those cases.
            self._scoring.validate(statistics, cases or 0)
        return statistics
