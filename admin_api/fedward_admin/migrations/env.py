"""Alembic runs this, inside the transaction that `Database` has opened."""

from alembic import context
from sqlmodel import SQLModel

context.configure(context.config.attributes["connection"], target_metadata=SQLModel.metadata, render_as_batch=True)
context.run_migrations()
