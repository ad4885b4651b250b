"""Sliding windows, each a non-empty message and up to 49 before it, and their length penalty."""

from collections.abc import Sequence

import numpy as np

from chatcore.arrays import Floats, Ints, compute_group_indices, sigmoid
from chatcore.detection.model_files import Thresholds

WINDOW_SIZE = 50
MAX_FILLER_CHARACTERS = 6  # As in "ok" or "hahaha".
FILLER_LENGTH = 1 / 16  # A power of two, so that sums are exact however a stream is batched.


def compute_window_starts(offsets: Ints) -> Ints:
    """Return the start index of the window that ends at each message. No window crosses an offset."""
    return np.maximum(np.arange(offsets[-1]) - (WINDOW_SIZE - 1), offsets[compute_group_indices(offsets)])


def compute_length_increments(texts: Sequence[str]) -> Floats:
    """Return each message's length increment. Fillers count less, so that padding cannot lower a score."""
    return np.where(
        np.fromiter(map(len, texts), np.int64, len(texts)) > MAX_FILLER_CHARACTERS, 1.0, FILLER_LENGTH
    )


def compute_window_positions(offsets: Ints, lengths: Floats) -> Floats:
    """Return the inclusive cumulative sum of `lengths` within each conversation or segment."""
    cumulative_lengths = np.append(0, np.cumsum(lengths))
    return cumulative_lengths[1:] - cumulative_lengths[offsets[compute_group_indices(offsets)]]


def compute_length_penalties(positions: Floats, thresholds: Thresholds) -> Floats:
    """Return the amount to subtract from each window's logit.

    It is `max(0, length_offset + length_penalty * log(position / usual_length))` beyond `usual_length`, and 0
    up to it.
    """
    relative_positions = positions / max(thresholds.usual_length, 1)
    return np.maximum(
        thresholds.length_offset + thresholds.length_penalty * np.log(relative_positions), 0
    ) * (relative_positions > 1)


def compute_finite_logits(scores: Floats) -> Floats:
    """Return the logit of each score, which is finite for 0 and 1 too."""
    clipped_scores = np.clip(scores.astype(float), np.nextafter(0, 1), np.nextafter(1, 0))
    return np.log(clipped_scores) - np.log1p(-clipped_scores)


def apply_length_penalty(scores: Floats, positions: Floats, thresholds: Thresholds) -> Floats:
    """Lower the scores of late windows, since each additional window can raise a false alarm."""
    penalties = compute_length_penalties(positions, thresholds)
    is_penalized = penalties > 0
    if not is_penalized.any():
        return scores
    penalized_scores = scores.astype(float)
    penalized_scores[is_penalized] = sigmoid(
        compute_finite_logits(scores[is_penalized]) - penalties[is_penalized]
    )
    return penalized_scores
