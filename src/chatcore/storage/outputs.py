"""Output files and directories that are written atomically, with owner-only permissions.

An existing output is overwritten only with `force`. Even then, an input is never overwritten, and a directory
only if Groomwatch wrote all of its content. Enter these context managers before the work starts, so that an
existing path is rejected immediately.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chatcore.errors import InputError
from chatcore.storage.atomic_write import remove_abandoned_drafts, write_atomically
from chatcore.storage.checksums import compute_checksums, hash_file
from chatcore.storage.input_protection import check_output_is_not_input
from chatcore.storage.manifests import MANIFEST_FILE, encode_manifest, list_foreign_entries, list_own_files

_NON_DATA_SUFFIXES = (".html", ".tex")  # No reader parses these, even inside an input directory.


@contextmanager
def write_file_atomically(path: Path, force: bool = False) -> Iterator[Path]:
    """Yield a temporary file path, which is renamed to `path` if the block exits without an exception.

    Args:
        path: The output file.
        force: Overwrite an existing file, unless it is an input.
    """

    def check_target() -> None:
        if os.path.lexists(path):
            if not path.is_file():
                raise InputError(f"{path} is not a regular file; choose a file as the output path.")
            check_output_is_not_input(path, is_data_format=path.suffix.lower() not in _NON_DATA_SUFFIXES)
            _require_force(path, force)

    check_target()
    with write_atomically(path) as draft:
        yield draft
        check_target()


@contextmanager
def write_directory_atomically(path: Path, marker_file: str, force: bool = False) -> Iterator[Path]:
    """Yield a temporary directory, which is renamed to `path` if the block exits without an exception.

    Args:
        path: The output directory.
        marker_file: The name of a file that every output of this type contains. An existing directory
            without it is never overwritten.
        force: Overwrite an earlier output, unless it is an input or was modified.
    """

    def check_target() -> None:
        if _is_occupied(path):
            check_output_is_not_input(path, is_data_format=marker_file.endswith(".jsonl"))
            _reject_foreign_entries(path, _require_own_files(path, marker_file))
            _require_force(path, force)

    check_target()
    target = path.resolve()
    if Path.cwd().is_relative_to(target):
        raise InputError(f"{path} is or contains the working directory; choose another output directory.")
    with write_atomically(target) as draft:
        draft.mkdir()
        yield draft
        (draft / MANIFEST_FILE).write_bytes(encode_manifest(compute_checksums(draft, draft.rglob("*"))))
        check_target()


class IncrementalOutputDirectory:
    """An output directory that is written file by file, over several runs. Subdirectories are separate."""

    def __init__(self, path: Path, marker_file: str) -> None:
        self.path = path
        remove_abandoned_drafts(path)
        self._checksums = (
            compute_checksums(path, _require_own_files(path, marker_file) - {path / MANIFEST_FILE})
            if _is_occupied(path)
            else {}
        )

    def reject_foreign_files(self, *, exclude: Path) -> None:
        """Raise `InputError` for any file that Groomwatch did not write, outside the directory `exclude`."""
        directories = [self.path, *(entry for entry in self.path.rglob("*") if entry.is_dir())]
        for directory in directories:
            remove_abandoned_drafts(directory)
        _reject_foreign_entries(
            self.path, {*directories, *exclude.rglob("*")}.union(*map(list_own_files, directories))
        )

    def check_writable(self, name: str) -> None:
        """Raise `InputError` if the file `name` exists and is an input or is not in the manifest."""
        file = self.path / name
        if os.path.lexists(file):
            check_output_is_not_input(file, is_data_format=False)
            if name not in self._checksums:
                raise _build_foreign_entry_error(self.path, file)

    def write(self, name: str, content: bytes) -> None:
        """Write the file `name` atomically, and record its checksum in the manifest."""
        self.check_writable(name)
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        # The manifest is renamed directly after the file, so a full disk prevents both writes or neither.
        with (
            write_atomically(self.path / MANIFEST_FILE) as manifest,
            write_atomically(self.path / name) as draft,
        ):
            draft.write_bytes(content)
            self._checksums[name] = hash_file(draft)
            manifest.write_bytes(encode_manifest(self._checksums))


def _is_occupied(path: Path) -> bool:
    return path.exists() and not (path.is_dir() and not any(path.iterdir()))


def _require_force(path: Path, force: bool) -> None:
    if not force:
        raise InputError(f"{path} already exists; pass --force (in Python, force=True) to replace it.")


def _require_own_files(directory: Path, marker_file: str) -> set[Path]:
    if not (directory / marker_file).is_file():
        raise InputError(
            f"{directory} is not overwritten: it has no {marker_file}. Choose another output directory."
        )
    if directory / marker_file not in (own_files := list_own_files(directory)):
        raise _build_foreign_entry_error(directory, directory / marker_file)
    return own_files


def _reject_foreign_entries(directory: Path, own_files: set[Path]) -> None:
    if foreign_entries := list_foreign_entries(directory, own_files):
        raise _build_foreign_entry_error(directory, foreign_entries[0])


def _build_foreign_entry_error(directory: Path, foreign_entry: Path) -> InputError:
    return InputError(
        f"{directory} is not overwritten: it contains {foreign_entry.relative_to(directory)}, which "
        f"Groomwatch did not write or which was modified since. Choose another output directory."
    )
