"""Creates and validates the STORE directory."""

from pathlib import Path

from chatcore.errors import InputError

_MARKER_FILE = "groomwatch-store"


def is_store_directory(directory: Path) -> bool:
    return (directory / _MARKER_FILE).exists()


def ensure_store_directory(directory: Path) -> Path:
    """Create `directory` with mode 0700 if it is missing, and reject one that holds unrelated files."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
    if not is_store_directory(directory):
        if {entry.name for entry in directory.iterdir()} - {"lost+found", _MARKER_FILE}:
            raise InputError(f"{directory} holds other files and is not a store; pass a new directory.")
        directory.chmod(0o700)
        (directory / _MARKER_FILE).touch(0o600)
    return directory
