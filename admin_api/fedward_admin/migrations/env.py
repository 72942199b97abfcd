"""Alembic runs this, inside the transaction that `Database` has opened."""

from alembic import context
from sqlmodel import SQLModel

# Importing them adds their tables to the metadata.
import fedward_admin.accounts.tables
import fedward_admin.audit.tables
import fedward_admin.browser.keys
import fedward_admin.notices.tables
import fedward_admin.runs.tables
import fedward_admin.sites.tables  # noqa: F401

context.configure(context.config.attributes["connection"], target_metadata=SQLModel.metadata, render_as_batch=True)
context.run_migrations()
