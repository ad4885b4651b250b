"""Loads a node's data again when its files change."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chatcore.corpus.shards import AUTHORS_FILE, CONVERSATIONS_FILE
from chatcore.errors import InputError, convert_file_errors
from federated.deployment.party_directories import VERDICT_FILES

_log = logging.getLogger(__name__)
POLL_SECONDS = 2.0


class DataReloader[T]:
    """Holds in `snapshot` the latest successful result of `load_snapshot`, which reads `directory`."""

    def __init__(self, directory: Path, load_snapshot: Callable[[], T]) -> None:
        self._directory, self._load_snapshot = directory, load_snapshot
        self._file_versions = self._get_file_versions()
        self.snapshot = load_snapshot()

    def reload_if_changed(self) -> None:
        """Replace `snapshot` if a file has changed. Data that would fail at startup is logged, not used."""
        if (file_versions := self._get_file_versions()) == self._file_versions:
            return
        self._file_versions = file_versions
        try:
            with convert_file_errors():
                self.snapshot = self._load_snapshot()
        except InputError as error:
            _log.error("This node keeps its previous data: %s", error)
        else:
            _log.info("This node has loaded its changed data, for the next run.")

    @contextmanager
    def reload_in_background(self) -> Iterator[None]:
        """Reload in a thread during the block. A reply that waited for the encoder would reveal a change."""
        is_stopped = threading.Event()

        def poll_files() -> None:
            while not is_stopped.wait(POLL_SECONDS):
                self.reload_if_changed()

        threading.Thread(target=poll_files, daemon=True).start()
        try:
            yield
        finally:
            is_stopped.set()

    def _get_file_versions(self) -> dict[str, tuple[int, int, int]]:
        versions = {}
        for name in (CONVERSATIONS_FILE, AUTHORS_FILE, *VERDICT_FILES):
            with suppress(OSError):
                status = (self._directory / name).stat()
                versions[name] = status.st_ino, status.st_size, status.st_mtime_ns
        return versions
