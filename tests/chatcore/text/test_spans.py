"""Span boundaries, against hand-worked values and a loop that follows the specification."""

from itertools import chain, pairwise

import numpy as np
import pytest

from chatcore.arrays import compute_offsets
from chatcore.text.spans import split_spans

TERMINATOR = ord(".")


def split_messages(messages):
    """Return the spans of each message, with one character as one token."""
    ids = np.array(list(map(ord, chain.from_iterable(messages))), np.int32)
    spans = split_spans(ids, compute_offsets(list(map(len, messages))), ids == TERMINATOR)
    texts = ["".join(map(chr, spans.ids[start:end])) for start, end in pairwise(spans.offsets)]
    return [texts[start:end] for start, end in pairwise(spans.message_offsets)]


def split_with_loop(message):
    cuts = [i + 1 for i in range(len(message) - 2) if message[i] == "." and "." not in message[i + 1 : i + 3]]
    spans = []
    for start, end in pairwise([0, *cuts, len(message)]):
        sentence = message[start:end]
        windows = [sentence[i : i + 16] for i in range(0, len(sentence) - 8, 8)]
        spans += windows if len(sentence) > 24 else [sentence]
    return spans


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("", [""]),
        ("ab.cd.", ["ab.", "cd."]),
        ("ab...cd", ["ab...", "cd"]),
        ("a.b.c.d.", ["a.b.c.d."]),
        ("ab.c", ["ab.c"]),
        ("abcdefghijklmnopqrstuvwx", ["abcdefghijklmnopqrstuvwx"]),
        ("abcdefghijklmnopqrstuvwxy", ["abcdefghijklmnop", "ijklmnopqrstuvwx", "qrstuvwxy"]),
    ],
)
def test_split_spans_single_message_gives_expected_spans(message, expected):
    assert split_messages([message]) == [expected]


def test_split_spans_no_messages_gives_no_spans():
    assert split_messages([]) == []


@pytest.mark.parametrize("terminator_rate", [0.02, 0.3])
def test_split_spans_batch_matches_loop_over_each_message(terminator_rate):
    rng = np.random.default_rng(0)
    messages = [
        "".join(np.where(rng.random(length) < terminator_rate, ".", rng.choice(list("abcdef"), length)))
        for length in rng.choice([0, 1, 2, 3, 10, 33, 90], 300)
    ]
    assert split_messages(messages) == list(map(split_with_loop, messages))
