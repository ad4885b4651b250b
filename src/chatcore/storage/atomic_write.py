"""Atomic writes. After a crash or a power failure, a path holds either the old content or the new.

The new content (the draft) is written in a hidden staging directory next to the target. It may contain chat
text, so the next writer removes the staging directories of killed processes.
"""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chatcore.errors import InputError
from chatcore.storage.locks import acquire_lock, open_directory

_STAGING_PREFIX = ".groomwatch-draft-"
_DISK_FULL_MESSAGES = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a path at which to create a file or a directory.

    On a normal exit, it is synced with owner-only permissions and renamed to `path`.

    Args:
        path: The target. Missing parent directories are created.
    """
    new_parents = [parent for parent in path.parents if not parent.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_drafts(path.parent)
    with _report_full_disk(path):
        staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=path.parent))
        with open_directory(staging) as descriptor:
            try:
                with suppress(OSError):  # Without lock support, no other process gets the lock either.
                    acquire_lock(descriptor, blocking=True)
                draft = staging / "new" / path.name
                draft.parent.mkdir()
                yield draft
                for entry in (draft, *draft.rglob("*")):
                    entry.chmod(0o700 if entry.is_dir() else 0o600)
                    _sync_to_disk(entry)
                if draft.is_dir() and path.exists():  # A directory cannot be renamed over another.
                    (staging / "old").mkdir()
                    path.rename(staging / "old" / path.name)
                draft.replace(path)
                for entry in (path, *new_parents):
                    with suppress(PermissionError):  # A directory may be writable but not readable.
                        _sync_to_disk(entry.parent)
            finally:
                _remove_staging_directory(staging)


def write_durably(path: Path, content: bytes) -> None:
    """Replace the file `path` by `content`, as `write_atomically` does."""
    with write_atomically(path) as draft:
        draft.write_bytes(content)


def remove_abandoned_drafts(directory: Path) -> None:
    """Remove the staging directories of killed processes. A live process holds a lock on its own."""
    for staging in directory.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError), open_directory(staging) as descriptor:  # Another user may own it.
            # An empty directory may be new, and not yet locked by its creator.
            if not staging.is_symlink() and acquire_lock(descriptor) and any(staging.iterdir()):
                _remove_staging_directory(staging)


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
            import fcntl

            with suppress(OSError):  # Network file systems do not support it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if not (error.errno == errno.EINVAL and path.is_dir()):  # Some file systems sync no directories.
            raise
    finally:
        os.close(descriptor)


def _remove_staging_directory(staging: Path) -> None:
    for backup in staging.glob("old/*"):
        if (staging / "new" / backup.name).exists():  # The process stopped between the two renames.
            backup.rename(staging.parent / backup.name)
    shutil.rmtree(staging)


@contextmanager
def _report_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # safetensors and tokenizers pass on only the system's message.
        if cause := next((message for message in _DISK_FULL_MESSAGES if message in str(error)), None):
            raise InputError(f"{path} was not written: {cause.lower()}.") from None
        raise
