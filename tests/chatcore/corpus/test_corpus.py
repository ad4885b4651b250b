import random
import unicodedata

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus, Labels, clean_texts


def make_interleaved_corpus():
    return Corpus.from_columns(
        "ababa", ["ann", "cy", "bo", "ann", "ann"], [" hi\r\n there", "yo", " ", "ok", "cafe\u0301"]
    )


def test_from_columns_interleaved_messages_are_grouped_and_cleaned():
    corpus = make_interleaved_corpus()
    assert list(corpus.text) == ["hi\nthere", "", "café", "yo", "ok"]
    assert [corpus.authors[a] for a in corpus.author] == ["ann", "bo", "ann", "cy", "ann"]
    assert corpus.line.tolist() == [1, 2, 3, 1, 2]
    assert corpus.offsets.tolist() == [0, 3, 5]


def test_nonempty_messages_keep_original_line_numbers():
    nonempty_messages = make_interleaved_corpus().nonempty_messages
    assert (nonempty_messages.line.tolist(), nonempty_messages.offsets.tolist()) == ([1, 3, 1, 2], [0, 2, 4])


def test_select_one_conversation_equals_corpus_of_only_it():
    alone = Corpus.from_columns("bb", ["cy", "ann"], ["yo", "ok"])
    corpus = make_interleaved_corpus()
    assert corpus.select(np.array([False, True])).fingerprint == alone.fingerprint
    assert alone.fingerprint != corpus.fingerprint


def test_segment_offsets_include_segment_starts():
    corpus = Corpus.from_columns("aaabb", "xyxzz", "12345", segment=[0, 0, 1, 0, 0])
    assert corpus.segment_offsets.tolist() == [0, 2, 3, 5]


def test_corpus_columns_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        make_interleaved_corpus().author[0] = 1


def test_corpus_repr_omits_text():
    assert "there" not in repr(make_interleaved_corpus())


def test_labels_conversation_with_target_author_is_positive():
    assert Labels(frozenset({"cy"})).mark_positive_conversations(make_interleaved_corpus()).tolist() == [
        False,
        True,
    ]


def test_clean_texts_random_texts_match_scalar_cleaning():
    rng, alphabet = random.Random(0), [*"ab" * 20, *"   \t\n\x1c\x00\x85\xa0\u2003\u0301é😀"]
    texts = ["".join(rng.choices(alphabet, k=rng.randrange(6))) for _ in range(10_000)]
    assert clean_texts(texts) == [unicodedata.normalize("NFC", " ".join(text.split())) for text in texts]


def test_from_columns_fingerprint_is_independent_of_interleaving():
    rng = random.Random(0)
    rows = [
        (f"c{conversation}", f"a{rng.randrange(9)}", f"t{line}", line)
        for conversation in range(6)
        for line in range(8)
    ]
    first_rows = rows[::8]
    interleaved_rows = first_rows + rng.sample([row for row in rows if row not in first_rows], 42)

    def compute_fingerprint(rows):
        conversation, author, text, line = zip(*rows, strict=True)
        return Corpus.from_columns(conversation, author, text, line=line).fingerprint

    assert compute_fingerprint(rows) == compute_fingerprint(interleaved_rows)
