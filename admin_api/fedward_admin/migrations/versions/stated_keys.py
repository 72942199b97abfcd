"""The keys that the author of each run's study stated."""

from alembic import op
from sqlalchemy import JSON, Column

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("storedrun", Column("stated", JSON))
