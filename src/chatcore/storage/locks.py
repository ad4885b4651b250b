"""Directory locks. They need no lock file, and are released when the holding process exits."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def open_directory(directory: Path) -> Iterator[int]:
    """Yield a file descriptor of `directory`. Closing it releases any lock on it."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def acquire_lock(descriptor: int, *, blocking: bool = False) -> bool:
    """Take an exclusive lock, and return False if another holds it.

    Args:
        descriptor: An open file or directory.
        blocking: Wait for the lock.
    """
    import filelock  # Imported late: it loads asyncio, and many commands lock nothing.

    return filelock.lock_descriptor(descriptor, blocking=blocking)
