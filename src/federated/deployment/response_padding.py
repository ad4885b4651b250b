"""Pads reply times. The server observes them, so they must not depend on the node's conversations."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from chatcore.corpus.corpus import Corpus
from chatcore.errors import InputError

_log = logging.getLogger(__name__)
FIRST_REPLY_FACTOR = 3  # The first reply also builds the training examples.
BYTES_PER_SECOND = 4_000_000  # Of chats.jsonl. One core processes this much in a twentieth of a second.
_RECORD_BYTES = 60  # Overhead of one message's IDs and field names.


def estimate_file_size(corpus: Corpus) -> int:
    """Estimate the size of `corpus` as chats.jsonl, in bytes."""
    return sum(map(len, corpus.text)) + _RECORD_BYTES * len(corpus)


def compute_min_reply_seconds(byte_count: int) -> float:
    """Return the minimum reply time for `byte_count` bytes of conversations, as a power of two."""
    return _double_until(1.0, byte_count / BYTES_PER_SECOND)


def resolve_reply_seconds(byte_count: int, configured_seconds: float | None) -> float:
    """Return the policy's reply time, or the minimum if it has none. Raise if it is below the minimum."""
    required_seconds = compute_min_reply_seconds(byte_count)
    remedy = (
        f"set reply_seconds = {required_seconds:g} or more in the policy, and raise --round-timeout to match"
    )
    if configured_seconds is None:
        if required_seconds > 1:
            _log.warning("The reply time reveals the approximate corpus size; to set it, %s.", remedy)
        return required_seconds
    if byte_count > configured_seconds * BYTES_PER_SECOND:
        raise InputError(
            f"reply_seconds = {configured_seconds:g} is too short to hide the corpus size; {remedy}."
        )
    return configured_seconds


@contextmanager
def pad_duration(seconds: float) -> Iterator[None]:
    """Pad the block to `seconds`, even if it raises. After an overrun, pad to a power-of-two multiple."""
    start = time.monotonic()
    try:
        yield
    finally:
        padded_seconds = _double_until(seconds, time.monotonic() - start)
        if padded_seconds > seconds:
            _log.warning("A reply needed over %g s, which the server can see; raise reply_seconds.", seconds)
        time.sleep(max(0, start + padded_seconds - time.monotonic()))


def _double_until(seconds: float, min_seconds: float) -> float:
    return seconds * 2 ** math.ceil(math.log2(max(1, min_seconds / seconds)))
