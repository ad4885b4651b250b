"""Creates the SQLAlchemy engine for SQLite or PostgreSQL."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from chatcore.errors import InputError
from chatcore.extras import require_extra

_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # A commit also survives a power failure.
    "fullfsync = ON",  # On macOS, a plain fsync leaves the data in the drive's cache.
    "temp_store = MEMORY",  # Sorts and statement journals hold message text.
    "secure_delete = ON",
    "busy_timeout = 60000",  # Milliseconds.
    "cache_size = -32000",  # Kilobytes for each connection.
    "wal_autocheckpoint = 20000",  # Pages. A hot page is then checkpointed once for many commits.
)
# Ids have no planner statistics, which would keep erased ones. PostgreSQL then assumes 200 distinct values,
# and scans a whole table for a few ids. These settings select nested loops over indexes, as SQLite does.
_DISABLED_POSTGRES_SETTINGS = ("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit")


def create_sqlite_engine(file: Path) -> Engine:
    if not file.exists():  # Closing an existing file would release this process's POSIX locks on it.
        file.touch(0o600)
    url = URL.create("sqlite", database=str(file))
    engine = create_engine(url, hide_parameters=True, pool_use_lifo=True, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def set_pragmas(connection: Any, _: Any) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def create_postgres_engine(database_url: str) -> Engine:
    try:
        url = make_url(database_url)
    except ArgumentError, ValueError:
        url = URL.create("invalid")
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise InputError("The database must be a URL such as postgresql://user@host/name.")
    require_extra("postgres", "PostgreSQL")
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        hide_parameters=True,
        pool_pre_ping=True,
        max_overflow=45,  # One connection for each request thread.
        client_encoding="utf8",
    )

    @event.listens_for(engine, "connect")
    def configure_planner(connection: Any, _: Any) -> None:
        connection.execute("; ".join(f"SET {name} = off" for name in _DISABLED_POSTGRES_SETTINGS))
        connection.commit()

    return engine
