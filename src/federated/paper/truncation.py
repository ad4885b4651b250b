"""Count the joined texts that the paper's limit of 512 tokens truncates."""

from collections.abc import Sequence

import numpy as np

from chatcore.arrays import Ints, compute_offsets
from chatcore.encoders import Encoder

_BATCH_SIZE = 20_000  # Texts per call. The tokenizer's output is far larger than the counts that are kept.


def count_truncated_joins(encoder: Encoder, texts: Sequence[str], starts: Ints, ends: Ints) -> int:
    """Count the joins of `texts[starts[i]:ends[i]]` that are truncated. No token spans a space."""
    if encoder.pooling != "cls":
        return 0
    tokenizer = encoder.tokenizer
    lengths = [
        len(ids)
        for start in range(0, len(texts), _BATCH_SIZE)
        for ids in tokenizer.encode_content(texts[start : start + _BATCH_SIZE])
    ]
    token_offsets = compute_offsets(lengths)
    return int(np.sum(token_offsets[ends] - token_offsets[starts] > tokenizer.max_content_length))
