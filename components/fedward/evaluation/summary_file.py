"""A run's summary in the layout of summary.json."""

from typing import Any

from fedward.evaluation.coefficients import coefficients_as_json
from fedward.evaluation.flow import flow_as_json
from fedward.evaluation.headline import headline_of
from fedward.evaluation.prediction_sets import REPORTED_COVERAGE
from fedward.evaluation.profile import pooled_columns, site_columns
from fedward.evaluation.results import PART_NAMES, PartScores, Subgroups, Value
from fedward.evaluation.summary import RunSummary
from fedward.evaluation.warnings import warnings_of
from fedward.metrics.traits import SiteProfile
from fedward.study import Study

SUMMARY_FORMAT = 1
_NEEDS = {"minutes", "megabytes", "gpu_megabytes"}
_OF_A_SITE = ("cases", "core_cases", "validation_cases", "test_cases", "contribution", "privacy_unit", "noised")
_OF_PATIENTS = ("patients", "validation_patients", "test_patients")


def as_json(summary: RunSummary) -> dict[str, Any]:
    ended, found, weights = summary.ended, summary.findings, summary.weights
    of_patients = _OF_PATIENTS if any(own.patients for own in summary.sites.values()) else ()
    sites = {
        site: {key: getattr(own, key) for key in (*_OF_A_SITE, *of_patients, "without_outcome", "epsilon", "test")}
        | {"weight": weights[site]}
        for site, own in summary.sites.items()
        if own.role
    }
    sets: dict[str, Any] = {name: _plain(one) for name, one in found.sets.items()}
    test, headline = summary.parts().get("test"), headline_of(summary)
    whole, subruns = sets.pop(PART_NAMES["test"], None), summary.subruns
    simulated = next(iter(summary.simulated.values()), None)
    where_they_apply: dict[str, Any] = {
        "headline": headline and {"population": headline.population, **_plain(headline.scores.pooled, "name", "sites")},
        "out_of_fold": found.out_of_fold and _out_of_fold(found.out_of_fold),
        "site_mean": test and test.site_mean,
        "simulated": simulated and simulated.model_dump(exclude={"kind", "site"}),
        "left_out": {site: own.left_out for site, own in summary.sites.items() if own.left_out},
        "flow": flow_as_json(summary),
        "baselines": {
            name: _plain(one, "means", *(() if one.matrix else ("matrix",))) for name, one in found.baselines.items()
        },
        "subrun_bytes": subruns and {way: sum(getattr(one, way) for one in subruns) for way in ("up", "down")},
        "prediction_sets": sets and {"aim": REPORTED_COVERAGE, "test": whole, "sites": sets},
        "plan": summary.planned and summary.planned.model_dump(include=_NEEDS, exclude_none=True),
        "pretrained": (sha256 := summary.pretrained_sha256) and {"sha256": sha256, "bytes": summary.pretrained_bytes},
        "probe": summary.probed and summary.probed.model_dump(exclude={"kind", "sites", "coefficients"}),
        "predictors": summary.predictors and summary.predictors.predictors,
        "coefficients": coefficients_as_json(summary),
        "started_from": [one.model_dump() for one in summary.started_from],
        "readiness": summary.readiness and summary.readiness.model_dump(exclude={"kind"}),
        "patients": summary.profile and _patients(summary.study, summary.profile.sites),
        "exploration": summary.explored and summary.explored.model_dump(mode="json", exclude={"kind", "sent"}),
        "models": [one.model_dump(exclude={"kind"}) | _scores(summary, n) for n, one in enumerate(summary.evaluated)],
        "paired": [_plain(one) for one in found.paired],
    }
    document = {
        "format": SUMMARY_FORMAT,
        "run": summary.run,
        "status": ended.status if ended else "running",
        "cause": ended and ended.cause,
        "rounds": summary.rounds,
        "selected_round": summary.selected_round,
        "stopped_early": bool(ended and ended.stopped_early),
        "seconds": round(summary.seconds, 1),
        **_scores(summary, 0),
        "sites": sites,
        "bytes": _plain(summary.bytes),
        "fairness": _fairness(summary),
        "troubles": summary.troubles,
        "warnings": [warning.text for warning in warnings_of(summary)],
    } | {key: value for key, value in where_they_apply.items() if value}
    if summary.components:
        document["largest_component"] = list(summary.components.gains)
    if found.folds:
        document["folds"] = [_plain(one) | {"name": name} for name, one in found.folds.items()]
        document["fold_mean"] = {key: mean._asdict() for key, mean in found.fold_mean.items()}
    if summary.study.evaluation.subgroups and summary.finished:
        others = {population: _subgroups(own) for population, own in found.subgroups.items()}
        main = next(iter(others), "test")
        document |= others.pop(main, _subgroups({})) | {"subgroup_population": main, "other_subgroups": others}
        document["cohort"] = {
            attribute or "all": {group or "all": sites for group, sites in groups.items()}
            for attribute, groups in found.model_dump(include={"cohort"})["cohort"].items()
        }
    return document


def _plain(value: Value, *without: str) -> dict[str, Any]:
    return value.model_dump(mode="json", exclude=set(without))


def _patients(study: Study, sites: dict[str, SiteProfile]) -> dict[str, Any]:
    by_site = {site: _plain(column, "sites") for site, column in site_columns(study, sites).items()}
    return {name: _plain(column) for name, column in pooled_columns(study, sites).items()} | {"sites": by_site}


def _scores(summary: RunSummary, model: int) -> dict[str, Any]:
    parts = summary.parts(model)
    scores: dict[str, Any] = {"test": None} | {part: own.pooled.test for part, own in parts.items()}
    if "test" in parts and parts["test"].regions:
        scores["regions"] = parts["test"].regions
    for part, own in parts.items():
        if own.details is not None:
            scores.setdefault("details", {})[part] = {"intervals": _plain(own.pooled)["intervals"]} | own.details
    return scores


def _out_of_fold(own: PartScores) -> dict[str, Any]:
    sites = {site: _plain(one, "name", "sites") for site, one in own.sites.items()}
    more = {"sites": sites, "site_mean": own.site_mean, "regions": own.regions, "details": own.details}
    return _plain(own.pooled, "name", "sites") | {key: value for key, value in more.items() if value}


def _fairness(summary: RunSummary) -> dict[str, Any] | None:
    if not summary.fairness:
        return None
    shown = summary.fairness.model_dump(exclude={"kind", "contributions"})
    if found := summary.correlation:
        shown |= {"correlation_interval": list(found.interval)} if found.interval else {"no_correlation": found.reason}
    return shown


def _subgroups(found: dict[str, Subgroups]) -> dict[str, Any]:
    groups = {by: {name: _plain(one, "name") for name, one in own.groups.items()} for by, own in found.items()}
    return {"subgroups": groups, "subgroup_gaps": {by: _plain(own.gap) for by, own in found.items() if own.gap}}
