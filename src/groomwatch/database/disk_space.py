"""Detects a full disk, so that it gets its own error."""

import errno
import shutil
from contextlib import suppress
from pathlib import Path

MIN_FREE_BYTES = 2**20  # A disk with less counts as full.

_RESERVE_FILE = "reserve"
_RESERVE_BYTES = 4 * 2**20
_POSTGRES_DISK_FULL = "53100"


class DiskFullError(OSError):
    """The store's disk has too little free space. The message is safe to send to a client."""

    def __init__(self, message: str = "The store's disk is full; free some space and try again") -> None:
        super().__init__(errno.ENOSPC, message)


def get_free_bytes(directory: Path) -> int:
    return shutil.disk_usage(directory).free


def is_disk_full_error(error: BaseException) -> bool:
    """Return whether `error` is the operating system's, SQLite's or PostgreSQL's report of a full disk."""
    cause = getattr(error, "orig", error)
    return (
        getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or getattr(cause, "sqlite_errorname", None) in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
        or getattr(cause, "sqlstate", None) == _POSTGRES_DISK_FULL
    )


def update_reserve(directory: Path) -> None:
    """Keep a reserve file while there is space, and delete it on a full disk: opening SQLite writes."""
    reserve_file, free_bytes = directory / _RESERVE_FILE, get_free_bytes(directory)
    if free_bytes < MIN_FREE_BYTES:
        reserve_file.unlink(missing_ok=True)
    elif free_bytes > 4 * _RESERVE_BYTES and not reserve_file.exists():
        with suppress(OSError):  # A quota can be lower than the free space.
            reserve_file.touch(0o600)
            reserve_file.write_bytes(bytes(_RESERVE_BYTES))
