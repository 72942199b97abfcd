"""What a run's folder says beyond its totals: its plan, its summary, and why it kept the model that it did."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedward.errors import InputError
from fedward.evaluation.subgroups import POPULATIONS, groups_by_population
from fedward.evaluation.subruns import Folds
from fedward.evaluation.verification import SUMMARY_FILE
from fedward.evaluation.warnings import GAP_WARNING
from fedward.ledger import LEDGER_FILE, Committed, Ledger, Planned
from fedward.study import Study
from fedward_admin.runs.totals import History
from fedward_admin.schemas import CohortScores, Result


def read_summary(folder: Path) -> dict[str, Any]:
    """Empty if it is missing or damaged. Verification says so, and the run's page must still open."""
    with suppress(OSError, ValueError):
        if isinstance(summary := json.loads((folder / SUMMARY_FILE).read_bytes()), dict):
            return summary
    return {}


def read_plan(folder: Path) -> Planned | None:
    """It comes before the first round, so this reads few rows however long the ledger is."""
    cursor = Ledger(folder / LEDGER_FILE)
    with suppress(InputError):
        while (rows := cursor.read_new(1)) and not isinstance(entry := rows[0].entry, Committed):
            if isinstance(entry, Planned):
                return entry
    return None


def result_of(summary: dict[str, Any], study: Study, pooled: History) -> Result:
    noised = any(site.get("noised") for site in summary.get("sites", {}).values())
    result = Result(
        selected_round=summary.get("selected_round"),
        stopped_early=summary.get("stopped_early", False),
        intervals=summary.get("details", {}).get("test", {}).get("intervals", {}),
        readiness=summary.get("readiness", {}).get("sites", {}),
        models=summary.get("models", []),
        paired=[test for test in summary.get("paired", []) if test["pooled"]],
        simulated="simulated" in summary,
        baselines=summary.get("baselines", {}),
        folds=[fold | {"name": Folds.title(fold["name"])} for fold in summary.get("folds", [])],
        fold_mean=summary.get("fold_mean", {}),
        subrun_bytes=sum(summary.get("subrun_bytes", {}).values()),
        subgroups={
            POPULATIONS[key]: [
                one | {"name": f"{by}: {name}"} for by, own in groups.items() for name, one in own.items()
            ]
            for key, groups in groups_by_population(summary).items()
            if groups
        },
    )
    result.paired = [test for test in result.paired if test.output is None] or result.paired
    if result.selected_round is not None:
        result.reasons = [*_why_it_stopped(result, study, pooled), _why_selected(result, study, pooled, noised)]
    return result


def hide_other_sites(result: Result, sees: Callable[[str], bool]) -> None:
    """In place. A fold or a group that only one site scored is that site's figure."""

    def visible(cohorts: list[CohortScores]) -> list[CohortScores]:
        kept = (one for one in cohorts if _is_visible(one.sites, sees))
        return [one.model_copy(update={"sites": list(filter(sees, one.sites))}) for one in kept]

    result.readiness = {site: counts for site, counts in result.readiness.items() if sees(site)}
    result.folds = visible(result.folds)
    result.subgroups = {cases: kept for cases, groups in result.subgroups.items() if (kept := visible(groups))}
    for baseline in result.baselines.values():
        baseline.sites = {site: own for site, own in baseline.sites.items() if sees(site)}


def warnings_for(summary: dict[str, Any], sees: Callable[[str], bool]) -> list[str]:
    """Without the gaps that would give away the score of a group that only another site has."""
    hidden = tuple(
        GAP_WARNING.format(attribute)
        for attributes in groups_by_population(summary).values()
        for attribute, groups in attributes.items()
        if not all(_is_visible(one["sites"], sees) for one in groups.values())
    )
    return [one for one in summary.get("warnings", []) if not one.startswith(hidden)]


def _is_visible(sites: list[str], sees: Callable[[str], bool]) -> bool:
    return len(sites) > 1 or any(map(sees, sites))


def _why_it_stopped(result: Result, study: Study, pooled: History) -> Iterator[str]:
    done, planned = pooled.totals.round, pooled.totals.planned_rounds or study.training.rounds
    if result.stopped_early:
        rounds = "a round" if study.training.patience == 1 else f"{study.training.patience} rounds in a row"
        yield (
            f"Training stopped early, after round {done} of {planned}: "
            f"{rounds} did not raise the validation score (training.patience)."
        )
    elif done < planned:
        yield f"Training ended after round {done} of {planned}: no site or browser had another update to send."


def _why_selected(result: Result, study: Study, pooled: History, noised: bool) -> str:
    """It follows `ModelSelection`."""
    metric, curve = study.metrics[study.target.main_metric], pooled.curves.get("validation")
    kept = f"The model of round {result.selected_round} was kept"
    if study.strategy.probe_only:
        return "The model is a linear head on frozen features, found from the sites' sums with no rounds of training."
    if study.model.from_probe and not result.selected_round:
        kept = "The probe's head, from before fine-tuning, was kept"
    if study.training.select == "last":
        return f"{kept}: it is the last, as training.select asks."
    if study.strategy.schedule == "buffer":
        return f"{kept}: it is the last, since with a buffer the sites validate no earlier model together."
    if noised:
        return f"{kept}: validation scores carry noise, so a later model wins unless it is clearly worse."
    if not (curve and curve.points[-1][0]):
        return f"{kept}: it is the last, since no site released a validation score."
    # A long run's curve holds means over several rounds.
    score = dict(curve.points).get(result.selected_round or 0) if curve.width == 1 else None
    figure = f", {metric.text(score)}" if score is not None else ""
    return f"{kept}: no round had a higher validation score ({metric.name}{figure}). Of equals, the latest wins."
