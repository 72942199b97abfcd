"""The secret from which the keys of browsers' stores come."""

import secrets

from alembic import op
from sqlalchemy import Column, String

revision = "7"
down_revision = "6"


def upgrade() -> None:
    table = op.create_table("storesecret", Column("secret", String, primary_key=True))
    op.bulk_insert(table, [{"secret": secrets.token_hex(32)}])
