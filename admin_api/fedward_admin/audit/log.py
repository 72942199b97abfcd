"""Who did what, in a hash chain like a ledger's. Each row commits together with the action that it records."""

from collections.abc import Iterator
from typing import Any

from sqlmodel import Session, col, select

from fedward.ledger import chain
from fedward_admin.audit.tables import AuditHead, Event
from fedward_admin.common.caller import Caller
from fedward_admin.common.tables import now
from fedward_admin.schemas import Page


def record(session: Session, caller: Caller, action: str, subject: str, detail: str = "") -> None:
    head = session.get_one(AuditHead, 1)
    fields = {"actor": caller.name, "address": caller.address, "action": action, "subject": subject, "detail": detail}
    event = Event(number=head.length + 1, time=now(), **fields)
    event.hash = head.hash = chain(head.hash, _fields(event))
    head.length = event.number
    session.add(event)


def newest(session: Session, before: int | None, limit: int) -> Page[Event]:
    query = select(Event).order_by(col(Event.number).desc()).limit(limit + 1)
    events = session.exec(query.where(Event.number < before) if before else query).all()
    return Page(items=events[:limit], next=str(events[limit - 1].number) if len(events) > limit else None)


def problems(session: Session) -> Iterator[str]:
    length, previous = 0, ""
    for event in session.exec(select(Event).order_by(col(Event.number)).execution_options(yield_per=1000)):
        if event.number != length + 1:
            yield f"The audit log's row {length + 1} was removed."
        elif event.hash != chain(previous, _fields(event)):
            yield f"The audit log's row {event.number} was changed."
        length, previous = event.number, event.hash
    head = session.get(AuditHead, 1) or AuditHead()
    if length < head.length:
        yield f"The audit log's last rows, from {length + 1} on, were removed."
    elif (length, previous) != (head.length, head.hash):
        yield f"The audit log's row {length} was changed or added."


def _fields(event: Event) -> dict[str, Any]:
    return event.model_dump(mode="json", exclude={"hash"})
