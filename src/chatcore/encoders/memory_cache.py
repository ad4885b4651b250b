"""An in-memory cache of recent embeddings, so that a job encodes each text once. It stores no text."""

import secrets
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from chatcore.arrays import Floats, Ints
from chatcore.encoders.cache import compute_salted_keys

_MIN_CAPACITY = 20_000  # In vectors: about 20 MB with the default encoder.
_RETAINED_CALLS = 20  # Detectors embed 100,000 messages per call, and PAN12 has two million.
_MAX_BYTES = 2_000_000_000
_ENTRY_OVERHEAD_BYTES = 200  # Python's memory use for each entry, excluding the vector.


class MemoryCache:
    """A FIFO cache whose capacity scales with the largest call, never with the number of calls.

    A batch job makes large calls and repeats them. A live stream makes small calls indefinitely.
    """

    def __init__(self) -> None:
        self._salt = secrets.token_bytes(16)
        self._vectors: OrderedDict[bytes, bytes] = OrderedDict()
        self._capacity = 0

    def __len__(self) -> int:
        return len(self._vectors)

    def fill(self, texts: Sequence[str], vectors: Floats) -> Ints:
        """Copy the cached embeddings of the distinct `texts` into `vectors`. Return the missing rows."""
        cached = list(map(self._vectors.get, compute_salted_keys(texts, self._salt)))
        is_cached = np.fromiter(map(bool, cached), bool, len(cached))
        packed = np.frombuffer(b"".join(filter(None, cached)), vectors.dtype)
        vectors[is_cached] = packed.reshape(-1, vectors.shape[1])
        missing = np.flatnonzero(~is_cached)
        max_capacity = _MAX_BYTES // (vectors.shape[1] * vectors.itemsize + _ENTRY_OVERHEAD_BYTES)
        self._capacity = min(max(self._capacity, _MIN_CAPACITY, _RETAINED_CALLS * len(missing)), max_capacity)
        return missing

    def store(self, texts: Sequence[str], vectors: Floats) -> None:
        """Store the embedding of each text, and evict the oldest entries beyond the capacity."""
        self._vectors.update(
            zip(compute_salted_keys(texts, self._salt), map(np.ndarray.tobytes, vectors), strict=True)
        )
        while len(self._vectors) > self._capacity:
            self._vectors.popitem(last=False)
