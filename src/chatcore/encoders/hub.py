"""Downloads from the Hugging Face Hub. Files that are already cached cause no network request."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import constants, try_to_load_from_cache
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from chatcore.encoders.file_layout import (
    CONFIG_PATTERNS,
    WEIGHT_PATTERNS,
    glob_files,
    has_weights,
    list_missing_parts,
)
from chatcore.errors import InputError
from chatcore.execution.environment import build_child_environment

# httpcore2 2.19 raises OverflowError for a timeout beyond poll()'s limit of 24 days.
_MAX_TIMEOUT_SECONDS = 86_400


def resolve_snapshot(name: str, revision: str | None) -> Path:
    """Return the model's directory in the Hub cache, named after its commit. Download any missing files."""
    error_context = f"The encoder {name} is not a directory"
    with _convert_download_errors(error_context):
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    if isinstance(config, str):
        directory = Path(config).parent
        # A vocabulary file alone does not specify whether to lower-case.
        if not list_missing_parts(directory) and glob_files(
            directory, ["tokenizer.json", "tokenizer_config.json"]
        ):
            return directory
        error_context, revision = f"Part of the encoder {name} is missing from {directory}", directory.name
    with _convert_download_errors(error_context):
        directory = _download(name, revision, CONFIG_PATTERNS)
        for patterns in WEIGHT_PATTERNS:
            if not has_weights(directory):
                _download(name, directory.name, patterns)
    return directory


def fetch_optional_file(name: str, commit: str, file: str) -> None:
    """Download `file` into the snapshot if the model has it. The Hub cache records which files exist."""
    if try_to_load_from_cache(name, file, revision=commit) is not None:  # Cached, or known to be absent.
        return
    from huggingface_hub import get_cached_repo_tree

    with suppress(CachedRepoTreeNotFoundError):
        if all(entry.path != file for entry in get_cached_repo_tree(name, revision=commit)):
            return
    with _convert_download_errors(f"The encoder {name} may have a {file}"):
        _download(name, commit, ["config.json", file])
        # Raises if the Hub was unreachable, which `snapshot_download` does not report.
        get_cached_repo_tree(name, revision=commit)


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """Download the files that match `patterns`, and return the snapshot's directory.

    This runs in a child process, with telemetry disabled. The library reads that setting once, on import, and
    the host program may have imported it already.
    """
    from huggingface_hub import snapshot_download
    from loky import ProcessPoolExecutor

    environment = build_child_environment(
        HF_HUB_CACHE=constants.HF_HUB_CACHE,
        HF_HUB_OFFLINE=str(constants.HF_HUB_OFFLINE),
        HF_HUB_ETAG_TIMEOUT=str(min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)),
        HF_HUB_DOWNLOAD_TIMEOUT=str(min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)),
    )
    executor = ProcessPoolExecutor(1, env=environment)
    try:
        return Path(
            executor.submit(snapshot_download, name, revision=revision, allow_patterns=patterns).result()
        )
    finally:
        executor.shutdown(kill_workers=True)  # After Ctrl-C, do not wait for the download.


@contextmanager
def _convert_download_errors(error_context: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # huggingface_hub propagates the errors of its HTTP and transfer clients.
        raise InputError(
            f"{error_context}, and it could not be downloaded ({type(error).__name__})."
        ) from None
