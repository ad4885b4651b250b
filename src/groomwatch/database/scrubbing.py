"""Rewrites a database, since deleted rows stay readable in its free pages, its log and its statistics."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import cast

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from groomwatch.database.disk_space import MIN_FREE_BYTES, DiskFullError, get_free_bytes
from groomwatch.database.repositories.settings import SCRUB_DUE
from groomwatch.database.schema import metadata

_COPY_FILE = "scrub.sqlite"
_POSTGRES_TIMEOUT = 3  # Seconds to wait for another transaction to end.
_POLL_INTERVAL = 0.1
_LOCK_NOT_AVAILABLE = "55P03"

# VACUUM FULL sets relfrozenxid to the oldest transaction whose view of the table it had to preserve.
_COUNT_UNSCRUBBED_TABLES = text(
    "SELECT count(*) FROM pg_class, settings WHERE settings.name = :setting"
    " AND pg_class.oid = ANY(CAST(:tables AS regclass[])) AND age(relfrozenxid) >= age(settings.xmin)"
)
_SELECT_SAMPLED_COLUMNS = text(
    "SELECT CAST(attrelid AS regclass), quote_ident(attname), format_type(atttypid, atttypmod)"
    " FROM pg_attribute WHERE attrelid = ANY(CAST(:tables AS regclass[]))"
    " AND atttypid = ANY(CAST('{text, bytea, json}' AS regtype[])) AND attstattarget IS DISTINCT FROM 0"
)


class ScrubBlockedError(TimeoutError):
    """Another connection's open transaction keeps deleted rows in the database's files."""


def check_sqlite_space(connection: Connection, directory: Path) -> None:
    """Raise DiskFullError unless `directory` has space for the copy and the log that a scrub writes."""
    (directory / _COPY_FILE).unlink(missing_ok=True)  # Left by a killed process.
    page_size, page_count, free_page_count = (
        connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
        for name in ("page_size", "page_count", "freelist_count")
    )
    required_bytes = 2 * page_size * (page_count - free_page_count) + MIN_FREE_BYTES
    if (free_bytes := get_free_bytes(directory)) < required_bytes:
        raise DiskFullError(
            f"The store's disk is too full: erasure needs {required_bytes / 1e6:,.1f} MB of free space, "
            f"and there is {free_bytes / 1e6:,.1f} MB"
        )


def scrub_sqlite(connection: Connection, directory: Path) -> None:
    """VACUUM through a copy in `directory`. A plain VACUUM puts its copy in the system's temporary one."""
    check_sqlite_space(connection, directory)
    copy_file = directory / _COPY_FILE
    try:
        copy_file.touch(0o600)
        connection.exec_driver_sql("VACUUM INTO ?", (str(copy_file),))
        with closing(sqlite3.connect(copy_file)) as copy:
            copy.backup(cast(sqlite3.Connection, connection.connection.driver_connection))
    finally:
        copy_file.unlink(missing_ok=True)


def scrub_postgres(connection: Connection) -> None:
    """Rewrite every table, and verify that no row from before the last erasure was kept."""
    blocked_error = ScrubBlockedError("An open transaction or a replication slot still needs the erased rows")
    deadline = time.monotonic() + _POSTGRES_TIMEOUT
    connection.exec_driver_sql(f"SET lock_timeout = '{_POSTGRES_TIMEOUT}s'")
    try:
        while not _rewrite_tables(
            connection, ["settings"]
        ):  # A small table shows whether the large ones would work.
            if time.monotonic() > deadline:
                raise blocked_error
            time.sleep(_POLL_INTERVAL)
        if not _rewrite_tables(connection, list(metadata.tables)):
            raise blocked_error
        connection.exec_driver_sql(
            "VACUUM FULL pg_statistic"
        )  # Its dead rows hold samples taken by older versions.
    except DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
            raise blocked_error from None
        raise
    finally:
        connection.exec_driver_sql("RESET lock_timeout")


def disable_text_statistics(connection: Connection) -> None:
    """Keep PostgreSQL from sampling text and ids into pg_stats, and drop the samples that it has."""
    for table, column, type in connection.execute(
        _SELECT_SAMPLED_COLUMNS, {"tables": list(metadata.tables)}
    ).all():
        # Setting a column's type, even to the same one, deletes its statistics and rewrites nothing.
        connection.exec_driver_sql(
            f"ALTER TABLE {table} ALTER {column} TYPE {type}, ALTER {column} SET STATISTICS 0"
        )


def _rewrite_tables(connection: Connection, tables: list[str]) -> bool:
    """Return whether the erased rows are gone from all of `tables`."""
    connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(tables)}")
    return not connection.scalar(_COUNT_UNSCRUBBED_TABLES, {"setting": SCRUB_DUE, "tables": tables})
