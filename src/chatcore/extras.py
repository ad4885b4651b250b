"""Errors for optional dependencies that are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from chatcore.errors import InputError

# The top-level modules that each extra in pyproject.toml provides.
EXTRA_MODULES = {
    "deploy": ("flwr", "opendp"),
    "libsvm": ("libsvm",),
    "postgres": ("psycopg",),
    "ray": ("ray", "flwr"),
    "torch": ("torch", "transformers"),
}


def has_extra(extra: str) -> bool:
    """Return whether `extra` is installed, without importing it."""
    return all(find_spec(module) is not None for module in EXTRA_MODULES[extra])


def require_extra(extra: str, feature: str) -> None:
    """Check that an extra is installed.

    Args:
        extra: A key of `EXTRA_MODULES`.
        feature: What needs it, as the subject of the error message, such as "--engine ray".

    Raises:
        InputError: The extra is missing. The message is one line, with the command that installs it.
    """
    if not has_extra(extra):
        raise InputError(
            f"{feature} needs the `{extra}` extra: run pip install '.[{extra}]' in Groomwatch's checkout."
        )


@contextmanager
def guard_extra_imports(extra: str, feature: str) -> Iterator[None]:
    """Apply `require_extra` to the module-level imports in the block."""
    require_extra(extra, feature)
    yield
