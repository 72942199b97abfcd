"""Whether a run's folder still holds the ledger that the run wrote."""

from pathlib import Path

from fedward.errors import InputError
from fedward.ledger import LEDGER_FILE, Ended, Ledger


def verify_ledger(path: Path) -> tuple[int, str, list[str]]:
    """The rows of a run's ledger that hold, their last hash, and any fault. A cut-off end shows by the run's report."""
    ledger = Ledger(path / LEDGER_FILE if path.is_dir() else path)
    if not ledger.path.is_file():
        raise InputError(f"There is no ledger at {ledger.path}.")
    try:
        rows = ledger.read_new()
    except InputError as error:
        return ledger.length, ledger.head, [str(error)]
    report, problems = ledger.path.with_name("report.html"), []
    if not any(isinstance(row.entry, Ended) for row in rows[-2:]):
        problems.append(f"{ledger.path} stops after row {ledger.length}: the run is not over, or rows were removed.")
    elif report.exists() and ledger.head.encode() not in report.read_bytes():
        problems.append(f"{ledger.path} does not end in the hash that {report.name} states.")
    return ledger.length, ledger.head, problems
