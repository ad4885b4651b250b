"""Window scores from an author classifier: the maximum over the speakers in the window."""

from collections.abc import Callable

import numpy as np

from chatcore.arrays import Floats, Ints, compute_offsets, concatenate_ranges
from chatcore.progress import create_progress_bar
from chatcore.text.sparse_sets import SparseSets

_WINDOWS_PER_BATCH = 20_000


def score_top_speakers(
    score_groups: Callable[[SparseSets], Floats], speakers: Ints, starts: Ints, ends: Ints
) -> Floats:
    """Return each window's maximum speaker score. `score_groups` gets one message group per speaker."""
    # Sorted by speaker and then time, each group is a contiguous run.
    order = np.argsort(speakers, kind="stable")
    is_same_speaker = np.diff(speakers[order], prepend=-1) == 0
    keys = np.cumsum(~is_same_speaker) * len(order) + order
    sorted_indices, previous_messages = np.empty_like(order), np.empty_like(order)
    sorted_indices[order] = np.arange(len(order))
    previous_messages[order] = np.where(is_same_speaker, np.roll(order, 1), -1)

    scores = np.zeros(len(starts))
    with create_progress_bar("Scoring", total=len(starts), unit="windows") as bar:
        for batch_start in range(0, len(starts), _WINDOWS_PER_BATCH):
            batch_starts = starts[batch_start : batch_start + _WINDOWS_PER_BATCH]
            batch_ends = ends[batch_start : batch_start + _WINDOWS_PER_BATCH]
            messages = concatenate_ranges(batch_starts, batch_ends)
            window_indices = np.repeat(np.arange(len(batch_starts)), batch_ends - batch_starts)
            is_first_of_speaker = previous_messages[messages] < batch_starts[window_indices]
            messages, window_indices = messages[is_first_of_speaker], window_indices[is_first_of_speaker]
            run_starts = sorted_indices[messages]
            run_lengths = (
                np.searchsorted(keys, keys[run_starts] - messages + batch_ends[window_indices]) - run_starts
            )
            # Consecutive windows share most groups, so each distinct group is scored once.
            runs, run_indices = np.unique(
                run_starts * (run_lengths.max() + 1) + run_lengths, return_inverse=True
            )
            run_starts, run_lengths = np.divmod(runs, run_lengths.max() + 1)
            groups = SparseSets(
                order[concatenate_ranges(run_starts, run_starts + run_lengths)],
                compute_offsets(run_lengths),
                len(order),
            )
            np.maximum.at(scores, batch_start + window_indices, score_groups(groups)[run_indices])
            bar.update(len(batch_starts))
    return scores
