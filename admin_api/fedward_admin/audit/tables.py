"""The tables of the audit log."""

from datetime import datetime

from sqlalchemy import Index
from sqlmodel import Field

from fedward_admin.common.tables import Table


class Event(Table, table=True):
    """A row of the audit log."""

    __table_args__ = tuple(Index(None, column, "number") for column in ("actor", "action", "subject"))

    number: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    time: datetime
    actor: str
    address: str
    action: str
    subject: str
    detail: str
    hash: str


class AuditHead(Table, table=True):
    """Where the audit log ends, so that a cut-off end shows."""

    id: int = Field(default=1, primary_key=True)
    length: int = 0
    hash: str = ""
