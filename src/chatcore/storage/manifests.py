"""Output manifests, which identify the files that Groomwatch wrote and that are unmodified.

Each output directory contains a manifest: a JSON object that maps relative paths to checksums.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from chatcore.storage.checksums import hash_file

MANIFEST_FILE = ".groomwatch.json"


def encode_manifest(checksums: Mapping[str, str]) -> bytes:
    return json.dumps(checksums, indent=1).encode() + b"\n"


def list_own_files(directory: Path) -> set[Path]:
    """Return the manifest and the unmodified files that it lists, or an empty set if it is invalid."""
    manifest_file = directory / MANIFEST_FILE
    try:
        checksums = json.loads(manifest_file.read_bytes()) if manifest_file.is_file() else None
    except ValueError, RecursionError:
        return set()
    if not isinstance(checksums, dict):
        return set()
    listed = {directory / name: checksum for name, checksum in checksums.items()}
    regular_files = (file for file in listed if file.is_file() and not file.is_symlink())
    return {manifest_file, *(file for file in regular_files if hash_file(file) == listed[file])}


def list_foreign_entries(directory: Path, own_files: set[Path]) -> list[Path]:
    """Return all entries under `directory` except `own_files` and their parent directories."""
    known = own_files.union(*(file.parents for file in own_files))
    return sorted(entry for entry in directory.rglob("*") if entry not in known or entry.is_symlink())
