"""Runs side by side. It reads totals and summaries, and no ledger, so it is as quick for long runs as for short."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from markupsafe import Markup
from sqlmodel import select

from fedward.errors import InputError
from fedward.evaluation.arms import require_one_task
from fedward.report.plots import Line, Plot, heights, linear, pen, rounds_axis, widths
from fedward.study import Study
from fedward.study.written import as_written, keys_in
from fedward_admin.accounts.access import Anyone
from fedward_admin.common.caller import Caller
from fedward_admin.common.concurrency import LIMIT_CONCURRENCY
from fedward_admin.common.errors import RequestError
from fedward_admin.common.rendering import page, render
from fedward_admin.runs import queries
from fedward_admin.runs.results import read_plan
from fedward_admin.runs.tables import POOLED, RunSite
from fedward_admin.runs.totals import History, Totals
from fedward_admin.schemas import Role, RunDetail
from fedward_admin.service import Service, TheService

router = APIRouter()
_LETTERS = "ABCDEFGH"


@dataclass(frozen=True)
class _Compared:
    letter: str
    run: RunDetail
    study: Study
    """As it ran."""
    history: History
    test_cases: object
    """All that decides which cases were scored, and against which truth."""

    @property
    def score(self) -> float | None:
        return (self.run.test or {}).get(self.run.metric)

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.run.result.intervals.get(self.run.metric) if self.run.result else None


@router.get("/compare", dependencies=LIMIT_CONCURRENCY)
def compare_page(
    request: Request, caller: Anyone, service: TheService, run: Annotated[list[str] | None, Query()] = None
) -> Response:
    if not 2 <= len(runs := set(run or ())) <= len(_LETTERS):
        raise RequestError(422, f"Tick from 2 to {len(_LETTERS)} runs to compare.")
    with service.database.reading() as session:
        stored = sorted((queries.find(session, caller, one) for one in runs), key=lambda one: one.number or 0)
    revisions = tuple((one.id, one.revision) for one in stored)
    return page(request, "compare", comparison=request.app.state.comparisons(revisions, caller.role, caller.site))


def render_comparison(service: Service, revisions: Sequence[tuple[str, int]], role: Role, site: str | None) -> Markup:
    """The application caches it by these arguments."""
    viewer = Caller("", role, site)
    runs = [_read(service, viewer, letter, run) for letter, (run, _) in zip(_LETTERS, revisions, strict=False)]
    try:
        require_one_task((one.run.name, one.study) for one in runs)
    except InputError as error:
        raise RequestError(422, str(error)) from None
    metric = runs[0].study.metrics[runs[0].run.metric]
    lines = [
        Line(f"{one.letter}: {one.run.name}", curve.points, pen(place))
        for place, one in enumerate(runs)
        if (curve := one.history.curves.get("validation"))
    ]
    axes = rounds_axis(max(widths(lines), default=1)), linear(f"{metric.name}, validation", heights(lines))
    values = {"runs": runs, "verdict": list(_verdict(runs)), "differences": _differences(runs), "role": role}
    return Markup(render("comparison_tables", chart=Plot("Learning", *axes, lines), **values))


def _read(service: Service, viewer: Caller, letter: str, run: str) -> _Compared:
    detail = service.runs.read(viewer, run)
    with service.database.reading() as session:
        rows = session.exec(select(RunSite).filter_by(run=run)).all()
    history = next((History.from_row(row) for row in rows if row.site == POOLED), History())
    plan = read_plan(service.settings.run_folder(run)) if history.totals.planned_rounds else None
    study = Study.model_validate(plan.study if plan else detail.study)
    # A site that noises its scores holds out other patients.
    totals = {row.site: Totals.model_validate(row.tally) for row in rows}
    sites = {site: bool(own.protection and own.protection.noised) for site, own in totals.items() if own.test}
    keys = study.model_dump(include={"dataset", "seed", "classes", "regions"})
    return _Compared(letter, detail, study, history, (keys, study.holdout.split, sites))


def _verdict(runs: list[_Compared]) -> Iterator[str]:
    """It ranks only scores that mean the same."""
    metric = runs[0].study.metrics[runs[0].run.metric]
    scored = sorted((one for one in runs if one.score is not None), key=lambda one: -(one.score or 0))
    if unscored := [one.letter for one in runs if one.score is None]:
        yield f"There is no test score for {', '.join(unscored)}."
    if len(scored) < 2:
        return
    best, second, *_ = scored
    if any(one.test_cases != best.test_cases for one in scored):
        yield "The runs had other test cases, and are not ranked: their data, seed, holdout or sites differ."
    elif any(one.study.strategy.personalised for one in scored):
        yield "In some of these runs each site has a model of its own. Compare them site by site, and not pooled."
    elif metric.text(best.score) == metric.text(second.score):
        letters = " and ".join(sorted((best.letter, second.letter)))
        yield f"{letters} share the highest test score ({metric.name}, {metric.text(best.score)})."
    else:
        figures = f"{metric.text(best.score)} against {metric.text(second.score)} for {second.letter}"
        yield f"{best.letter} has the highest test score ({metric.name}): {figures}."
        if best.interval and second.interval and best.interval[0] > second.interval[1]:
            yield "Their 95% intervals do not overlap."
        elif best.interval and second.interval:
            yield "Their 95% intervals overlap, so that may be chance. A paired test is more sensitive."


def _differences(runs: list[_Compared]) -> dict[str, list[object]]:
    """The keys in which the studies differ, without those that only follow from a preset, a codec or a task."""
    stated = {key for one in runs for key in keys_in(as_written(one.study), one.study)} - {"name", "description"}
    documents = [one.study.model_dump(mode="json") for one in runs]
    values = {key: [_value_at(document, key) for document in documents] for key in sorted(stated)}
    return {key: own for key, own in values.items() if any(value != own[0] for value in own)}


def _value_at(document: object, key: str) -> object:
    for part in key.split("."):
        document = document.get(part) if isinstance(document, dict) else None
    return document
