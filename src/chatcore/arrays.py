"""Array type aliases, and operations on consecutive groups that are delimited by offsets."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]


def compute_offsets(sizes: ArrayLike) -> Ints:
    """Return offsets such that group `g` is `offsets[g]:offsets[g + 1]`."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def compute_group_indices(offsets: Ints) -> Ints:
    """Return the group index of each item."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def sum_by_group(groups: Ints, values: Floats | Bools, group_count: int) -> Floats:
    """Return the sum of `values` in each group. `groups` holds the group index of each value."""
    return np.bincount(groups, values, group_count).astype(np.float64, copy=False)


def max_by_group(groups: Ints, values: Floats, group_count: int) -> Floats:
    """Return the maximum of `values` in each group, or -inf for an empty group."""
    maxima = np.full(group_count, -np.inf)
    np.maximum.at(maxima, groups, values)
    return maxima


def find_last_indices(groups: Ints) -> Ints:
    """Return the index of the last item in each run of equal, non-negative group indices."""
    return np.flatnonzero(np.diff(groups, append=-1))


def concatenate_ranges(starts: Ints, ends: Ints) -> Ints:
    """Return the concatenation of `range(start, end)` for all pairs of `starts` and `ends`."""
    offsets = compute_offsets(ends - starts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)


def sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))
