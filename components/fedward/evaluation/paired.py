"""The paired tests of two models, for each site and pooled."""

import math
from collections.abc import Iterator, Sequence

from fedward.evaluation.results import PART_NAMES, Interval, PairedTest
from fedward.evaluation.summary import RunSummary
from fedward.metrics.intervals import around, p_value
from fedward.metrics.paired import SCORE_METRICS, greatest_difference, pool_contrasts
from fedward.storage.ledger import Paired
from fedward.text.wording import Metric, probability


def paired_tests(summary: RunSummary) -> list[PairedTest]:
    """The pool of the test cases is kept apart from that of the evaluation-only sites."""
    if not ((rows := summary.rows_of(Paired)) and summary.agreed):
        return []
    study, outputs, tests = summary.study, summary.agreed.outputs, []
    for external, name in ((False, PART_NAMES["test"]), (True, PART_NAMES["external"])):
        sites = {site: own for site, own in rows[-1].sites.items() if study.evaluation.only_at(site) == external}
        groups = [(site, len(sites) == 1, own) for site, own in sites.items()]
        if len(sites) > 1:
            groups.append((name, True, pool_contrasts(one for own in sites.values() for one in own)))
        for cohort, pooled, contrasts in groups:
            for one in (one for one in contrasts if one.output in (None, *study.target.shown(len(outputs)))):
                freedom = math.inf if one.statistic in SCORE_METRICS else max(one.patients - 1, 1)
                most = greatest_difference(study.metrics[one.statistic])
                test = one._asdict() | {
                    "output": None if one.output is None else outputs[one.output],
                    "interval": around(one.difference, one.error, freedom).within(-most, most)[1:],
                    "p": p_value(one.difference, one.error, freedom),
                }
                tests.append(PairedTest(cohort=cohort, pooled=pooled, **test))
    return tests


def paired_verdict(summary: RunSummary) -> Iterator[str]:
    """Says which of two models is better in the main metric, by which runs are ranked."""
    if len(summary.evaluated) < 2 or not (summary.finished and summary.findings.concluded):
        return
    metric = summary.study.target.main
    own = [test for test in summary.findings.paired if test.pooled and test.statistic == summary.metric]
    if not (tests := [test for test in own if test.output is None] or own):
        yield f"There is no paired test to show ({metric.name}). That takes enough patients, and scores without noise."
    for test in tests:
        scores = _ranked_scores(summary, test)
        where = f"{test.cohort}, {test.output}" if test.output else test.cohort
        where = where[0].lower() + where[1:] if test.cohort in PART_NAMES.values() else where
        shown = probability(test.p)
        figures = (
            f"B − A is {metric.text(test.difference)} (95% CI {metric.span(test.interval)}; "
            f"p {shown if shown[0] in '<>' else f'= {shown}'})"
        )
        if test.p is None:
            yield f"The models cannot be tested ({metric.name}, {where}): every patient shows the same difference."
        elif (place := better_model(metric, test.difference, test.interval, scores)) is not None:
            better = f"Model {'AB'[place]} ({summary.evaluated[place].name})"
            yield f"{better} is better ({metric.name}, {where}): {figures}."
        elif scores and better_model(metric, test.difference, test.interval) is not None:
            yield (
                f"Neither model is shown to be better ({metric.name}, {where}). Within the sites, {figures}. "
                f"But over them all, A scores {metric.text(scores[0])} and B {metric.text(scores[1])}, "
                "which does not bear that out."
            )
        else:
            yield f"Neither model is shown to be better ({metric.name}, {where}): {figures}. They may still differ."
    if any(test.cohort in PART_NAMES.values() for test in tests):
        yield "B − A is a weighted mean over the sites that gave a test, and can differ from that of the pooled scores."


def better_model(metric: Metric, difference: float, interval: Interval, scores: Sequence[float] = ()) -> int | None:
    """Returns the place of the model that the interval favours, also when it is moved to the `scores`' difference.

    A site that has mostly one class rewards a model for always saying so, and so may the mean of the sites' tests.
    """
    shifts = (0.0, scores[1] - scores[0] - difference) if scores else (0.0,)
    ends = [metric.sign * (end + shift) for end in interval for shift in shifts]
    return 1 if min(ends) > 0 else 0 if max(ends) < 0 else None


def _ranked_scores(summary: RunSummary, test: PairedTest) -> list[float]:
    """Returns the two models' scores as a comparison ranks them, if the test pools several sites."""
    within_sites = any(map(summary.personalised, (0, 1))) and not summary.study.target.averages_cases
    parts = (own for n in (0, 1) for part, own in summary.parts(n).items() if PART_NAMES[part] == test.cohort)
    values = (own.site_mean.get(summary.metric) if within_sites else own.pooled.value(summary.metric) for own in parts)
    scores = [value for value in values if value is not None]
    return scores if len(scores) == 2 else []
