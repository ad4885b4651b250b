"""SHA-256 checksums of files. They detect accidental corruption, not tampering."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from chatcore.errors import InputError


def hash_file(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def compute_checksums(directory: Path, paths: Iterable[Path]) -> dict[str, str]:
    """Return the checksum of each file in `paths`, keyed by its path relative to `directory`."""
    files = sorted(path for path in paths if path.is_file())
    return {file.relative_to(directory).as_posix(): hash_file(file) for file in files}


def verify_checksums(manifest_file: Path, checksums: Mapping[str, str]) -> None:
    """Raise `InputError` if a file is missing or has a different checksum.

    Args:
        manifest_file: The file from which `checksums` were read.
        checksums: The expected checksums, keyed by path relative to the directory of `manifest_file`.
    """
    for name, expected in checksums.items():
        file = manifest_file.parent / name
        if not file.is_file():
            raise InputError(f"{file} is missing, but {manifest_file.name} lists it.")
        if hash_file(file) != expected:
            raise InputError(
                f"{file} is damaged: its checksum differs from the one in {manifest_file.name}, so it was "
                "truncated, modified or replaced after it was written."
            )
