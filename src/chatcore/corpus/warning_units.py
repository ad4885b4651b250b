"""Which conversations and segments count as units of early warning (Vogt, Leser and Akbik 2021)."""

import numpy as np

from chatcore.arrays import Bools, Ints
from chatcore.corpus.corpus import Corpus

MIN_UNIT_MESSAGES = 6  # Only non-empty messages count.
MAX_SEGMENT_MESSAGES = 150  # PANC drops a longer segment.


def has_min_messages(offsets: Ints) -> Bools:
    """Mark the conversations or segments that are long enough to be units of early warning."""
    return np.diff(offsets) >= MIN_UNIT_MESSAGES


def find_warning_units(messages: Corpus) -> tuple[Ints, Ints]:
    """Return the start and end index of each unit in `messages`, a corpus without empty messages."""
    offsets = messages.segment_offsets
    is_unit = has_min_messages(offsets)
    if messages.segment is not None:
        is_unit &= np.diff(offsets) <= MAX_SEGMENT_MESSAGES
    return offsets[:-1][is_unit], offsets[1:][is_unit]
