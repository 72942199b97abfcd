"""What left this site in each run, and when a lead checked a study."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from fedward.site.database import open_database
from fedward.site.sent_log import answered_checks
from fedward.site.sent_report import sent_report, sent_runs
from fedward_admin.common.rendering import page
from fedward_console.console import TheConsole

router = APIRouter()


@router.get("/sent")
def runs_page(request: Request, console: TheConsole) -> Response:
    with open_database(console.home) as database:
        runs, checks = sent_runs(database), answered_checks(database)
    return page(request, "sent_runs", runs=runs, checks=checks)


@router.get("/sent/{run}")
def run_page(request: Request, console: TheConsole, run: str, download: bool = False) -> Response:
    with open_database(console.home) as database:
        report = sent_report(database, run)
    if not download:
        return page(request, "sent_run", report=report)
    as_file = {"Content-Disposition": f'attachment; filename="what-left-{report.run}.html"'}
    return HTMLResponse(report.as_page(), headers=as_file)
