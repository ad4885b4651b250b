"""Tokenization of batches into subword ids, and embeddings of id sequences."""

from itertools import pairwise

import numpy as np
import pytest

from chatcore.encoders import Encoder

TEXTS = ["How was work today?", "", "call 555 0100 ... or  not", "café 🙂 [SEP]", "two\nlines"]


@pytest.fixture(scope="module")
def encoder(tiny_encoder):
    return Encoder(tiny_encoder, "mean")


def test_tokenize_texts_batch_matches_tokenizer_on_whole_texts(encoder):
    ids, offsets = encoder.tokenize_texts(TEXTS)
    actual = [ids[start:end].tolist() for start, end in pairwise(offsets)]
    assert actual == encoder.tokenizer.encode_content(TEXTS)


def test_embed_token_ids_of_texts_matches_embed(encoder):
    actual = encoder.embed_token_ids(*encoder.tokenize_texts(TEXTS))
    np.testing.assert_allclose(actual, encoder.embed(TEXTS), atol=1e-3)


def test_find_token_ids_punctuation_gives_ids_of_those_tokens(encoder):
    expected = sorted(ids[0] for ids in encoder.tokenizer.encode_content([".", "?"]))
    assert encoder.tokenizer.find_token_ids(".?") == expected
