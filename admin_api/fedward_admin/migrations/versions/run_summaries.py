"""One summary for each run, in place of each site's totals, and each site's objection to a run.

The service fills the summaries from the ledgers when it starts.
"""

from alembic import op
from sqlalchemy import JSON, Column, ForeignKey, String

revision = "5"
down_revision = "4"


def upgrade() -> None:
    for name in ("objections", "reasons"):
        op.add_column("storedrun", Column(name, JSON, nullable=False, server_default="{}"))
    run = Column("run", String, ForeignKey("storedrun.id"), primary_key=True)
    op.create_table("storedsummary", run, Column("document", JSON, nullable=False))
    op.execute("DELETE FROM standing WHERE site = ''")
    with op.batch_alter_table("standing") as standing:
        standing.drop_column("tally")
        standing.drop_column("curves")
