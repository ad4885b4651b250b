"""Find a late message's position in its conversation. Times are parsed as the file readers parse them."""

from collections.abc import Sequence
from itertools import chain

import msgspec
import numpy as np

from chatcore.readers.times import has_date, parse_times


class TranscriptEnd(msgspec.Struct, array_like=True, gc=False):
    """What a new message is compared with, to tell whether it is late without reading the transcript."""

    line: int = 0  # The highest line number.
    time: str | None = ""  # The latest dated time; empty if there is none, and None if it is unknown.
    is_numbered: bool = False  # The sender gave line numbers, which take precedence over times.
    reorder_count: int = 0  # How often a late message was placed far from the end.


def find_unsorted(sequences: Sequence[Sequence[str]]) -> list[bool]:
    """Return, for each sequence of dated times, whether time may run backwards in it."""
    if not sequences:
        return []
    interpretations = parse_times(list(chain.from_iterable(sequences)))
    if not interpretations:  # The sequences have different formats, or one cannot be parsed.
        return [len(sequences) > 1 and find_unsorted([times])[0] for times in sequences]
    owners = np.repeat(np.arange(len(sequences)), list(map(len, sequences)))
    runs_backwards = (np.diff(interpretations) < 0).any(axis=0) & (np.diff(owners) == 0)
    return np.isin(np.arange(len(sequences)), owners[1:][runs_backwards]).tolist()


def merge_by_time(times: Sequence[str], stored_count: int, *, is_file: bool) -> tuple[list[int], str]:
    """Return the indexes of a conversation's messages in transcript order, and the latest of their times.

    The stored messages keep their order. A message with no date stays after its predecessor. If the times
    cannot be parsed, or the order depends on whether the day or the month comes first, nothing moves.

    Args:
        times: The times of the stored messages in transcript order, then those of the new ones.
        stored_count: How many of `times` belong to stored messages.
        is_file: The new messages keep their order too, because a reader has decided it.
    """
    dated_times = [time if has_date(time) else "" for time in times]
    results = []
    for parsed in parse_times(dated_times):
        seconds = np.nan_to_num(parsed, nan=-np.inf)
        stored, new = np.maximum.accumulate(seconds[:stored_count]), seconds[stored_count:]
        if is_file and np.isfinite(new).any():
            new = np.maximum(np.maximum.accumulate(new), new[np.isfinite(new)][0])
        sort_keys = np.concatenate([stored, new])
        predecessors = np.maximum.accumulate(np.arange(len(times)) * np.isfinite(sort_keys))
        order = np.argsort(sort_keys[predecessors], kind="stable")
        results.append((order.tolist(), dated_times[seconds.argmax()]))
    if results and results[0][0] == results[-1][0]:
        return results[0]
    return list(range(len(times))), next(filter(None, reversed(dated_times)), "")
