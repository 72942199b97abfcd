"""FLARE writes a line for every command and task to a file that never rotates, and fails them all if it cannot."""

import logging

from nvflare.fuel.sec.audit import AuditService


def write_audit_trail_through(handler: logging.FileHandler) -> None:
    """In place of FLARE's own file, whether or not that is open yet."""
    auditor = AuditService.initialize(handler.baseFilename)
    with auditor._lock:
        auditor.audit_file = _Lines(handler)


def audit_trail_file() -> str | None:
    """The file that FLARE has opened for it. The simulator has none."""
    return getattr(getattr(AuditService.get_auditor(), "audit_file", None), "name", None)


class _Lines:
    def __init__(self, handler: logging.Handler) -> None:
        self._handler, self.flush, self.close = handler, handler.flush, handler.close

    def write(self, line: str) -> None:
        self._handler.handle(logging.makeLogRecord({"msg": line.removesuffix("\n")}))
