"""The warning rule: warn at the first message where enough of the last ten windows are positive.

A window is positive if its score reaches the threshold. The required count is the skepticism (Vogt, Leser and
Akbik 2021). The rule therefore holds at a message if and only if the skepticism-th highest of the last ten
scores reaches the threshold. That score is the message's *level*. Every function here derives from
`_compute_level`.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from chatcore.arrays import Floats, Ints, compute_group_indices
from chatcore.progress import create_progress_bar

WARNING_HISTORY_SIZE = 10
DEFAULT_SKEPTICISM = 5
_BLOCK_MESSAGE_COUNT = 20_000  # Bounds the memory of the materialized score histories.


def _compute_level(recent_scores: Floats, skepticism: int | Ints) -> Floats:
    """Return the `skepticism`-th highest score along the last axis, for each `skepticism` given."""
    return np.sort(recent_scores, axis=-1)[..., -skepticism]


def _gather_recent_scores(scores: Floats, offsets: Ints, message_indices: Ints) -> tuple[Ints, Floats]:
    """Return each message's conversation index and last ten scores, with -inf for missing scores."""
    conversation_indices = compute_group_indices(offsets)
    # Pads the start of each conversation.
    slots = np.arange(len(scores)) + (WARNING_HISTORY_SIZE - 1) * (conversation_indices + 1)
    padded = np.full(len(scores) + WARNING_HISTORY_SIZE * len(offsets), -np.inf)
    padded[slots] = np.where(np.isnan(scores), -np.inf, scores)
    histories = np.lib.stride_tricks.sliding_window_view(padded, WARNING_HISTORY_SIZE)
    return conversation_indices[message_indices], histories[
        slots[message_indices] - (WARNING_HISTORY_SIZE - 1)
    ]


def compute_warning_latencies(
    scores: Floats, offsets: Ints, threshold: float, skepticism: int = DEFAULT_SKEPTICISM
) -> Ints:
    """Return each conversation's 1-based warning position, or 0 for none. A NaN score is not positive."""
    candidates = np.flatnonzero(scores >= threshold)  # The rule can first hold only at a positive window.
    conversation_indices, recent_scores = _gather_recent_scores(scores, offsets, candidates)
    is_triggered = _compute_level(recent_scores, skepticism) >= threshold
    warned_conversations, first = np.unique(conversation_indices[is_triggered], return_index=True)
    latencies = np.zeros(len(offsets) - 1, np.int64)
    latencies[warned_conversations] = candidates[is_triggered][first] - offsets[warned_conversations] + 1
    return latencies


def compute_warning_levels(
    scores: Floats, offsets: Ints, skepticism: int | Ints = DEFAULT_SKEPTICISM
) -> Floats:
    """Return the highest threshold at which each conversation raises a warning, or -inf if none does.

    If `skepticism` is an array, the result has one column for each value.
    """
    levels = np.full((len(offsets) - 1, *np.shape(skepticism)), -np.inf)
    block_starts = np.unique(offsets[:-1] // _BLOCK_MESSAGE_COUNT, return_index=True)[1]
    for first, end in pairwise([*block_starts.tolist(), len(levels)]):
        block_scores = scores[offsets[first] : offsets[end]]
        block_offsets = offsets[first : end + 1] - offsets[first]
        _, recent_scores = _gather_recent_scores(block_scores, block_offsets, np.arange(len(block_scores)))
        is_nonempty = np.diff(block_offsets) > 0
        levels[first:end][is_nonempty] = np.maximum.reduceat(
            _compute_level(recent_scores, skepticism), block_offsets[:-1][is_nonempty]
        )
    return levels


def score_decisive_windows(
    score_windows: Callable[[Ints], Floats],
    offsets: Ints,
    threshold: float,
    skepticism: int = DEFAULT_SKEPTICISM,
) -> Floats:
    """Call `score_windows` only on window indices that can change a warning. Other scores are NaN."""
    scores = np.full(offsets[-1], np.nan)

    def iterate_required_windows(first_window: int, end_window: int) -> Iterator[int]:
        """Yield one conversation's windows to score. The caller fills `scores` before resuming."""
        # Bounds on each window's score, after -inf padding for the start of the conversation.
        padding = WARNING_HISTORY_SIZE - 1
        upper_bounds, lower_bounds = np.full((2, padding + end_window - first_window), -np.inf)
        upper_bounds[padding:] = np.inf
        for start in range(end_window - first_window):
            history = slice(start, start + WARNING_HISTORY_SIZE)
            while _compute_level(upper_bounds[history], skepticism) >= threshold:
                if _compute_level(lower_bounds[history], skepticism) >= threshold:
                    return
                # A later window is part of more future decisions. Among those that are part of all remaining
                # decisions, the earliest is the shortest and so the cheapest.
                unscored = start + np.flatnonzero(upper_bounds[history] > lower_bounds[history])
                in_last_history = unscored[unscored >= len(upper_bounds) - WARNING_HISTORY_SIZE]
                slot = int(in_last_history[0] if len(in_last_history) else unscored[-1])
                window = first_window + slot - padding
                yield window
                upper_bounds[slot] = lower_bounds[slot] = np.fmax(scores[window], -np.inf)

    iterators = [
        iterate_required_windows(first_window, end_window) for first_window, end_window in pairwise(offsets)
    ]
    with create_progress_bar("Deciding", total=len(iterators), unit="chats") as bar:
        while iterators:
            requested = {
                window: iterator for iterator in iterators if (window := next(iterator, None)) is not None
            }
            bar.update(len(iterators) - len(requested))
            iterators = list(requested.values())
            if requested:
                windows = np.array(list(requested))
                scores[windows] = score_windows(windows)
    return scores
