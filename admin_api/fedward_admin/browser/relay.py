"""Carries a browser's requests to its run's controller, over the service's admin session with FLARE."""

import hashlib
import threading
from pathlib import Path
from typing import Any, TypeVar

from fedward.server.browsers.protocol import (
    BROWSER_COMMAND,
    FINISHED,
    HANDOVER_FILE,
    RESPONSES,
    UNAVAILABLE,
    AskBackbone,
    Piece,
    Reason,
    Refusal,
    Request,
    Response,
    Terms,
)
from fedward.storage.files import write_atomically
from fedward.storage.ledger import MODEL_FILE
from fedward_admin.browser.finished_run import FinishedRun
from fedward_admin.common.caller import Caller
from fedward_admin.common.errors import RequestError
from fedward_admin.runs import downloads, queries
from fedward_admin.service import Service

_STATUS: dict[Reason, int] = {
    "uninvited": 404,
    "unavailable": 503,
    "finished": 410,
    "malformed": 422,
    "oversized": 413,
    "repeated": 409,
    "stale": 409,
    "exhausted": 409,
}
_STOPPED = Refusal(reason="unavailable", message="The study has stopped. Its lead can resume it.")
_DOWNLOAD_LOCK = threading.Lock()
Answer = TypeVar("Answer")


class BrowserRequestError(RequestError):
    """It adds the `reason` by which the page decides whether to send an update again."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(_STATUS[refusal.reason], refusal.message)
        self.reason = refusal.reason

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"reason": self.reason}


class Relay:
    """For one member and one run that invites their clinic."""

    def __init__(self, service: Service, caller: Caller, run: str) -> None:
        with service.database.reading() as session:
            self.run = queries.find(session, caller, run)
        if not caller.site or caller.site not in self.run.study["browsers"]["sites"]:
            message = f"This study does not take browsers from {caller.site}."
            raise BrowserRequestError(Refusal(reason="uninvited", message=message))
        self.service, self.caller, self.site = service, caller, caller.site

    def ask(self, request: Request, expected: type[Answer]) -> Answer:
        folder = self.service.settings.run_folder(self.run.id)
        if self.run.status == "finished":
            service, files = self.service, (MODEL_FILE, HANDOVER_FILE)
            downloads.require_unchanged(service.database, service.settings, self.caller, self.run, *files)
        finished = FinishedRun.read(folder) if self.run.status == "finished" else None
        response = finished.answer(request) if finished else self._ask_job(request)
        if isinstance(response, Refusal):
            raise BrowserRequestError(response)
        assert isinstance(response, expected)
        return response

    def _ask_job(self, request: Request) -> Response:
        if self.run.status != "running":
            return {"finished": FINISHED, "waiting": UNAVAILABLE}.get(self.run.status, _STOPPED)
        answer = self.service.monitor.command(
            self.run.jobs[-1], BROWSER_COMMAND, {"request": request.model_dump_json()}
        )
        return RESPONSES.validate_json(answer["response"]) if answer and "response" in answer else UNAVAILABLE

    def backbone(self, terms: Terms) -> Path:
        """The path of the service's copy. Runs with the same backbone share one file."""
        path = self.service.settings.folder / "backbones" / f"{terms.backbone}.onnx"
        with _DOWNLOAD_LOCK:
            if not path.exists():
                content = bytearray()
                while piece := self.ask(AskBackbone(site=self.site, start=len(content)), Piece).content:
                    content += piece
                if hashlib.sha256(content).hexdigest() != terms.backbone:
                    raise BrowserRequestError(UNAVAILABLE)
                write_atomically(path, bytes(content))
        return path
