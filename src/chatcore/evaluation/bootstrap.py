"""A paired bootstrap: every statistic of a corpus is computed under the same resamples.

A statistic is an array of draws: the point estimate at index 0, then one value per resample.
"""

from collections.abc import Sequence

import numpy as np

from chatcore.arrays import Floats, Ints

Draws = dict[str, Floats]

MAX_CLUSTER_SIZE, MAX_CLUSTER_FRACTION = 200, 0.05  # A cluster is split if it exceeds both.
_GROUP_BATCH_SIZE = 4_096  # Groups per batch, so that the weights are never all unpacked at once.
_RESAMPLE_BATCH_SIZE = 64  # Resamples generated per batch.


class Bootstrap:
    """Resampling weights of a corpus's conversations.

    Args:
        group_indices: The zero-based group of each conversation. A group is resampled as a unit.
        resample_count: The number of resamples.
    """

    def __init__(self, group_indices: Ints, resample_count: int) -> None:
        self._group_indices = group_indices
        self.group_count = int(group_indices.max(initial=-1)) + 1
        rng = np.random.default_rng(0)
        # Two 4-bit multiplicities per byte. One exceeds 15 with probability 1e-14, and is then capped.
        self._draw_count, self._packed_weights = (
            1 + resample_count,
            np.empty((self.group_count, resample_count // 2 + 1), np.uint8),
        )
        for start in range(0, self._draw_count, _RESAMPLE_BATCH_SIZE):
            block = np.ones((_RESAMPLE_BATCH_SIZE, self.group_count), np.uint8)
            for draw in range(max(start, 1), min(start + _RESAMPLE_BATCH_SIZE, self._draw_count)):
                multiplicities = np.bincount(
                    rng.integers(self.group_count, size=self.group_count), minlength=self.group_count
                )
                block[draw - start] = np.minimum(multiplicities, 15)
            columns = self._packed_weights[:, start // 2 : (start + _RESAMPLE_BATCH_SIZE) // 2]
            columns[:] = (block[::2] | (block[1::2] << 4))[: columns.shape[1]].T

    def get_weights(self, conversations: Ints) -> Ints:
        """Return the multiplicity of each conversation (rows) in each draw (columns)."""
        return self._unpack_weights(self._group_indices[conversations])

    def _unpack_weights(self, groups: Ints) -> Ints:
        packed = self._packed_weights[groups].astype("<u2")
        return ((packed | (packed << 4)) & 0x0F0F).view(np.uint8)[:, : self._draw_count]

    def count_items(self, conversations: Ints) -> Floats:
        """Return the number of items in each draw, given each item's conversation index."""
        groups, item_counts = np.unique(self._group_indices[conversations], return_counts=True)
        counts = np.zeros(self._draw_count)
        for start in range(0, len(groups), _GROUP_BATCH_SIZE):
            batch = slice(start, start + _GROUP_BATCH_SIZE)
            counts += np.einsum(
                "g,gd->d", item_counts[batch].astype(np.int32), self._unpack_weights(groups[batch])
            )
        return counts


def split_oversized_clusters(cluster_indices: Ints) -> tuple[Ints, int]:
    """Split oversized clusters into single conversations.

    A chat room's regular authors can link half a corpus into one cluster. Resampling it as a unit would
    measure only whether that cluster was drawn.

    Returns:
        The group index of each conversation, and the number of conversations in split clusters.
    """
    is_oversized = np.bincount(cluster_indices)[cluster_indices] > max(
        MAX_CLUSTER_SIZE, MAX_CLUSTER_FRACTION * len(cluster_indices)
    )
    groups = np.where(is_oversized, len(cluster_indices) + np.arange(len(cluster_indices)), cluster_indices)
    return np.unique(groups, return_inverse=True)[1], int(is_oversized.sum())


def compute_percentile_interval(draws: Floats) -> tuple[float, float] | None:
    """Return the 95% percentile interval over the resamples in which the statistic is not NaN."""
    defined = draws[1:][~np.isnan(draws[1:])]
    if not len(defined):
        return None
    low, high = np.quantile(defined, [0.025, 0.975]).tolist()
    return low, high


def compute_p_value(differences: Floats) -> float:
    """Return the two-sided p-value: twice the fraction of resamples on the rarer side of zero."""
    resampled = differences[1:]
    tail_count = min(np.count_nonzero(resampled <= 0), np.count_nonzero(resampled >= 0))
    return min(1.0, 2 * (int(tail_count) + 1) / (len(resampled) + 1))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return Holm's step-down adjusted p-values, in input order."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()
