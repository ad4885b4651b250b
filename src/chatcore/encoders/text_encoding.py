"""Encoding of texts with a network: tokenization, segmentation or truncation, and pooling."""

from collections.abc import Callable, Sequence

import numpy as np

from chatcore.arrays import Floats, compute_offsets
from chatcore.encoders.subword_tokenizer import SubwordTokenizer

Network = Callable[[Sequence[Sequence[int]]], Floats]  # Maps token ids to pooled vectors.

_MAX_CHARACTERS_PER_TOKEN = 32  # Several times the typical ratio, so a shortened text still overflows.
# Beyond this count, one segment barely changes the mean, so a sample approximates it much faster.
_MAX_SEGMENTS = 64


def normalize_rows(vectors: Floats) -> Floats:
    """Return `vectors` with each row scaled to L2 norm 1."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def encode_full_texts(texts: list[str], tokenizer: SubwordTokenizer, network: Network) -> Floats:
    """Return, for each text, the normalized mean of its segments' vectors, weighted by segment length."""
    segments = [_split_ids(ids, tokenizer.max_content_length) for ids in tokenizer.encode_content(texts)]
    sequences = [tokenizer.build_sequence(segment) for text_segments in segments for segment in text_segments]
    lengths = np.array([len(tokens) for tokens in sequences], np.float32)
    first_segments = compute_offsets([len(text_segments) for text_segments in segments])[:-1]
    return normalize_rows(
        np.add.reduceat(_encode_distinct(sequences, network) * lengths[:, None], first_segments)
    )


def _split_ids(ids: list[int], length: int) -> list[list[int]]:
    """Split `ids` into segments of `length`. Beyond `_MAX_SEGMENTS`, sample evenly from first to last."""
    if len(ids) <= length:
        return [ids]
    starts: Sequence[int] = range(0, len(ids), length)
    if len(starts) > _MAX_SEGMENTS:
        starts = [starts[index] for index in np.linspace(0, len(starts) - 1, _MAX_SEGMENTS, dtype=int)]
    return [ids[start : start + length] for start in starts]


def encode_truncated_texts(texts: list[str], tokenizer: SubwordTokenizer, network: Network) -> Floats:
    """Return the vector of each truncated text. Characters far beyond the token limit are not tokenized."""
    max_characters = _MAX_CHARACTERS_PER_TOKEN * tokenizer.max_length
    kept = slice(-max_characters, None) if tokenizer.keep_end else slice(max_characters)
    contents = tokenizer.encode_content([text[kept] for text in texts])
    for row, text in enumerate(texts):
        # With a full segment of surplus tokens, the word that the slice split is never among those kept.
        if len(text) > max_characters and len(contents[row]) <= 2 * tokenizer.max_content_length:
            (contents[row],) = tokenizer.encode_content([text])
    return _encode_distinct(list(map(tokenizer.build_sequence, contents)), network)


def _encode_distinct(sequences: Sequence[Sequence[int]], network: Network) -> Floats:
    """Encode each distinct sequence once. Repetitive texts and truncated windows produce duplicates."""
    sequence_ids: dict[tuple[int, ...], int] = {}
    codes = [sequence_ids.setdefault(tuple(tokens), len(sequence_ids)) for tokens in sequences]
    return network(list(sequence_ids))[codes]
