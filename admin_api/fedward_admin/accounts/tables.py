"""The tables of users and their credentials."""

from datetime import datetime

from sqlalchemy import String
from sqlmodel import Field

from fedward_admin.common.tables import Table, now
from fedward_admin.schemas import Role


class Account(Table, table=True):
    name: str = Field(primary_key=True)
    role: Role = Field(sa_type=String)
    site: str | None = None
    password_hash: str | None = None
    disabled: bool = False
    created: datetime = Field(default_factory=now)


class Credential(Table, table=True):
    """An API token, or a browser's session."""

    id: str = Field(primary_key=True)
    digest: str = Field(unique=True)
    user: str = Field(foreign_key="account.name", index=True)
    session: bool
    label: str
    created: datetime = Field(default_factory=now)
    expires: datetime | None = None
    revoked: datetime | None = None
