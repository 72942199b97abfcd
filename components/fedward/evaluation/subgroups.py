"""What a run's subgroups show: who is in the cohort, each group's scores, and the greatest gap between groups."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from fedward.evaluation.cohorts import Cohort, cohort_of
from fedward.evaluation.ledger_view import LedgerView
from fedward.evaluation.subruns import scores_as_json
from fedward.ledger import Grouped, GroupTally
from fedward.metrics.intervals import Estimate, Z, difference
from fedward.study.attributes import LEAST_PATIENTS, MISSING, OTHER, Attribute

POPULATIONS = {
    "folds": "all cases, each scored by the model of its fold",
    "test": "the test cases",
    "external": "the evaluation-only sites' cases",
}
"""The first that a run has is its main one."""
_ABOVE_NOISE = 3
"""In deviations. Noise alone gives an empty group a count."""


class Gap(NamedTuple):
    best: str
    worst: str
    size: Estimate
    """Its interval is widened for the number of pairs from which it was picked, by Bonferroni's rule."""


@dataclass(frozen=True)
class Subgroups:
    """Of one attribute, in one population."""

    attribute: str
    groups: Mapping[str, Cohort]
    metric: str

    @cached_property
    def gap(self) -> Gap | None:
        names = [name for name, cohort in self.groups.items() if self.metric in cohort.intervals]
        if not (gaps := [gap for pair in combinations(names, 2) if (gap := self._gap_between(pair))]):
            return None
        best, worst, (value, low, high) = max(gaps, key=lambda gap: gap.size.value)
        wider = statistics.NormalDist().inv_cdf(1 - 0.025 / len(gaps)) / Z
        return Gap(best, worst, Estimate(value, value - wider * (value - low), value + wider * (high - value)))

    def _gap_between(self, pair: tuple[str, str]) -> Gap | None:
        """On the outputs that both have. A group with no ill patient would otherwise win by its specificity alone."""
        first, second = (self.groups[name] for name in pair)
        shared = first.scored_outputs & second.scored_outputs
        if shared.sum() < first.scoring.target.least_outputs:
            return None
        scores = {name: own for name in pair if (own := self.groups[name].only(shared).intervals.get(self.metric))}
        if len(scores) < 2:
            return None
        worst, best = sorted(scores, key=scores.__getitem__)
        return Gap(best, worst, difference(scores[best], scores[worst]))


CohortTable = dict[str, dict[str, dict[str, GroupTally]]]
"""By attribute, group and site. The attribute and the group "" are a site's totals."""


def cohort_table(record: LedgerView) -> CohortTable:
    rows = [row for row in _rows(record) if row.population == "cohort"]
    attributes = (Attribute(""), *record.study.evaluation.attributes)
    return {one.name: groups for one in attributes if (groups := _by_group(rows, one))}


def subgroups_of(record: LedgerView) -> dict[str, list[Subgroups]]:
    """By population. Each group pools the sites that released it."""
    evaluation, populations = record.study.evaluation, defaultdict[str, list[GroupTally]](list)
    for row in (row for row in _rows(record) if row.population != "cohort"):
        populations["external" if evaluation.only_at(row.site) else row.population].append(row)
    found = {
        key: [
            Subgroups(one.name, _cohorts(record, populations[key], one), record.metric) for one in evaluation.attributes
        ]
        for key in POPULATIONS
    }
    return {key: kept for key, own in found.items() if (kept := [one for one in own if one.groups])}


def subgroups_as_json(record: LedgerView) -> dict[str, Any]:
    if not (record.study.evaluation.subgroups and record.finished):
        return {}
    found = {key: _as_json(own) for key, own in subgroups_of(record).items()}
    main = next(iter(found), "test")
    summary = found.pop(main, _as_json([])) | {"subgroup_population": main, "other_subgroups": found}
    summary["cohort"] = {
        attribute or "all": {
            group or "all": {site: {"cases": row.cases, "patients": row.patients} for site, row in sites.items()}
            for group, sites in groups.items()
        }
        for attribute, groups in cohort_table(record).items()
    }
    return summary


def groups_by_population(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The `subgroups` of each, from a run's summary."""
    every = {summary.get("subgroup_population", "test"): summary} | summary.get("other_subgroups", {})
    return {key: own.get("subgroups", {}) for key, own in every.items()}


def _as_json(found: Sequence[Subgroups]) -> dict[str, Any]:
    groups = {
        one.attribute: {name: scores_as_json(own) | {"sites": list(own.by_site)} for name, own in one.groups.items()}
        for one in found
    }
    gaps = {
        one.attribute: {"metric": one.metric, **gap._asdict(), "size": gap.size.value, "interval": list(gap.size[1:])}
        for one in found
        if (gap := one.gap)
    }
    return {"subgroups": groups, "subgroup_gaps": gaps}


def _rows(record: LedgerView) -> list[GroupTally]:
    return [row for grouped in record.entries(Grouped) for row in grouped.groups]


def _by_group(rows: Sequence[GroupTally], attribute: Attribute) -> dict[str, dict[str, GroupTally]]:
    """In the study's order. Sites may spell a value in different letter cases."""
    spellings = {name.casefold(): name for name in attribute.groups}
    groups: defaultdict[str, dict[str, GroupTally]] = defaultdict(dict)
    for row in (row for row in rows if row.attribute == attribute.name):
        groups[spellings.setdefault(row.group.casefold(), row.group)][row.site] = row
    order = [*(name for name in (*attribute.groups, *sorted(groups)) if name not in (OTHER, MISSING)), OTHER, MISSING]
    return {name: groups[name] for name in order if name in groups}


def _cohorts(record: LedgerView, rows: Sequence[GroupTally], attribute: Attribute) -> dict[str, Cohort]:
    cohorts = {
        name: cohort_of(record, name, {site: row.tally for site, row in sites.items() if row.tally})
        for name, sites in _by_group(rows, attribute).items()
    }
    return {name: cohort for name, cohort in cohorts.items() if cohort and _is_more_than_noise(cohort)}


def _is_more_than_noise(cohort: Cohort) -> bool:
    counts = [cohort.scoring.target.count(draw) for draw in cohort.statistics.draws]
    return not counts or cohort.score.count >= max(LEAST_PATIENTS, _ABOVE_NOISE * statistics.stdev(counts))
