"""A site's scores in a run, from its own test results. Nothing is noised or withheld, so they stay at the site."""

from pathlib import Path
from typing import NamedTuple

from fedward.evaluation.cohorts import Cohort
from fedward.evaluation.results import Gain, Scores
from fedward.evaluation.scoring import Scoring
from fedward.evaluation.subruns import gain_at_site, pool_of_folds
from fedward.metrics.clustering import design_of
from fedward.metrics.operating_points import Thresholds
from fedward.metrics.statistics import Statistics, total
from fedward.site.results import CaseResults, results_in, study_of_results
from fedward.storage.files import load_notes
from fedward.study import Study
from fedward.targets import Results, Target


class OwnScores(NamedTuple):
    study: Study
    test: Scores | None
    folds: Scores | None
    """Each case as scored by the model that had not seen it."""
    baselines: dict[str, tuple[Scores, dict[str, Gain]]]
    """Those that were tested on the same cases, each with the model's gain over it in each metric."""
    patients: int
    """Behind `test`."""


def own_scores(folder: Path) -> OwnScores:
    study, spec = study_of_results(folder)
    target, scoring = study.target, Scoring(study.target, tuple(spec.outputs))
    stored = {file.parent: own for file in results_in(folder) if (own := CaseResults.load(file.parent))}
    cohorts = {}
    for file in results_in(folder):
        cuts = tuple(load_notes(file).get("thresholds", ()))
        by_site = {"": _statistics(target, stored[file.parent].results)}
        cohorts[file.parent] = Cohort("", scoring, by_site, Thresholds(cuts, stored=bool(cuts)))
    cohorts = {place: one for place, one in cohorts.items() if target.count(one.statistics)}
    ours, baselines = cohorts.pop(folder, None), dict[str, tuple[Scores, dict[str, Gain]]]()
    for name in study.evaluation.baselines:
        theirs = cohorts.pop(folder / name, None)
        if ours and theirs and stored[folder].ids.tolist() == stored[folder / name].ids.tolist():
            errors = target.paired_errors(stored[folder].results, stored[folder / name].results)
            gains = {key: gain_at_site(key, ours, theirs, errors.get(key)) for key in ours.scores.intervals}
            baselines[name] = theirs.scores, {key: gain for key, gain in gains.items() if gain}
    folds = None
    if cohorts:
        by_site = {"": total(one.statistics for one in cohorts.values())}
        folds = pool_of_folds(scoring, by_site, study.holdout.folds == "sites").sites[0].scores
    patients = len(set(stored[folder].results.patients.tolist())) if ours else 0
    return OwnScores(study, ours.scores if ours else None, folds, baselines, patients)


def _statistics(target: Target, results: Results) -> Statistics:
    """As the gate would release them if one patient were enough."""
    target.suppress(statistics := target.statistics(results, True), results, 1)
    statistics.design = design_of(target.terms(results), results.patients, 1)
    return statistics
