"""The keys with which clinics' browsers encrypt what they store.

They come from one secret in the database, and not from a password. So they outlast a new password and single sign-on,
and a backup holds the keys even of users who were added after it.
"""

import hmac

from sqlmodel import Field, select

from fedward_admin.accounts.tables import Credential
from fedward_admin.common.caller import Caller
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.common.tables import Table


class StoreSecret(Table, table=True):
    """Its one row is made with the table, and never changes."""

    secret: str = Field(primary_key=True)


def store_key(database: Database, caller: Caller) -> bytes:
    with database.reading() as session:
        credential = session.get(Credential, caller.credential)
        if not (credential and credential.session):
            raise RequestError(403, "Only a signed-in browser gets this key, and no token does.")
        secret = session.exec(select(StoreSecret.secret)).one()
    return hmac.digest(bytes.fromhex(secret), caller.name.encode(), "sha256")
