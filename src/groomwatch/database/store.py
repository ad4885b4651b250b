"""Connections and transactions, on SQLite or PostgreSQL. One process has a store open at a time."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import filelock
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError

from chatcore.errors import InputError
from groomwatch.database import disk_space, scrubbing
from groomwatch.database.directory import ensure_store_directory
from groomwatch.database.engines import create_postgres_engine, create_sqlite_engine
from groomwatch.database.repositories import settings

__all__ = ["SQLITE_FILE", "Connection", "Store", "connect_without_lock"]

SQLITE_FILE = "store.sqlite"

# Before this version, a checkpoint that runs during a commit can corrupt the database.
_WAL_RESET_FIX_VERSION = (3, 51, 3)
_ADVISORY_LOCK = 0x67726F6F6D  # An arbitrary key that other programs are unlikely to use.


class Store:
    """An open, migrated database, locked against other processes until `close` is called.

    Args:
        directory: The STORE directory, which is created if it is missing.
        database: A PostgreSQL URL, or None for SQLite.
        file: The name of the SQLite file in `directory`.
    """

    def __init__(self, directory: Path, database: str | None = None, *, file: str = SQLITE_FILE) -> None:
        self.directory = ensure_store_directory(directory)
        self.models_directory = directory / "models"
        self._write_lock, self._checkpoint_lock = threading.Lock(), threading.Lock()
        self._last_write_failed = False  # With a full disk.
        with ExitStack() as cleanup:
            try:
                cleanup.enter_context(filelock.FileLock(directory / "lock", timeout=0, thread_local=False))
            except filelock.Timeout:
                raise InputError(f"{directory} is in use by another Groomwatch process.") from None
            if file == SQLITE_FILE and not database:
                disk_space.update_reserve(directory)
            self._engine = (
                create_postgres_engine(database) if database else create_sqlite_engine(directory / file)
            )
            self._is_sqlite = not database
            cleanup.callback(self._engine.dispose)
            try:
                if database:
                    _lock_database(cleanup.enter_context(self._connect_autocommit()))
                self._run_migrations()
            except DBAPIError as error:
                raise InputError(f"The database cannot be opened: {error.orig}") from None
            self.close = cleanup.pop_all().close

    def connect(self) -> Connection:
        """Return a connection for reading."""
        return self._engine.connect()

    @contextmanager
    def begin_transaction(self) -> Iterator[Connection]:
        """Yield a write transaction that is durable once the block ends. Writers are serialized."""
        with self._write_lock, self._detect_full_disk(), self._engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver would wait for the first write.
            yield connection

    def get_setting(self, name: str) -> str:
        with self.connect() as connection:
            return settings.get_setting(connection, name)

    def set_setting(self, name: str, value: str) -> None:
        with self.begin_transaction() as connection:
            settings.set_setting(connection, name, value)

    def check_writable(self) -> None:
        """Raise DiskFullError if the store's disk, or PostgreSQL's, is full."""
        if disk_space.get_free_bytes(self.directory) < disk_space.MIN_FREE_BYTES:
            raise disk_space.DiskFullError
        if self._last_write_failed:
            self.set_setting(settings.WRITE_PROBE, str(time.time()))

    def check_scrub_space(self) -> None:
        """Raise DiskFullError if `scrub` would fill the disk. PostgreSQL does not report its free space."""
        if self._is_sqlite:
            with self.connect() as connection:
                scrubbing.check_sqlite_space(connection, self.directory)

    def scrub(self) -> None:
        """Rewrite the database without the traces of deleted rows.

        Raises:
            DiskFullError: The disk has no space for the copy.
            ScrubBlockedError: Another connection's transaction keeps deleted rows alive.
        """
        try:
            with self._write_lock, self._detect_full_disk(), self._connect_autocommit() as connection:
                if self._is_sqlite:
                    scrubbing.scrub_sqlite(connection, self.directory)
                else:
                    scrubbing.scrub_postgres(connection)
        finally:
            self.truncate_wal()  # After a failure too, since a partial copy takes up space there.

    def checkpoint_wal(self) -> None:
        """Checkpoint SQLite's write-ahead log, so that no commit blocks on an automatic checkpoint."""
        if self._is_sqlite:
            is_safe = sqlite3.sqlite_version_info >= _WAL_RESET_FIX_VERSION
            with (
                self._checkpoint_lock,
                nullcontext() if is_safe else self._write_lock,
                self._connect_autocommit() as connection,
            ):
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()

    def truncate_wal(self) -> None:
        """Truncate SQLite's write-ahead log, which holds pages from before a deletion."""
        if self._is_sqlite:
            with (
                self._checkpoint_lock,
                self._write_lock,
                self._detect_full_disk(),
                self._connect_autocommit() as connection,
            ):
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise scrubbing.ScrubBlockedError(
                        "Another program is reading the store, so its log cannot be emptied"
                    )

    @contextmanager
    def _detect_full_disk(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            if not disk_space.is_disk_full_error(error):
                raise
            self._last_write_failed = True
            raise disk_space.DiskFullError from None
        self._last_write_failed = False

    def _connect_autocommit(self) -> Connection:
        return self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")

    def _run_migrations(self) -> None:
        config = Config()
        config.set_main_option("script_location", "groomwatch.database:migrations")
        with self.begin_transaction() as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError:
                raise InputError("The store was written by a newer Groomwatch; upgrade it.") from None
            if not self._is_sqlite:
                scrubbing.disable_text_statistics(connection)


@contextmanager
def connect_without_lock(directory: Path, database: str | None = None) -> Iterator[Connection]:
    """Yield a read connection to a store that another process may be serving."""
    if not database and not (directory / SQLITE_FILE).is_file():
        raise InputError(f"{directory} is not a store that `serve` has used.")
    engine = create_postgres_engine(database) if database else create_sqlite_engine(directory / SQLITE_FILE)
    try:
        with engine.connect() as connection:
            yield connection
    except DBAPIError as error:
        raise InputError(f"The database cannot be read: {error.orig}") from None
    finally:
        engine.dispose()


def _lock_database(connection: Connection) -> None:
    """Take an advisory lock for the connection's lifetime. A killed process's lock may linger briefly."""
    connection.exec_driver_sql("SET lock_timeout = '2s'")
    try:
        connection.execute(select(func.pg_advisory_lock(_ADVISORY_LOCK)))
    except DBAPIError:
        raise InputError("The database is in use by another Groomwatch process.") from None
    finally:
        connection.exec_driver_sql("RESET lock_timeout")
