"""The list of runs, and a run's page."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from markupsafe import Markup

from fedward.report.tables import RunTables
from fedward.study.cautions import pace_of
from fedward.study.written import study_text
from fedward.supervisor.approvals import approval_notice
from fedward.supervisor.state import QUEUED
from fedward_admin.accounts.access import Anyone, Lead
from fedward_admin.common.caller import Caller
from fedward_admin.common.concurrency import LIMIT_CONCURRENCY
from fedward_admin.common.paging import PAGE_ROWS, NumberCursor
from fedward_admin.common.rendering import page, render
from fedward_admin.runs import control, queries
from fedward_admin.runs.standing import standings
from fedward_admin.runs.tables import LEDGERS
from fedward_admin.schemas import OPEN, Role
from fedward_admin.service import Service, TheService

router = APIRouter()


@router.get("/", dependencies=LIMIT_CONCURRENCY)
def runs_page(request: Request, caller: Anyone, service: TheService, cursor: NumberCursor = None) -> Response:
    with service.database.reading() as session:
        revision = queries.revision_of_all(session)
    return page(request, "runs", table=request.app.state.run_lists(revision, cursor, caller.role, caller.site))


@router.get("/runs/{run}", dependencies=LIMIT_CONCURRENCY)
def run_page(request: Request, caller: Anyone, service: TheService, run: str) -> Response:
    with service.database.reading() as session:
        stored = queries.find(session, caller, run)
    summary, detail = service.runs.view(caller, run)
    invited = [] if stored.study["browsers"].get("alone") else filter(caller.sees, stored.invited)
    return page(
        request,
        "run",
        200,
        run=detail,
        standings=list(standings(detail, summary, invited, service.monitor.connected)),
        may_control=control.may_control(caller, stored.submitted_by),
        notice=approval_notice,
        queued=QUEUED,
        explores=stored.study["readiness"] == "only",
        pace=pace_of(stored.parsed_study()) if stored.study["browsers"].get("alone") else "",
        may_join=caller.site in stored.study["browsers"]["sites"],
        **request.app.state.run_sections(run, stored.revision, caller.role, caller.site),
    )


@router.get("/runs/{run}/abort")
def abort_page(request: Request, caller: Lead, service: TheService, run: str) -> Response:
    with service.database.reading() as session:
        shown = queries.outline(control.controllable(session, caller, run), caller)
    return page(request, "abort", run=shown) if shown.status in OPEN else RedirectResponse(f"/runs/{run}", 303)


@router.post("/runs/{run}/abort")
def abort_from_page(caller: Lead, service: TheService, run: str) -> Response:
    control.abort(service, caller, run)
    return RedirectResponse(f"/runs/{run}", 303)


@router.post("/runs/{run}/resume")
def resume_from_page(caller: Lead, service: TheService, run: str) -> Response:
    control.resume(service, caller, run)
    return RedirectResponse(f"/runs/{run}", 303)


def render_list(service: Service, revision: int, cursor: int | None, role: Role, site: str | None) -> Markup:
    """The application caches it by these arguments."""
    with service.database.reading() as session:
        runs = queries.newest(session, Caller("", role, site), cursor, PAGE_ROWS)
    return Markup(render("runs_table", runs=runs, site=site))


def render_sections(service: Service, run: str, revision: int, role: Role, site: str | None) -> dict[str, Markup]:
    """Renders the slow parts of a run's page. The application caches them by these arguments, `revision` among them."""
    summary, detail = service.runs.view(Caller("", role, site), run)
    shown = {"run": detail, "summary": summary, "study": summary.study}
    figures = render("run_figures", **shown, tables=RunTables(summary, "headline"), ledgers=LEDGERS)
    terms = render("run_terms", **shown, text=study_text(summary.submitted))
    return {"figures": Markup(figures), "terms": Markup(terms)}
