"""The tables of users and their credentials."""

from datetime import datetime

from sqlalchemy import Index, String
from sqlmodel import Field

from fedward_admin.common.tables import Table, now
from fedward_admin.schemas import Role


class Account(Table, table=True):
    __table_args__ = (Index(None, "issuer", "subject", unique=True),)

    name: str = Field(primary_key=True)
    role: Role = Field(sa_type=String)
    site: str | None = None
    password_hash: str | None = None
    disabled: bool = False
    created: datetime = Field(default_factory=now)
    issuer: str | None = None
    """With `subject`, who this is at the provider of single sign-on. None for a local account."""
    subject: str | None = None
    confirmed_until: datetime | None = None
    """The service hears nothing when the provider removes someone, so their tokens stop here unless they sign in."""

    @property
    def sso(self) -> bool:
        return self.issuer is not None

    @property
    def unconfirmed(self) -> bool:
        return self.sso and not (self.confirmed_until and self.confirmed_until > now())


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


class FailedSignIn(Table, table=True):
    """It is kept for as long as it counts towards a lock-out."""

    id: int | None = Field(default=None, primary_key=True)
    guessed: str = Field(index=True)
    """A digest of the name and of its password's hash."""
    time: datetime
