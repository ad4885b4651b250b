"""Tracking of the running command's input paths, so that no output overwrites one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from chatcore.errors import InputError

_input_paths: ContextVar[list[Path]] = ContextVar("inputs")


@contextmanager
def input_protection_scope() -> Iterator[None]:
    """Open a scope in which no output may overwrite a path that is passed to `protect_input`."""
    token = _input_paths.set([*_input_paths.get([])])
    try:
        yield
    finally:
        _input_paths.reset(token)


def protect_input(path: Path) -> None:
    """Register a file or directory as an input until the enclosing `input_protection_scope` exits."""
    _input_paths.get([]).append(path)


def check_output_is_not_input(output: Path, is_data_format: bool) -> None:
    """Raise `InputError` if `output` is or contains a registered input, including through a link.

    Args:
        output: An existing path that is about to be overwritten.
        is_data_format: Whether a reader could parse `output`. If so, it is also rejected inside an input
            directory.
    """
    for input_path in _input_paths.get([]):
        descendants = [entry for entry in input_path.rglob("*") if is_data_format or entry.is_symlink()]
        for source in filter(Path.exists, [input_path, *descendants]):
            resolved = source.resolve()
            if any(path.exists() and output.samefile(path) for path in (resolved, *resolved.parents)):
                raise InputError(
                    f"Writing {output} would replace the input {source}; choose another output path."
                )
