"""Compiled heads on disk, so that a custom signal is compiled once."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from safetensors import SafetensorError

from chatcore.encoders.cache import get_cache_directory
from chatcore.errors import InputError
from chatcore.storage.atomic_write import write_durably
from groomwatch.signals.heads import Head


@cache
def hash_package() -> str:
    """Return a hash of this package's code, examples and weights, which determine the scores."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*")):
        if path.suffix in (".py", ".txt", ".toml", ".safetensors"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def load_or_compile_head(key: object, compile_head: Callable[[], Head]) -> Head:
    """Return the head stored under the `repr` of `key`. A missing or damaged one is compiled and stored."""
    digest = hashlib.sha256(ascii((key, hash_package())).encode()).hexdigest()
    path = get_cache_directory().with_name("signals") / f"{digest}.safetensors"
    with suppress(OSError, SafetensorError):
        return Head.load(path)
    head = compile_head()
    with suppress(OSError, InputError):  # A read-only or full disk only costs time.
        write_durably(path, head.serialize())
    return head
