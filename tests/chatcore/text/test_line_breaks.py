"""Messages keep their line breaks, and everything that released versions computed from text ignores them."""

import hashlib
import random

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus, clean_messages, clean_text
from chatcore.corpus.duplicates import MessageKey
from chatcore.corpus.line_breaks import fold_lines
from chatcore.text.normalization import normalize_homoglyphs
from chatcore.text.tokenization import tokenize


@pytest.fixture(scope="module")
def raw_texts():
    rng = random.Random(0)
    fragments = [
        "tea",
        "é",
        "e\u0301",
        "сat",
        "555",
        "0188",
        ".",
        " ",
        "\t",
        "\n",
        "\r\n",
        "\u2028",
        "\u200b",
        "🎈",
    ]
    return ["".join(rng.choices(fragments, k=rng.randrange(12))) for _ in range(2_000)]


def test_from_columns_multiline_message_keeps_line_breaks():
    corpus = Corpus.from_columns("c", "a", [" eggs \r\n\r\n  brown  bread\n"])
    assert corpus.text == ["eggs\nbrown bread"]


def test_clean_messages_folded_equals_clean_text(raw_texts):
    assert list(map(fold_lines, clean_messages(raw_texts))) == list(map(clean_text, raw_texts))


def test_tokenize_line_breaks_change_no_token(raw_texts):
    kept = tokenize(normalize_homoglyphs(clean_messages(raw_texts)))
    folded = tokenize(normalize_homoglyphs(list(map(clean_text, raw_texts))))
    assert [kept[row] for row in range(len(kept))] == [folded[row] for row in range(len(folded))]


def test_fingerprint_multiline_message_hashes_folded_text():
    numbers = np.array([0, 1, 0, 1, 0, 1], "<i8")  # Offsets, segment offsets, the author and the line.
    expected = hashlib.sha256(b"c\na\neggs bread\n" + numbers.tobytes()).hexdigest()
    assert Corpus.from_columns("c", "a", ["eggs\nbread"]).fingerprint == expected


def test_compute_digest_line_breaks_change_nothing():
    kept, folded = (MessageKey("1", "a", "", text) for text in ("eggs\nbread", "eggs bread"))
    assert kept.compute_digest() == folded.compute_digest()
