"""The hours of the week in which a site trains, such as `Mon-Fri 19:00-07:00`."""

import re
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY, _WEEK = 24 * 60, 7 * 24 * 60
_TO, _TIME = r"\s*(?:[-–—]|\sto\s)\s*", r"(\d{1,2})(?:[:.]([0-5]\d))?"
_PERIOD = re.compile(rf"(?:([a-z]+)(?:{_TO}([a-z]+))?)?\s*(?:{_TIME}{_TO}{_TIME})?")


def is_within(hours: list[str], now: datetime) -> bool:
    """`now` is by the machine's own clock and time zone."""
    minute = now.weekday() * _DAY + now.hour * 60 + now.minute
    return any((minute - start) % _WEEK < length for period in hours for start, length in _spans(period))


def _spans(period: str) -> list[tuple[int, int]]:
    """Each one's first minute of the week, and its length. A night belongs to the day on which it begins."""
    wrong = ValueError(f"got {period!r:.80}; write 19:00-07:00, Sat-Sun, or Mon-Fri 19:00-07:00")
    if not (period.strip() and (match := _PERIOD.fullmatch(period.strip().lower()))):
        raise wrong
    first, last, *clock = match.groups()
    named = [[n for n, day in enumerate(_DAYS) if day.startswith(name)] for name in (first, last or first) if name]
    start, end = (60 * int(clock[n] or 0) + int(clock[n + 1] or 0) for n in (0, 2)) if clock[0] else (0, _DAY)
    if any(len(days) != 1 for days in named) or start >= _DAY or end > _DAY or start == end:
        raise wrong
    (begin,), (stop,) = named or ([0], [6])
    days = range(begin, begin + (stop - begin) % 7 + 1)
    return [(day * _DAY + start, (end - start) % _DAY or _DAY) for day in days]


def _listed(given: Any) -> Any:
    return given.split(",") if isinstance(given, str) else given


def _checked(period: str) -> str:
    _spans(period)
    return period.strip()


def _unambiguous(periods: list[str]) -> list[str]:
    """`Mon, Wed 19:00-07:00` may mean two nights, or all of Monday."""
    for days, timed in pairwise(periods):
        if not re.search(r"\d", days) and re.search(r"\d", timed):
            raise ValueError(f"got {days!r} before {timed!r}; give {days} its own times, which may be 00:00-24:00")
    return periods


Hours = Annotated[
    list[Annotated[str, AfterValidator(_checked)]],
    Field(min_length=1, max_length=50),
    AfterValidator(_unambiguous),
    BeforeValidator(_listed),
]
