"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warning", "fault"]
    detail: str
    remedy: str | None = None


def fine(check: str, detail: str) -> Finding:
    return Finding(check, "ok", detail)


def warning(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check, "warning", detail, remedy)


def fault(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check, "fault", detail, remedy)
