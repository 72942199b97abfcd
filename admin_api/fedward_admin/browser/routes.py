"""The page for a clinic, and the requests that it makes."""

from typing import Annotated

from fastapi import APIRouter, Body, Request, Response
from fastapi.responses import FileResponse

from fedward.server.browsers.protocol import (
    AskHead,
    AskStatus,
    Cases,
    Checksum,
    Digest,
    Head,
    Offer,
    Receipt,
    Served,
    Status,
)
from fedward.study.cautions import pace_of
from fedward.wire.messages import Natural
from fedward_admin.accounts.access import Member
from fedward_admin.audit import log as audit_log
from fedward_admin.browser import runtime
from fedward_admin.browser.finished_run import FinalStatus
from fedward_admin.browser.keys import store_key
from fedward_admin.browser.relay import Relay
from fedward_admin.common.errors import RequestError
from fedward_admin.common.rendering import page
from fedward_admin.schemas import API
from fedward_admin.service import TheService

router = APIRouter(tags=["browsers"])
_ROUTES = f"{API}/runs/{{run}}/browser"
_RUNTIME = f"/runtime/{runtime.VERSION}"
_BYTES = "application/octet-stream"
_UNCHANGING = {"Cache-Control": "private, max-age=31536000, immutable"}


@router.get("/runs/{run}/clinic", include_in_schema=False)
def clinic_page(request: Request, caller: Member, service: TheService, run: str) -> Response:
    stored, folder = Relay(service, caller, run).run, service.settings.folder
    module = f"{_RUNTIME}/{runtime.MODULE}" if runtime.is_installed(folder) else ""
    pace = pace_of(stored.parsed_study())
    return page(request, "clinic", run=stored, routes=_ROUTES.format(run=run), runtime=module, pace=pace)


@router.get(f"{_RUNTIME}/{{name}}", include_in_schema=False)
def runtime_file(caller: Member, service: TheService, name: str) -> Response:
    if name not in runtime.FILES or not runtime.is_installed(service.settings.folder):
        raise RequestError(404, "The runtime is not installed, or has no such file.")
    kind = "application/wasm" if name.endswith(".wasm") else "text/javascript"
    return FileResponse(runtime.runtime_folder(service.settings.folder) / name, headers=_UNCHANGING, media_type=kind)


@router.get(f"{_ROUTES}/key", response_class=Response)
def download_store_key(caller: Member, service: TheService, run: str) -> Response:
    """The secret from which the page encrypts this user's store. It needs a session, and no token will do."""
    return Response(store_key(service.database, caller), media_type=_BYTES)


@router.get(f"{_ROUTES}/session", status_code=204)
def check_session(caller: Member, run: str) -> None:
    """The page asks this to learn that its user has signed out."""


@router.get(_ROUTES)
def read_browser_status(caller: Member, service: TheService, run: str) -> FinalStatus | Status:
    """The study's terms, the latest version, and this clinic's receipts."""
    relay = Relay(service, caller, run)
    return relay.ask(AskStatus(site=relay.site), Status)


@router.get(f"{_ROUTES}/head", response_class=Response)
def download_head(caller: Member, service: TheService, run: str) -> Response:
    relay = Relay(service, caller, run)
    head = relay.ask(AskHead(site=relay.site), Head)
    return Response(head.values, 200, {"Fedward-Version": str(head.version), "Fedward-Digest": head.digest}, _BYTES)


@router.get(f"{_ROUTES}/backbones/{{checksum}}", response_class=FileResponse)
def download_backbone(caller: Member, service: TheService, run: str, checksum: Checksum) -> Response:
    relay = Relay(service, caller, run)
    if (terms := relay.ask(AskStatus(site=relay.site), Status).terms).backbone != checksum:
        raise RequestError(404, "This run has another backbone. Load the page again.")
    path = relay.backbone(terms)
    relay.ask(Served(site=relay.site), Status)
    return FileResponse(path, headers=_UNCHANGING, media_type=_BYTES)


@router.post(f"{_ROUTES}/updates", status_code=201)
def send_update(
    caller: Member,
    service: TheService,
    run: str,
    version: Natural,
    digest: Digest,
    cases: Cases,
    values: Annotated[bytes, Body(media_type=_BYTES)],
) -> Receipt:
    """The change to the head of that version and digest, as little-endian float32."""
    relay = Relay(service, caller, run)
    receipt = relay.ask(Offer(site=relay.site, version=version, digest=digest, cases=cases, values=values), Receipt)
    with service.database.writing() as session:
        audit_log.record(session, caller, "run.update", run, f"number {receipt.number}, for {relay.site}")
    return receipt
