"""Split tokenized messages into spans, so that added sentences do not change the features of the others."""

from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Bools, Ints, compute_group_indices, compute_offsets, concatenate_ranges

SENTENCE_TERMINATORS = ".?!…。？！؟।"
# A sentence of more tokens is covered by overlapping windows, since a writer can omit punctuation.
MAX_SENTENCE_TOKENS = 24
WINDOW_TOKENS, WINDOW_STRIDE = 16, 8


@dataclass(frozen=True)
class Spans:
    """Span `s` has the token ids `ids[offsets[s]:offsets[s + 1]]`. Every message has at least one span."""

    ids: Ints
    offsets: Ints
    message_offsets: Ints  # Message `m` has the spans `message_offsets[m]:message_offsets[m + 1]`.

    def __len__(self) -> int:
        return len(self.offsets) - 1


def split_spans(ids: Ints, offsets: Ints, is_terminator: Bools) -> Spans:
    """Split messages into sentences, and long sentences into overlapping windows.

    A sentence ends at a terminator that two other tokens follow. So "?!", "p.m." and a full stop after every
    word do not produce fragments. A message without tokens has one empty span.

    Args:
        ids: The token ids of all messages.
        offsets: The offsets of the messages in `ids`.
        is_terminator: Whether each entry of `ids` is in `SENTENCE_TERMINATORS`.
    """
    starts: Ints = np.flatnonzero(is_terminator[:-2] & ~is_terminator[1:-1] & ~is_terminator[2:]) + 1
    messages = np.searchsorted(offsets, starts - 1, side="right") - 1
    is_inside = starts + 1 < offsets[messages + 1]
    sentence_offsets = np.insert(offsets, messages[is_inside] + 1, starts[is_inside])
    first_sentences = compute_offsets(1 + np.bincount(messages[is_inside], minlength=len(offsets) - 1))

    lengths = np.diff(sentence_offsets)
    is_long = lengths > MAX_SENTENCE_TOKENS
    first_spans = compute_offsets(np.where(is_long, 1 - (WINDOW_TOKENS - lengths) // WINDOW_STRIDE, 1))
    sentences = compute_group_indices(first_spans)
    starts = sentence_offsets[sentences] + WINDOW_STRIDE * (
        np.arange(len(sentences)) - first_spans[sentences]
    )
    ends = np.minimum(
        starts + np.where(is_long, WINDOW_TOKENS, lengths)[sentences], sentence_offsets[sentences + 1]
    )
    return Spans(
        ids[concatenate_ranges(starts, ends)], compute_offsets(ends - starts), first_spans[first_sentences]
    )
