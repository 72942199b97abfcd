"""Sites that score and do not train: the evaluation-only sites of a run, or all sites of an evaluation."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from fedward.errors import InputError, PayloadError
from fedward.evaluation.arms import traits_of
from fedward.evaluation.cohorts import stored_thresholds, thresholds_of
from fedward.evaluation.scoring import Scoring, for_ledger
from fedward.evaluation.summary import RunSummary
from fedward.metrics.operating_points import Thresholds
from fedward.metrics.statistics import Statistics
from fedward.metrics.values import Contrast
from fedward.server.counting import SiteCounts, count_cases
from fedward.server.enrolment import agreed_on, describe
from fedward.server.finished_models import StoredModel, common_spec, find_finished
from fedward.server.profiling import profile_sites
from fedward.server.replies import UNSTATED, Scores, read_scores
from fedward.server.session import Session, read_answer
from fedward.storage.ledger import (
    Ended,
    Entry,
    ExternalSite,
    Grouped,
    Paired,
    Scored,
    ScoredPart,
    Tallied,
    ThresholdsChosen,
    Trouble,
)
from fedward.study.model_spec import ModelSpec
from fedward.wire.causes import Fault
from fedward.wire.messages import Answered, Described, FinishedModel, ScoreFinishedModels


def require_named_sites(session: Session) -> None:
    named = session.study.evaluation.sites
    absent = [site for site in ([] if named == "all" else named) if site not in session.sites]
    session.leave_out([Trouble.of(site, 0, Fault.SILENT) for site in absent])


def note_evaluators(session: Session, counts: Mapping[str, SiteCounts]) -> None:
    for site, own in counts.items():
        session.note_once(ExternalSite(site=site, cases=own.shown.test_cases))


def score_finished(
    session: Session,
    counts: Mapping[str, SiteCounts],
    spec: ModelSpec,
    models_for: Callable[[str], tuple[FinishedModel, ...]],
    rounds: Sequence[int],
    thresholds: Sequence[Thresholds],
    now: int,
) -> list[Entry]:
    """Asks the sites of `counts`. `rounds` and `thresholds` are each model's, and `now` is this run's last round."""

    def read(site: str, task: ScoreFinishedModels, reply: Answered) -> tuple[Scores, list[Contrast]]:
        cases = counts[site].shown.test_cases
        distinct = len({(one.output, one.statistic) for one in reply.contrasts}) == len(reply.contrasts)
        if not (distinct and all(len(rounds) == 2 and _possible(one, scoring, cases) for one in reply.contrasts)):
            raise PayloadError("its paired tests are impossible")
        labels = dict.fromkeys(map(str, range(len(rounds))), cases)
        return read_scores(site, reply, study, scoring, True, labels), list(reply.contrasts)

    study, scoring = session.study, Scoring(session.study.target, spec.outputs)
    answers = session.gather(counts, lambda site: ScoreFinishedModels(session.run, spec, models_for(site)), now)
    outcomes = dict(sorted((answer.site, read_answer(answer, read, now)) for answer in answers))
    session.leave_out([own for own in outcomes.values() if isinstance(own, Trouble)])
    replies = {site: own for site, own in outcomes.items() if not isinstance(own, Trouble)}
    scored: defaultdict[tuple[int, ScoredPart], dict[str, Statistics]] = defaultdict(dict)
    for site, (scores, _) in replies.items():
        for model, statistics in scores.statistics.items():
            scored[int(model), "external" if study.evaluation.only_at(site) else "test"][site] = statistics
    rows = [
        row
        for (model, part), own in sorted(scored.items())
        for row in final_rows(scoring, own, part, rounds[model], thresholds[model], model)
    ]
    if groups := [group for scores, _ in replies.values() for group in scores.groups]:
        rows.append(Grouped(groups=groups))
    if contrasts := {site: own for site, (_, own) in replies.items() if own}:
        rows.append(Paired(sites=contrasts))
    return rows


def final_rows(
    scoring: Scoring,
    scored: Mapping[str, Statistics],
    part: ScoredPart,
    round_number: int,
    thresholds: Thresholds,
    model: int = 0,
) -> list[Entry]:
    if not scored:
        return []
    tallied = Tallied(
        part=part, model=model, sites={site: for_ledger(statistics) for site, statistics in scored.items()}
    )
    if part == "validation":
        return [tallied]
    sites = {site: scoring.at_thresholds(scoring.score(own), {site: own}, thresholds) for site, own in scored.items()}
    pooled = scoring.at_thresholds(scoring.pool(scored), scored, thresholds)
    return [Scored(round=round_number, part=part, pooled=pooled, sites=sites, model=model), tallied]


def _refuse_dealt_again(session: Session, earlier: RunSummary, described: Mapping[str, Described]) -> None:
    """A site that a POC has gained holds patients who were the other sites' in that run, and has no record of it."""
    if not (then := next(iter(earlier.simulated.values()), None)) or earlier.study.dataset != session.study.dataset:
        return
    for site, reply in described.items():
        if reply.simulated and reply.simulated.sites > then.sites and site not in earlier.sites:
            raise InputError(
                f"{site} was dealt its patients after run {earlier.run}, in which they were other sites'. "
                "Invite only the sites of that run, with --site."
            )


def evaluate_finished(session: Session) -> None:
    """Is the whole of a run that trains nothing."""
    session.require_sites()
    models = find_finished(session.study, session.folder)
    spec = common_spec(session.study, models, session.sites)
    session.note_once(agreed_on(spec, parameters=0))
    for model, traits in zip(models, traits_of([model.record.totals for model in models]), strict=True):
        session.note_once(model.evaluated.model_copy(update={"traits": traits}))
    _refuse_dealt_again(session, models[0].record.totals, describe(session))
    profile_sites(session, spec)
    note_evaluators(session, counts := count_cases(session, spec))
    session.record()
    # A threshold that was chosen for images does not carry over to patients.
    tuned = {place: model.record for place, model in enumerate(models) if model.spec.per_patient == spec.per_patient}
    # A model that was stored without thresholds calls each finding from a probability of one half.
    halves = ThresholdsChosen(shared=(None,) * len(spec.outputs)) if session.study.target.stores_thresholds else None
    chosen = [model.record.last(ThresholdsChosen) or halves for model in models]
    thresholds = [
        thresholds_of(tuned[place].totals) if place in tuned and not row else stored_thresholds(row)
        for place, row in enumerate(chosen)
    ]

    def models_for(site: str) -> tuple[FinishedModel, ...]:
        return tuple(_as_sent(model, own, site) for model, own in zip(models, thresholds, strict=True))

    rounds = [model.evaluated.round for model in models]
    rows = score_finished(session, counts, spec, models_for, rounds, thresholds, 0)
    rows += [row.model_copy(update={"model": place}) for place, row in enumerate(chosen) if row]
    for place, record in tuned.items():
        rows += [row.model_copy(update={"model": place}) for row in record.entries(Tallied) if row.part == "validation"]
    session.record(*rows, Ended(status="finished"))


def _as_sent(model: StoredModel, thresholds: Thresholds, site: str) -> FinishedModel:
    evaluated, spec, cuts = model.evaluated, model.spec, thresholds.at(site)
    return FinishedModel(
        evaluated.run, model.design, spec.channels, model.tensors, evaluated.personalised, cuts, spec.predictors
    )


def _possible(contrast: Contrast, scoring: Scoring, cases: int | None) -> bool:
    cases, metric = UNSTATED if cases is None else cases, scoring.target.metrics.get(contrast.statistic)
    return (
        (contrast.output is None or 0 <= contrast.output < len(scoring.outputs))
        and metric is not None
        and 0 < contrast.patients <= cases
        and 0 <= contrast.others <= cases
        and contrast.error >= 0
        and (abs(contrast.difference) <= 2 or not (metric.proportion or metric.relative))
    )
