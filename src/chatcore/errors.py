"""The exception for errors that the user can correct."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Invalid input or an impossible request. The message names the file and the cause, never chat text."""


def format_os_error(error: OSError) -> str:
    """Return a one-line message with the file name, if any, and the cause of `error`."""
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}." if error.filename else f"{cause}."


@contextmanager
def convert_file_errors() -> Iterator[None]:
    """Convert an `OSError` that names a file to an `InputError`. Also usable as a decorator."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        raise InputError(format_os_error(error)) from None
