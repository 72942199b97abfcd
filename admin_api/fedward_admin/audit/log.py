"""Who did what, in a hash chain like a ledger's. Each row commits together with the action that it records."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field
from sqlalchemy import ColumnElement, CompoundSelect, Select, String, func, literal, select, type_coerce, union
from sqlmodel import Session, col

from fedward.storage.ledger import chain
from fedward_admin.audit.tables import AuditHead, Event
from fedward_admin.common.caller import Caller
from fedward_admin.common.database import Database
from fedward_admin.common.tables import now
from fedward_admin.schemas import AuditRow, Line, Page

_TEXTS = ("actor", "address", "action", "subject", "detail", "hash")
_EXPORT_ROWS = 2000
_UNLESS_BLANK = BeforeValidator(lambda given: None if isinstance(given, str) and not given.strip() else given)


class AuditFilter(BaseModel):
    actor: Annotated[Line | None, _UNLESS_BLANK] = None
    action: Annotated[Line | None, _UNLESS_BLANK] = Field(None, description="Such as `run.submit`, or `run` for all.")
    subject: Annotated[Line | None, _UNLESS_BLANK] = Field(
        None, description="A run's id or name, a user, a token's id, or a site with its runs and members."
    )
    since: Annotated[date | None, _UNLESS_BLANK] = Field(None, description="The first day, in UTC.")
    until: Annotated[date | None, _UNLESS_BLANK] = Field(None, description="The last day, in UTC.")

    def apply(self, query: Select[Any]) -> Select[Any]:
        if self.actor:
            query = query.where(col(Event.actor) == self.actor.lower())
        if self.action:
            action, wanted = col(Event.action), self.action.lower()
            query = query.where((action == wanted) | action.startswith(f"{wanted}.", autoescape=True))
        if self.subject:
            query = query.where(col(Event.subject).in_(_subjects_named(self.subject.lower())))
        if self.since:
            query = query.where(col(Event.time) >= datetime.combine(self.since, time.min, UTC))
        if self.until:
            query = query.where(col(Event.time) <= datetime.combine(self.until, time.max, UTC))
        return query


def _subjects_named(name: str) -> CompoundSelect[Any]:
    """The log's own rows say what a run is called, which sites it has, and whose a token is.

    So the filter also finds what was since removed from the other tables.
    """
    detail = func.lower(Event.detail, type_=String) + ","

    def of(action: str, condition: ColumnElement[bool]) -> Select[Any]:
        return select(col(Event.subject)).where(col(Event.action) == action, condition).correlate(None)

    def has(text: str) -> ColumnElement[bool]:
        return detail.contains(text, autoescape=True)

    return union(
        select(literal(name, String)),
        of("run.submit", detail.startswith(f"{name} (", autoescape=True) | has(f") to {name},") | has(f", {name},")),
        of("token.create", detail.startswith(f"for {name}: ", autoescape=True)),
        of("user.add", has(f" at {name},")),
        of("user.change", has(f"site: {name},")),
        of("site.download", func.lower(Event.subject) == name),
    )


def record(session: Session, caller: Caller, action: str, subject: str, detail: str = "") -> None:
    """It also works on a log that was tampered with, or no auditor could sign in to find that."""
    head = session.get(AuditHead, 1) or AuditHead()
    number = max(head.length, session.scalar(select(func.max(Event.number))) or 0) + 1
    fields = {"actor": caller.name, "address": caller.address, "action": action, "subject": subject, "detail": detail}
    event = Event(number=number, time=now(), hash="", **fields)
    event.hash = head.hash = hash_of(AuditRow.model_validate(event), head.hash)
    head.length = number
    session.add_all([event, head])


def hash_of(row: AuditRow, previous: str) -> str:
    return chain(previous, row.model_dump(mode="json", exclude={"hash"}))


def holds(session: Session, row: AuditRow) -> bool:
    """Whether a row follows from the one before it."""
    previous = session.scalar(select(col(Event.hash)).where(col(Event.number) == row.number - 1))
    return row.hash == hash_of(row, previous or "")


def last(session: Session, subject: str, *actions: str) -> AuditRow | None:
    query = _query().where(col(Event.subject) == subject, col(Event.action).in_(actions))
    return next(_read(session, query.order_by(col(Event.number).desc()).limit(1)), None)


def run_names(session: Session, runs: Collection[str]) -> dict[str, str]:
    query = _query().where(col(Event.action) == "run.submit", col(Event.subject).in_(runs))
    return {row.subject: row.detail.partition(" ")[0] for row in _read(session, query)}


def newest(session: Session, wanted: AuditFilter, before: int | None, limit: int) -> Page[AuditRow]:
    query = wanted.apply(_query()).order_by(col(Event.number).desc()).limit(limit + 1)
    rows = list(_read(session, query.where(col(Event.number) < before) if before else query))
    return Page(items=rows[:limit], next=str(rows[limit - 1].number) if len(rows) > limit else None)


def oldest_first(session: Session) -> Iterator[AuditRow]:
    return _read(session, _query().order_by(col(Event.number)).execution_options(yield_per=1000))


def pages(database: Database, wanted: AuditFilter) -> Iterator[list[AuditRow]]:
    """The oldest first. No transaction stays open while a slow client reads."""
    query, after = wanted.apply(_query()).order_by(col(Event.number)).limit(_EXPORT_ROWS), -1
    while True:
        with database.reading() as session:
            rows = list(_read(session, query.where(col(Event.number) > after)))
        if not rows:
            return
        yield rows
        after = rows[-1].number


def _query() -> Select[Any]:
    """The time as it is stored, so that one malformed row does not hide the others."""
    return select(col(Event.number), type_coerce(Event.time, String), *(getattr(Event, name) for name in _TEXTS))


def _read(session: Session, query: Select[Any]) -> Iterator[AuditRow]:
    for row in session.connection().execute(query):
        number, stored, *texts = list(row)
        moment = None
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(str(stored))
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        yield AuditRow(number=number, time=moment, **dict(zip(_TEXTS, map(str, texts), strict=True)))
