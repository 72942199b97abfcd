"""A run's page."""

from functools import lru_cache

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from markupsafe import Markup
from sqlmodel import select

from fedward.privacy.statement import privacy_statement
from fedward.study import Study
from fedward.study.loading import study_text
from fedward_admin import runs
from fedward_admin.access import Anyone, Lead, TheService
from fedward_admin.caller import Caller
from fedward_admin.dashboard.charts import charts_of
from fedward_admin.dashboard.rendering import page, render
from fedward_admin.schemas import Role
from fedward_admin.service import Service
from fedward_admin.tables import LEDGERS, POOLED, Standing
from fedward_admin.tally import Book
from fedward_admin.turns import IN_TURN

router = APIRouter()


@router.get("/runs/{run}", dependencies=IN_TURN)
def run_page(request: Request, caller: Anyone, service: TheService, run: str) -> Response:
    with service.database.reading() as session:
        stored = runs.find(session, caller, run)
    return page(
        request,
        "run",
        200,
        run=runs.outline(stored, caller),
        steers=runs.may_steer(caller, stored.submitted_by),
        joins=caller.site in stored.study["browsers"]["sites"],
        **_slow_parts(service, run, stored.revision, caller.role, caller.site),
    )


@router.post("/runs/{run}/abort")
def abort_from_page(caller: Lead, service: TheService, run: str) -> Response:
    runs.abort(service, caller, run)
    return RedirectResponse(f"/runs/{run}", 303)


@router.post("/runs/{run}/resume")
def resume_from_page(caller: Lead, service: TheService, run: str) -> Response:
    runs.resume(service, caller, run)
    return RedirectResponse(f"/runs/{run}", 303)


@lru_cache(maxsize=64)
def _slow_parts(service: Service, run: str, revision: int, role: Role, site: str | None) -> dict[str, Markup]:
    """Drawn once for each change of the run, however many watch it."""
    detail = runs.read(service, viewer := Caller("", role, site), run)
    with service.database.reading() as session:
        books = {
            standing.site: Book.model_validate(standing, from_attributes=True)
            for standing in session.exec(select(Standing).where(Standing.run == run))
            if standing.site == POOLED or viewer.sees(standing.site)
        }
    study, pooled = Study.model_validate(detail.study), books.pop(POOLED, Book())
    charts = charts_of(study, detail.metric, pooled, {name: books[name] for name in detail.sites})
    figures = render("run_figures", run=detail, study=study, charts=charts, pace=pooled.tally.pace, ledgers=LEDGERS)
    terms = render("run_terms", run=detail, text=study_text(study), statement=privacy_statement(study))
    return {"figures": Markup(figures), "terms": Markup(terms)}
