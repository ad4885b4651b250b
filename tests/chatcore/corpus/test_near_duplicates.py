from dataclasses import replace

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus
from chatcore.corpus.near_duplicates import find_near_duplicates


@pytest.mark.parametrize("seed", range(3))
def test_find_near_duplicates_ignores_ids_case_and_missing_lines(train_data, test_data, seed):
    corpus, rng = train_data[0], np.random.default_rng(seed)
    is_copied = rng.random(400) < 0.5
    message_mask = is_copied[corpus.conversation]
    for min_length in (6, 8):
        message_mask[
            rng.integers(corpus.offsets[:-1], corpus.offsets[1:])[np.diff(corpus.offsets) >= min_length]
        ] = False
    rows = np.flatnonzero(message_mask)
    reference = Corpus.from_columns(
        map(str, corpus.conversation[rows]), "x" * len(rows), (corpus.text[row].upper() for row in rows)
    )
    assert (find_near_duplicates(corpus, reference)[0] == is_copied).all()
    assert not find_near_duplicates(corpus, test_data[0])[0].any()


def test_find_near_duplicates_ignores_short_greeting():
    greeting = Corpus.from_columns("g" * 6, "ababab", ["hi", "hello", "how are you?", "fine", "bye", "bye!"])
    assert not find_near_duplicates(greeting, greeting)[0].any()


SCRIPT = [f"Step {step}: please choose one of the options from the menu below" for step in range(8)]
SINGLE_SCRIPT = Corpus.from_columns("s" * 8, "b" * 8, SCRIPT)
REPEATED_SCRIPT = Corpus.from_columns(np.arange(20).repeat(8).astype(str), "b" * 160, SCRIPT * 20)


def test_find_near_duplicates_ignores_text_that_is_frequent_in_reference():
    assert find_near_duplicates(SINGLE_SCRIPT, SINGLE_SCRIPT)[0].all()
    assert not find_near_duplicates(SINGLE_SCRIPT, REPEATED_SCRIPT)[0].any()


def test_find_near_duplicates_ignores_empty_conversation():
    assert not find_near_duplicates(replace(SINGLE_SCRIPT, text=[""] * 8), REPEATED_SCRIPT)[0].any()
