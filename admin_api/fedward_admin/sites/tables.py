"""The table of every site that has connected."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON
from sqlmodel import Field

from fedward_admin.common.tables import Table


class KnownSite(Table, table=True):
    name: str = Field(primary_key=True)
    last_seen: datetime
    datasets: list[str] | None = Field(default=None, sa_type=JSON)
    certificate_expires: datetime | None = None
    version: str | None = None
    kinds: dict[str, Any] | None = Field(default=None, sa_type=JSON)
