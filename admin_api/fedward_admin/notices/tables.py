"""The table of notices: one row for each place to which one goes."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON
from sqlmodel import Field

from fedward_admin.common.tables import Table, now


class Delivery(Table, table=True):
    """It is kept once sent, so that the same notice is not made again."""

    notice: str = Field(primary_key=True)
    destination: str = Field(primary_key=True)
    content: dict[str, Any] = Field(sa_type=JSON)
    created: datetime = Field(default_factory=now)
    attempts: int = 0
    due: datetime | None = Field(default_factory=now, index=True)
    """Of the next attempt. None once it is sent, or given up."""
    sent: datetime | None = None
