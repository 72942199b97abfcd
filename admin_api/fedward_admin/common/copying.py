"""Copies a database between SQLite and PostgreSQL, as it stands, without migrating it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from alembic import command
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, MetaData, Table, func, inspect, select, text

from fedward.errors import InputError
from fedward_admin.common.database import engine_for, migrations
from fedward_admin.settings import Settings

_BATCH = 2000


@contextmanager
def copying_database(source: Settings, target: Settings) -> Iterator[None]:
    """From one snapshot, into a database with no tables. The copy is committed when the block ends."""
    with _transaction(source, writing=False) as old, _transaction(target, writing=True) as new:
        if inspect(new).get_table_names():
            raise InputError(f"The database {new.engine.url} is not empty. Restore into a new one.")
        if not (revision := MigrationContext.configure(old).get_current_revision()):
            raise InputError(f"The database {old.engine.url} is not a service's.")
        try:
            command.upgrade(migrations(new), revision)
        except CommandError:
            raise InputError(f"A later release made the database {old.engine.url}. Upgrade fedward.") from None
        (tables := MetaData()).reflect(new, only=lambda name, _: name != "alembic_version")
        # A migration may have added rows of its own.
        for table in reversed(tables.sorted_tables):
            new.execute(table.delete())
        for table in tables.sorted_tables:
            _copy_rows(old, new, table)
        yield


def is_current(settings: Settings) -> bool:
    with _transaction(settings, writing=False) as connection:
        latest = ScriptDirectory.from_config(migrations(connection)).get_current_head()
        return MigrationContext.configure(connection).get_current_revision() == latest


def run_states(settings: Settings) -> dict[str, tuple[str, int]]:
    """Each run's status and revision, which every release has stored."""
    with _transaction(settings, writing=False) as connection:
        rows = connection.execute(text("SELECT id, status, revision FROM storedrun"))
        return {run: (status, revision) for run, status, revision in rows}


@contextmanager
def _transaction(settings: Settings, writing: bool) -> Iterator[Connection]:
    with ExitStack() as stack:
        stack.callback((engine := engine_for(settings)).dispose)
        snapshot = {"isolation_level": "REPEATABLE READ"} if engine.name == "postgresql" and not writing else {}
        yield stack.enter_context(engine.execution_options(writing=writing, **snapshot).begin())


def _copy_rows(old: Connection, new: Connection, table: Table) -> None:
    original = Table(table.name, MetaData(), autoload_with=old)
    for rows in old.execute(select(original).execution_options(yield_per=_BATCH)).mappings().partitions():
        new.execute(table.insert(), [{name: _in_utc(value) for name, value in row.items()} for row in rows])
    if new.engine.name == "postgresql" and (serial := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, serial.name)
        new.execute(select(func.setval(sequence, func.max(serial))))


def _in_utc(value: object) -> object:
    """SQLite stores no zone, and PostgreSQL answers in its own."""
    if not isinstance(value, datetime):
        return value
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
