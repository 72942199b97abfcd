"""Runs side by side. It reads their summaries and no ledger, so it is as quick for long runs as for short."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from markupsafe import Markup

from fedward.errors import InputError
from fedward.evaluation.arms import Arm
from fedward.evaluation.comparison import Comparison
from fedward.report import comparison_tables
from fedward.report.comparison_page import learning_plot
from fedward.report.plots import pen
from fedward_admin.accounts.access import Anyone
from fedward_admin.common.caller import Caller
from fedward_admin.common.concurrency import LIMIT_CONCURRENCY
from fedward_admin.common.errors import RequestError
from fedward_admin.common.rendering import page, render
from fedward_admin.runs import queries
from fedward_admin.schemas import Role
from fedward_admin.service import Service, TheService

router = APIRouter()
_LETTERS = "ABCDEFGH"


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
    views = {
        letter: service.runs.view(Caller("", role, site), run)
        for letter, (run, _) in zip(_LETTERS, revisions, strict=False)
    }
    if scoring := [view.detail for view in views.values() if not view.detail.trains]:
        raise RequestError(422, f"Run {scoring[0].id} ({scoring[0].name}) trained no model, so it cannot be compared.")
    arms = [Arm((f"{letter} ({_short(view.detail.name)})",), [view.summary]) for letter, view in views.items()]
    try:
        comparison = Comparison(["Run"], arms)
    except InputError as error:
        raise RequestError(422, str(error)) from None
    chart = learning_plot(
        [(replace(one, target=None), one.arm.name, pen(place)) for place, one in enumerate(comparison.outcomes)]
    )
    runs = {letter: view.detail for letter, view in views.items()}
    return Markup(
        render("comparison_tables", comparison=comparison, tables=comparison_tables, chart=chart, runs=runs, role=role)
    )


def _short(name: str) -> str:
    """Similar studies tend to differ at the end of their names. The page opens with each in full."""
    return name if len(name) <= 25 else f"{name[:12]}…{name[-12:]}"
