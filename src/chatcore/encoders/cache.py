"""The opt-in disk cache of embeddings. They are as sensitive as the text, so its files are owner-only."""

import hashlib
import logging
import os
import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32
from platformdirs import user_cache_path

from chatcore.arrays import Floats, Ints

# True is the default directory, False is no cache, and None enables it only if GROOMWATCH_CACHE is set.
CacheOption = bool | str | Path | None

_log = logging.getLogger(__name__)
_KEYS_PER_QUERY = 900  # Older SQLite versions allow 999 parameters.
_SELECT_EMBEDDINGS = "SELECT key, vector, checksum FROM embeddings"
_CACHE_FILE_PATTERN = "[0-9a-f]" * 40 + "*.sqlite*"  # All releases start the name with the revision.


def get_cache_directory(cache: CacheOption = True) -> Path:
    """Return the cache directory: under `cache` if it is a path, else GROOMWATCH_CACHE or the user cache."""
    if isinstance(cache, str | Path):
        return Path(cache) / "embeddings"
    return Path(os.environ.get("GROOMWATCH_CACHE") or user_cache_path("groomwatch")) / "embeddings"


def is_disk_cache_enabled(cache: CacheOption) -> bool:
    return bool(os.environ.get("GROOMWATCH_CACHE") if cache is None else cache)


def clear_cache(cache: CacheOption = True) -> int:
    """Delete all cached embeddings, and return the number of bytes freed."""
    files = list(get_cache_directory(cache).glob(_CACHE_FILE_PATTERN))
    freed_bytes = sum(path.stat().st_size for path in files)
    for path in files:
        path.unlink()
    return freed_bytes


def compute_salted_keys(texts: Sequence[str], salt: bytes) -> list[bytes]:
    """Return a hash of each text. The salt prevents matching against other caches or precomputed tables."""
    salted_hash, keys = hashlib.blake2b(digest_size=16, salt=salt), []
    for text in texts:
        digest = salted_hash.copy()  # Faster than initializing the salt again.
        digest.update(text.encode())
        keys.append(digest.digest())
    return keys


class DiskCache:
    """One encoder's embeddings in SQLite. Corruption and write errors cause cache misses, never failures."""

    def __init__(self, directory: Path, encoder_key: str) -> None:
        """Use the file for `encoder_key` in `directory`. It is created on first access."""
        self.path = directory / f"{encoder_key}-v2.sqlite"
        self._is_writable = True

    def fill(self, texts: Sequence[str], vectors: Floats) -> Ints:
        """Copy the cached embeddings of the distinct `texts` into `vectors`. Return the missing rows."""
        missing, corrupt_count = np.ones(len(texts), bool), 0
        vector_bytes = vectors.shape[1] * vectors.itemsize
        with self._recover_from_errors(), self._connect() as (connection, salt):
            for start in range(0, len(texts), _KEYS_PER_QUERY):
                keys = compute_salted_keys(texts[start : start + _KEYS_PER_QUERY], salt)
                rows = dict(zip(keys, range(start, start + len(keys)), strict=True))
                placeholders = ",".join("?" * len(keys))
                stored = connection.execute(
                    f"{_SELECT_EMBEDDINGS} WHERE key IN ({placeholders})", keys
                ).fetchall()
                valid = {
                    rows[key]: vector
                    for key, vector, checksum in stored
                    if key in rows
                    and type(vector) is bytes
                    and len(vector) == vector_bytes
                    and crc32(key + vector) == checksum
                }
                corrupt_count += len(stored) - len(valid)
                found_rows = np.fromiter(valid, np.int64)
                packed = np.frombuffer(b"".join(valid.values()), vectors.dtype)
                vectors[found_rows], missing[found_rows] = packed.reshape(-1, vectors.shape[1]), False
        if corrupt_count:
            _log.warning("%d embeddings in %s are damaged and will be recomputed.", corrupt_count, self.path)
        return np.flatnonzero(missing)

    def store(self, texts: Sequence[str], vectors: Floats) -> None:
        """Store the embedding of each text as float16."""
        if not self._is_writable:
            return
        packed = map(np.ndarray.tobytes, np.asarray(vectors, np.float16))
        with self._recover_from_errors(), self._connect() as (connection, salt), connection:
            pairs = zip(compute_salted_keys(texts, salt), packed, strict=True)
            rows = ((key, vector, crc32(key + vector)) for key, vector in pairs)
            connection.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?)", rows)

    @contextmanager
    def _connect(self) -> Iterator[tuple[sqlite3.Connection, bytes]]:
        if not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        with closing(sqlite3.connect(self.path, timeout=600)) as connection:
            connection.text_factory = bytes  # Corruption can turn a blob into invalid UTF-8.
            connection.execute("PRAGMA mmap_size = 4000000000")
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchall():
                connection.executescript(f"""
                    BEGIN IMMEDIATE;
                    CREATE TABLE IF NOT EXISTS salt AS SELECT x'{secrets.token_hex(16)}' AS salt;
                    CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB, checksum INT);
                    COMMIT;
                """)
            salt = connection.execute(
                "SELECT salt FROM salt WHERE typeof(salt) = 'blob' AND length(salt) = 16"
            ).fetchone()
            if salt is None:
                raise sqlite3.DatabaseError("the salt table has no valid row")
            yield connection, salt[0]

    @contextmanager
    def _recover_from_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError, UnicodeDecodeError) as error:
            # A corrupt schema raises SQLITE_ERROR. Other operational errors come from the disk.
            is_disk_error = isinstance(error, sqlite3.OperationalError) and (
                getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) != sqlite3.SQLITE_ERROR
            )
            if not is_disk_error and not isinstance(error, OSError):
                _log.warning("The embedding cache %s is damaged and will be recreated.", self.path)
                with suppress(OSError):
                    self.path.unlink()
            elif self._is_writable:
                _log.warning(
                    "Cannot write to the embedding cache %s (%s). The job continues.", self.path, error
                )
                self._is_writable = False
