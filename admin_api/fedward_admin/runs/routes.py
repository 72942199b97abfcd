"""Studies and runs."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse

from fedward.evaluation.summary import RunSummary
from fedward.settings import Name
from fedward.study import Study
from fedward_admin.accounts.access import Anyone, Lead, authenticate
from fedward_admin.audit import log as audit_log
from fedward_admin.common.concurrency import LIMIT_CONCURRENCY
from fedward_admin.common.paging import Limit, NumberCursor
from fedward_admin.runs import control, downloads, queries, submission
from fedward_admin.runs.study_text import read_study
from fedward_admin.schemas import API, OPEN, FileName, Line, Page, Run, RunDetail, Status, Validation
from fedward_admin.service import TheService

router = APIRouter(tags=["runs"])
_WATCH_SECONDS = 0.5
_POLLS_PER_KEEPALIVE = 30
_STUDY_BODY = {
    "requestBody": {
        "required": True,
        "description": "A study file. `fedward schema` prints its JSON Schema.",
        "content": {
            "application/yaml": {"schema": {"type": "string"}},
            "application/json": {"schema": {"type": "object"}},
        },
    }
}
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; sandbox"


async def _study(request: Request) -> Study:
    as_json = request.headers.get("content-type", "").startswith("application/json")
    return await run_in_threadpool(read_study, await request.body(), as_json)


SentStudy = Annotated[Study, Depends(_study)]


@router.post("/studies/validate", openapi_extra=_STUDY_BODY)
def validate_study(caller: Anyone, study: SentStudy) -> Validation:
    """Check a study, and state its privacy guarantee."""
    return submission.validation(study)


@router.post("/runs", status_code=201, openapi_extra=_STUDY_BODY)
def submit_study(
    caller: Lead,
    service: TheService,
    study: SentStudy,
    response: Response,
    site: Annotated[list[Name] | None, Query(description="Default: all that offer the dataset.")] = None,
    idempotency_key: Annotated[Line | None, Header(description="Repeated, it gives the first run, and 200.")] = None,
) -> RunDetail:
    run, new = submission.submit(service, caller, study, site or (), idempotency_key)
    response.status_code, response.headers["Location"] = 201 if new else 200, f"{API}/runs/{run}"
    return service.runs.read(caller, run)


@router.get("/runs", dependencies=LIMIT_CONCURRENCY)
def list_runs(
    caller: Anyone, service: TheService, status: Status | None = None, cursor: NumberCursor = None, limit: Limit = 100
) -> Page[Run]:
    """The newest first."""
    with service.database.reading() as session:
        return queries.newest(session, caller, cursor, limit, status)


@router.get("/runs/{run}", dependencies=LIMIT_CONCURRENCY)
def read_run(caller: Anyone, service: TheService, run: str) -> RunDetail:
    return service.runs.read(caller, run)


@router.get("/runs/{run}/summary", dependencies=LIMIT_CONCURRENCY)
def read_summary(caller: Anyone, service: TheService, run: str) -> RunSummary:
    """This serves fedward's own commands, and its fields may change with any release."""
    return service.runs.view(caller, run).summary


@router.get("/runs/{run}/events", response_class=StreamingResponse)
def follow_run(caller: Anyone, service: TheService, request: Request, run: str) -> StreamingResponse:
    """Server-sent events: the run as it is now, and again after each change, until it is over."""
    first = service.runs.read(caller, run)

    def read_again() -> RunDetail | None:
        # A stream must not outlive its token.
        return service.runs.read(current, run) if (current := authenticate(request)) else None

    async def events() -> AsyncIterator[str]:
        sent, quiet = None, 0
        latest: RunDetail | None = first
        while latest:
            quiet = quiet + 1 if latest == sent else 0
            if quiet % _POLLS_PER_KEEPALIVE == 0:
                yield ": unchanged\n\n" if quiet else f"data: {latest.model_dump_json()}\n\n"
            if (sent := latest).status not in OPEN:
                return
            await asyncio.sleep(_WATCH_SECONDS)
            latest = await run_in_threadpool(read_again)

    return StreamingResponse(events(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


@router.post("/runs/{run}/abort", status_code=202)
def abort_run(caller: Lead, service: TheService, run: str) -> RunDetail:
    """The run is `aborted` once its job has ended."""
    control.abort(service, caller, run)
    return service.runs.read(caller, run)


@router.post("/runs/{run}/resume", status_code=202)
def resume_run(caller: Lead, service: TheService, run: str) -> RunDetail:
    """Let a run that failed or was aborted go on from its last round."""
    control.resume(service, caller, run)
    return service.runs.read(caller, run)


@router.get("/runs/{run}/files/{name}", response_class=FileResponse)
def download_file(caller: Anyone, service: TheService, run: str, name: FileName) -> Response:
    with service.database.reading() as session:
        stored = queries.find(session, caller, run)
    downloads.require_available(service.settings, caller, stored, name)
    downloads.require_unchanged(service.database, service.settings, caller, stored, name)
    with service.database.writing() as session:
        audit_log.record(session, caller, "run.download", run, name)
    folder, headers = service.settings.run_folder(run), {"Content-Disposition": f'attachment; filename="{name}"'}
    match name:
        case "job.zip":
            return Response(downloads.zipped_job(folder), media_type="application/zip", headers=headers)
        case "ledger.jsonl":
            rows = downloads.read_prefix(folder / name, stored.ledger_offset)
            return StreamingResponse(rows, media_type="application/jsonl", headers=headers)
        case "report.html":
            return FileResponse(folder / name, headers={"Content-Security-Policy": _REPORT_POLICY})
    return FileResponse(folder / name, headers=headers)
