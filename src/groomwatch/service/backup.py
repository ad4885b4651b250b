"""Backs up a store while the service runs. The result is itself a store."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from chatcore.errors import InputError
from chatcore.storage.atomic_write import write_atomically
from chatcore.storage.checksums import verify_checksums
from chatcore.storage.manifests import MANIFEST_FILE
from groomwatch.database.directory import ensure_store_directory, is_store_directory
from groomwatch.database.repositories import models
from groomwatch.database.snapshot import copy_snapshot
from groomwatch.database.store import connect_without_lock
from groomwatch.service.tokens import TOKENS_FILE
from groomwatch.service.webhook import SECRET_FILE


def back_up_store(
    store: Path, output_directory: Path, database: str | None = None, output_database: str | None = None
) -> None:
    """Write a new store with a snapshot of the database, its models, the tokens and the webhook's secret.

    Args:
        store: The STORE directory.
        output_directory: A missing or empty directory. It is written only if the backup is complete.
        database: The store's PostgreSQL URL, or None for SQLite.
        output_database: The URL of an empty PostgreSQL database for the copy, or None for SQLite.
    """
    if not is_store_directory(store):
        raise InputError(f"{store} is not a store.")
    target = output_directory.resolve()
    if target.is_relative_to(store.resolve()):
        raise InputError(f"{output_directory} is inside the store; choose another output directory.")
    if target.exists() and any(target.iterdir()):
        raise InputError(f"{output_directory} is not empty; choose a new directory for each backup.")
    with write_atomically(target) as draft:
        copy_snapshot(store, database, ensure_store_directory(draft), output_database)
        for name in (TOKENS_FILE, SECRET_FILE):
            if (store / name).exists():
                shutil.copyfile(store / name, draft / name)
        with connect_without_lock(draft, output_database) as connection:
            model_names = [model["name"] for model in models.list_models(connection)]
        for name in model_names:
            _copy_model(store / "models" / name, draft / "models" / name)


def _copy_model(source: Path, target: Path) -> None:
    """Copy a model, which an admin may be deleting. A model's files never change otherwise."""
    with suppress(FileNotFoundError):
        shutil.copytree(source, target)
    manifest_file = target / MANIFEST_FILE
    try:
        verify_checksums(manifest_file, json.loads(manifest_file.read_bytes()))
    except FileNotFoundError, ValueError, InputError:
        raise InputError(f"{source} is damaged, or was deleted during the backup.") from None
