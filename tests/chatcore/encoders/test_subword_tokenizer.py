"""Hand-worked ids. The light install runs this file too, with `tokenizers` 1.x and without transformers."""

import json

import numpy as np
import pytest

from chatcore.encoders.subword_tokenizer import SubwordTokenizer
from chatcore.encoders.text_encoding import encode_full_texts, encode_truncated_texts


def build_spec(special_tokens, **components):
    """Return a `tokenizer.json` that wraps a text in the first two of `special_tokens`."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    start, end = special_tokens[:2]
    return {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 9},
            "direction": "Right",
            "pad_to_multiple_of": None,
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": start,
        },
        "added_tokens": [{"id": i, "content": token, **flags} for i, token in enumerate(special_tokens)],
        "normalizer": None,
        "post_processor": {"type": "BertProcessing", "cls": [start, 0], "sep": [end, 1]},
        "decoder": None,
        **components,
    }


WORDPIECE_TOKENS = ["[CLS]", "[SEP]", "[UNK]", "a", "b", "c", "##s", "[", "]", "SEP"]
WORDPIECE = build_spec(
    WORDPIECE_TOKENS[:3],
    pre_tokenizer={"type": "BertPreTokenizer"},
    model={
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {token: i for i, token in enumerate(WORDPIECE_TOKENS)},
    },
)
UNIGRAM = build_spec(
    ["<s>", "</s>", "<unk>"],
    pre_tokenizer={"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True},
    model={
        "type": "Unigram",
        "unk_id": 2,
        "vocab": [["<s>", 0], ["</s>", 0], ["<unk>", 0], *([character, -5] for character in "▁</s>a")],
    },
)


@pytest.mark.parametrize(
    ("text", "keep_end", "expected"),
    [
        ("", False, [0, 1]),
        ("a bs", False, [0, 3, 4, 6, 1]),
        ("a b c a b", False, [0, 3, 4, 5, 1]),
        ("a b c a b", True, [0, 5, 3, 4, 1]),
        ("[SEP]", False, [0, 7, 9, 8, 1]),
        ("z", False, [0, 2, 1]),
    ],
)
def test_encode_wordpiece_gives_expected_ids(text, keep_end, expected):
    assert SubwordTokenizer(WORDPIECE, 5, keep_end, False).encode([text]) == [expected]


@pytest.mark.parametrize(
    ("split_special", "expected"), [(True, [0, 3, 8, 4, 5, 6, 7, 4, 6, 7, 1]), (False, [0, 3, 8, 1, 0, 1])]
)
def test_encode_unigram_splits_typed_special_tokens_on_request(split_special, expected):
    assert SubwordTokenizer(UNIGRAM, 20, False, split_special).encode(["a</s><s>"]) == [expected]


def test_encode_unigram_with_pre_tokenizer_sequence_splits_typed_special_tokens():
    steps = [{"type": "WhitespaceSplit"}, UNIGRAM["pre_tokenizer"]]
    spec = UNIGRAM | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    assert SubwordTokenizer(spec, 20, False, True).encode(["a  <s>"]) == [[0, 3, 8, 3, 4, 6, 7, 1]]


def test_save_keeps_special_token_split(tmp_path):
    tokenizer = SubwordTokenizer(UNIGRAM, 20, True, True)
    tokenizer.save(tmp_path / "tokenizer.json")
    loaded = SubwordTokenizer(json.loads((tmp_path / "tokenizer.json").read_bytes()), 20, True, False)
    assert loaded.encode(["a</s>"]) == [[0, 3, 8, 4, 5, 6, 7, 1]]


@pytest.mark.parametrize(
    ("encode", "keep_end", "expected"),
    [
        (encode_full_texts, False, [(0, 3, 4, 1), (0, 5, 3, 1), (0, 5, 1)]),
        (encode_truncated_texts, False, [(0, 3, 4, 1)]),
        (encode_truncated_texts, True, [(0, 3, 5, 1)]),
    ],
)
def test_encode_long_text_passes_expected_sequences_to_network(encode, keep_end, expected):
    received = []

    def run_network(sequences):
        received.extend(sequences)
        return np.ones((len(sequences), 2), np.float32)

    encode(["a b c a c"], SubwordTokenizer(WORDPIECE, 4, keep_end, False), run_network)
    assert received == expected
