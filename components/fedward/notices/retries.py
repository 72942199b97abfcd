"""When a notice that did not arrive is tried again."""

from datetime import timedelta

FIRST_PAUSE, LONGEST_PAUSE, PATIENCE = timedelta(seconds=10), timedelta(hours=1), timedelta(days=3)


def pause_after(attempts: int, age: timedelta) -> timedelta | None:
    """The wait after so many failed attempts, or None to give up. A permanent failure gets no further attempt."""
    return min(FIRST_PAUSE * 2 ** min(attempts - 1, 20), LONGEST_PAUSE) if age < PATIENCE else None
