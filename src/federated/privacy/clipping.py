"""L2 norm clipping. A vector that is not finite is treated as zero."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from chatcore.arrays import Floats


def compute_clip_factors(norms: Floats, bound: float) -> Floats:
    """Return the factors that clip vectors with these `norms` to `bound`.

    The factor of a non-finite norm is 0. The caller must also zero that vector, since 0 times NaN is NaN.
    """
    return np.where(np.isfinite(norms), bound / np.maximum(norms, bound), 0)


def clip_updates(updates: Floats, bound: float) -> tuple[Floats, Floats]:
    """Return the updates `[clients, ...]` clipped to the norm `bound`, and their original norms."""
    flat = updates.reshape(len(updates), math.prod(updates.shape[1:]))
    with np.errstate(over="ignore", invalid="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", flat, flat, dtype=np.float64))
    finite = np.isfinite(norms)
    if not finite.all():
        flat, norms = np.where(finite[:, None], flat, 0), np.where(finite, norms, 0)
    return (flat * compute_clip_factors(norms, bound)[:, None]).reshape(updates.shape), norms


class ClippedSum(NamedTuple):
    """The statistics that the server needs from a group of clients' updates."""

    total: Floats  # The sum of the clipped updates.
    norms: Floats  # Each update's norm before clipping; 0 for a client without data.

    @classmethod
    def from_updates(cls, updates: Floats, bound: float) -> ClippedSum:
        clipped, norms = clip_updates(updates, bound)
        return cls(clipped.sum(axis=0), norms)

    @classmethod
    def merge(cls, parts: Iterable[ClippedSum], shape: tuple[int, ...]) -> ClippedSum:
        total = np.zeros(shape)
        norms: list[Floats] = [np.zeros(0)]
        for part in parts:
            total += part.total
            norms.append(part.norms)
        return cls(total, np.concatenate(norms))
