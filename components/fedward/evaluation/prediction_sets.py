"""A run's conformal prediction sets: their threshold, and how they cover at each site."""

from typing import Any

from fedward.evaluation.cohorts import COHORT_NAMES, cohorts_of, statistics_of
from fedward.evaluation.ledger_view import LedgerView
from fedward.metrics.conformal import SetScores, conformal_cut, score_sets
from fedward.metrics.statistics import total

REPORTED_COVERAGE = 0.9


def cut_of(record: LedgerView, coverage: float, site: str | None = None) -> float | None:
    """From all sites' validation cases or, for a personalised model, from its own site's."""
    by_site = statistics_of(record, "validation")
    usable = [own for name, own in by_site.items() if name == site or not record.personalised()]
    return conformal_cut(total(usable), coverage) if usable and "positive_scores" in usable[0] else None


def sets_by_site(record: LedgerView) -> dict[str, SetScores]:
    """With the test cases together last, where one threshold serves all. Noised histograms are too coarse."""
    cohorts, shared = cohorts_of(record), cut_of(record, REPORTED_COVERAGE)
    found, personalised = {}, record.personalised()
    sites = [site for part in ("test", "external") if part in cohorts for site in cohorts[part].sites]
    whole = [cohorts["test"]] if "test" in cohorts and len(cohorts["test"].sites) > 1 else []
    for cohort in (one for one in (*sites, *whole) if not one.noised):
        cut = cut_of(record, REPORTED_COVERAGE, cohort.name) if personalised else shared
        if cut is not None and (scores := score_sets(cohort.statistics, cut, cohort.score.count)):
            found[cohort.name] = scores
    return found


def sets_as_json(record: LedgerView) -> dict[str, Any]:
    rows = {
        name: {"coverage": one.coverage.value, "interval": list(one.coverage[1:]), "size": one.size}
        for name, one in sets_by_site(record).items()
    }
    whole = rows.pop(COHORT_NAMES["test"], None)
    return {"prediction_sets": {"aim": REPORTED_COVERAGE, "test": whole, "sites": rows}} if rows else {}
