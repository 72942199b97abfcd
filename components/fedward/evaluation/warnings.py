"""What a reader should know before trusting a run's figures."""

from collections.abc import Iterator

from fedward.evaluation.cohorts import cohorts_of
from fedward.evaluation.ledger_view import LedgerView
from fedward.evaluation.scoring import site_mean
from fedward.evaluation.subgroups import POPULATIONS, subgroups_of
from fedward.ledger import Entered, Joined, Protected, UnusableGpu
from fedward.machine import UNUSABLE_GPU
from fedward.study import Study

GAP_WARNING = "The model does worse where {} is "


def warnings_of(record: LedgerView) -> list[str]:
    kinds = (_at_chance, _different_models, _subgroups, _protection, _unscored, _unusable_gpus)
    return [warning for kind in kinds for warning in kind(record)]


def _at_chance(record: LedgerView) -> Iterator[str]:
    study, models = record.study, len(record.entries(Entered)) or 1
    metric = study.metrics[record.metric]
    for model in range(models):
        for part, cohort in cohorts_of(record, model).items():
            interval, chance = cohort.intervals.get(record.metric), study.target.chance(cohort.statistics)
            if part != "shared_test" and interval and interval.low <= chance + 1e-9:
                name = f"Model {'AB'[model]}" if models > 1 else "The model"
                where = " at the evaluation-only sites" if part == "external" else ""
                yield (
                    f"{name} is at chance{where}: the 95% interval of its score ({metric.name}, "
                    f"{metric.text(interval.low)} to {metric.text(interval.high)}) reaches {metric.text(chance)}, "
                    f"which needs no learning. {_remedy(study, interval.high - interval.low > 0.3, cohort.noised)}"
                )


def _remedy(study: Study, wide: bool, noised: bool) -> str:
    if wide:
        more = "Raise privacy.epsilon or holdout.test" if noised else "Raise holdout.test"
        return f"The interval is too wide to tell. {more}, or add patients."
    if study.evaluation.runs:
        return "Check that these images are like those that it was trained on."
    if study.privacy.unit == "site":
        return "Noise for whole sites drowns the updates unless there are very many. Use privacy.unit: patient."
    if study.strategy.probe_only:
        shared = ", or use privacy.noise: shared" * (study.privacy.noise == "own")
        more = f"Raise privacy.epsilon{shared}." if study.privacy.differential else "Or fine-tune."
        return f"Try a greater image.size or another model.pretrained. {more}"
    if study.privacy.differential:
        return (
            "Noise has likely drowned the updates. Use the probe, or a small model with large"
            " batches and `optimizer: sgd` as in jobs/private, or raise privacy.epsilon."
        )
    return "Train for more rounds, try another training.lr, and check the labels with `fedward data check`."


def _different_models(record: LedgerView) -> Iterator[str]:
    if (test := record.test()) and len(test.sites) > 1 and record.pools_different_models:
        metric = record.study.metrics[record.metric]
        yield (
            "Each site scored a model of its own, so the pooled score also rewards knowing a site's mix of labels. "
            f"To compare with a shared model, use the mean of the sites' scores "
            f"({metric.name}, {metric.text(site_mean(test.sites)[record.metric])})."
        )


def _subgroups(record: LedgerView) -> Iterator[str]:
    populations, metric = subgroups_of(record), record.study.metrics[record.metric]
    clear = {
        one.attribute: (key, one.gap)
        for key, own in reversed(populations.items())
        for one in own
        if one.gap and one.gap.size.low > 0
    }
    for attribute, (key, gap) in clear.items():
        yield (
            f"{GAP_WARNING.format(attribute)}{gap.worst} than where it is {gap.best}: "
            f"{metric.name} is lower by {metric.interval(gap.size)}, on {POPULATIONS[key]}."
        )
    scored = {one.attribute for own in populations.values() for one in own}
    for attribute in (
        one.name for one in record.study.evaluation.attributes if record.finished and one.name not in scored
    ):
        yield f"No site gave scores by {attribute}: the groups are too small, or the sites' policies do not list it."


def _protection(record: LedgerView) -> Iterator[str]:
    rows, wanted = record.protection().values(), record.study.privacy.unit
    if sites := _named(row for row in rows if wanted == "patient" and row.unit == "sample"):
        yield f"The data at {sites} has no patient ids, so privacy there covers each image and not each patient."
    if sites := _named(row for row in rows if row.noised):
        yield (
            f"Counts and scores from {sites} carry noise, and their scores count each patient once. "
            "The intervals allow for that."
        )
    if sites := _named(row for row in rows if row.smallest_cell > 1 and not row.noised):
        yield (
            f"Scores from {sites} are approximate: a policy there leaves out rare classes, "
            "and merges cells of few patients with their neighbours."
        )


def _unscored(record: LedgerView) -> Iterator[str]:
    holdout, browsers = record.study.holdout, record.study.browsers.sites
    joined = {row.site: row for row in record.entries(Joined) if row.site not in browsers}
    probe_only = record.study.strategy.probe_only
    # Under differential privacy, validation has no say in the probe.
    validation = 0 if probe_only and record.study.privacy.differential else holdout.validation
    for part, share, loss in (
        ("validation", validation, f"had no say in {'the ridge' if probe_only else 'which round was kept'}"),
        ("test", holdout.test, "is not in the test score"),
    ):
        scored = {site for row in record.scored(part) for site in row.sites}
        for site in (site for site in joined if share and record.finished and site not in scored):
            few = getattr(joined[site], f"{part}_cases") == 0
            why = (
                "it has too few patients to hold some out"
                if few
                else "it has too few patients, withholds its scores, or dropped out"
            )
            yield f"Site {site} gave no {part} score, so it {loss}: {why}."


def _unusable_gpus(record: LedgerView) -> Iterator[str]:
    for row in record.entries(UnusableGpu):
        yield f"Site {row.site} trains on its CPU: {UNUSABLE_GPU}"


def _named(rows: Iterator[Protected]) -> str:
    return ", ".join(sorted(row.site for row in rows))
