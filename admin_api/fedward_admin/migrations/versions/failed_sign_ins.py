"""The failed sign-ins that count towards a lock-out, which a restart must not lift."""

from alembic import op
from sqlalchemy import Column, DateTime, Integer, String

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.create_table(
        "failedsignin",
        Column("id", Integer, primary_key=True),
        Column("guessed", String, nullable=False),
        Column("time", DateTime(timezone=True), nullable=False),
    )
    op.create_index(None, "failedsignin", ["guessed"])
