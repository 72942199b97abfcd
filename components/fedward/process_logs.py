"""Sets up the logs of a process that FLARE runs in: a server, a site, or one of their jobs."""

from pathlib import Path

from fedward.flare.audit_trail import audit_trail_file, write_audit_trail_through
from fedward.logs import RotatingFile, start_logging


def start_process_logs(home: Path, audit_trail: Path | None = None) -> None:
    """`audit_trail` is needed only before FLARE has started. The node's housekeeping keeps the reserve."""
    start_logging(home, reserve=False)
    if path := audit_trail or audit_trail_file():
        write_audit_trail_through(RotatingFile(Path(path).absolute(), fallback=False))
