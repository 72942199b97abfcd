"""Who each user is at the provider of single sign-on, and the notices to be sent."""

from alembic import op
from sqlalchemy import JSON, Column, DateTime, Integer, String

revision = "4"
down_revision = "3"

Time = DateTime(timezone=True)


def upgrade() -> None:
    for column in (Column("issuer", String), Column("subject", String), Column("confirmed_until", Time)):
        op.add_column("account", column)
    op.create_index(None, "account", ["issuer", "subject"], unique=True)
    op.create_table(
        "delivery",
        Column("notice", String, primary_key=True),
        Column("destination", String, primary_key=True),
        Column("content", JSON, nullable=False),
        Column("created", Time, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("due", Time),
        Column("sent", Time),
    )
    op.create_index(None, "delivery", ["due"])
