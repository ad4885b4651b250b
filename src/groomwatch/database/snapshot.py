"""Copies a consistent snapshot of a database that another process may be writing to."""

from contextlib import closing
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Table, cast, func, select, text
from sqlalchemy.dialects.postgresql import REGCLASS
from sqlalchemy.exc import DBAPIError

from chatcore.errors import InputError
from groomwatch.database.schema import metadata
from groomwatch.database.store import SQLITE_FILE, Store, connect_without_lock

_BATCH_SIZE = 10_000  # Rows.
_SELECT_REVISION = text("SELECT version_num FROM alembic_version")


def copy_snapshot(directory: Path, database: str | None, output: Path, output_database: str | None) -> None:
    """Copy a store's database into a new store. Deleted rows leave no trace in the copy.

    Args:
        directory: The source's STORE directory.
        database: The source's PostgreSQL URL, or None for SQLite.
        output: The new STORE directory.
        output_database: The URL of an empty PostgreSQL database, or None for SQLite in `output`.
    """
    with connect_without_lock(directory, database) as source:
        try:
            if database or output_database:
                with closing(Store(output, output_database)) as store, store.begin_transaction() as target:
                    _copy_tables(source, target)
            else:
                source.exec_driver_sql("VACUUM INTO ?", (str(output / SQLITE_FILE),))
        except DBAPIError as error:  # Later lines of the message may quote a row.
            raise InputError(f"The database was not copied: {str(error.orig).splitlines()[0]}") from None


def _copy_tables(source: Connection, target: Connection) -> None:
    if source.dialect.name == "sqlite":
        source.exec_driver_sql("BEGIN")  # The driver starts no transaction for reads.
    else:
        source.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
    if (revision := source.scalar(_SELECT_REVISION)) != (expected := target.scalar(_SELECT_REVISION)):
        raise InputError(
            f"The store has schema {revision}, but this Groomwatch copies schema {expected}. "
            "Use the version that serves it, or pg_dump."
        )
    if any(target.execute(select(table).limit(1)).first() for table in metadata.sorted_tables):
        raise InputError("--output-database already holds a store; pass an empty database.")
    for table in metadata.sorted_tables:
        result = source.execute(select(table).execution_options(yield_per=_BATCH_SIZE))
        for rows in result.mappings().partitions():
            target.execute(table.insert(), list(map(dict, rows)))
        if table.dialect_options["sqlite"]["autoincrement"]:
            _set_last_key(target, table, _get_last_key(source, table))


def _get_last_key(connection: Connection, table: Table) -> int:
    """Return the highest key ever generated for `table`. The keys of deleted rows must not be reused."""
    if connection.dialect.name == "sqlite":
        query = text("SELECT seq FROM sqlite_sequence WHERE name = :name")
        return connection.scalar(query, {"name": table.name}) or 0
    return connection.scalar(select(func.pg_sequence_last_value(_get_sequence(table)))) or 0


def _set_last_key(connection: Connection, table: Table, key: int) -> None:
    if connection.dialect.name == "sqlite":
        parameters = {"name": table.name, "key": key}
        connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), parameters)
        connection.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :key)"), parameters)
    elif key:
        connection.execute(select(func.setval(_get_sequence(table), key)))


def _get_sequence(table: Table) -> ColumnElement[str]:
    (column,) = table.primary_key
    return cast(func.pg_get_serial_sequence(table.name, column.name), REGCLASS)
