"""The sites that a run waits for, the kinds of a site's datasets, and the indexes of the audit log's filters."""

from alembic import op
from sqlalchemy import JSON, Column

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("storedrun", Column("awaiting", JSON, nullable=False, server_default="[]"))
    op.add_column("knownsite", Column("kinds", JSON))
    for column in ("actor", "action", "subject"):
        op.create_index(None, "event", [column, "number"])
