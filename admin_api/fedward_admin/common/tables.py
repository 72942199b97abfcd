"""The base of every table. A change to a table needs a migration."""

from datetime import UTC, datetime

from sqlmodel import SQLModel

SQLModel.metadata.naming_convention = {
    "pk": "%(table_name)s_key",
    "uq": "%(table_name)s_unique_%(column_0_N_name)s",
    "ix": "%(table_name)s_by_%(column_0_N_name)s",
    "fk": "%(table_name)s_%(column_0_name)s_exists",
}


class Table(SQLModel):
    """Inherit from this, so that the naming convention is set before a table is defined."""


def now() -> datetime:
    return datetime.now(UTC)
