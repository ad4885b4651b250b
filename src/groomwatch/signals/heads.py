"""A head compiled from labelled sentences: a custom signal, or a correction to a built-in signal's logit.

It is a Gaussian kernel on the frozen encoder's embedding, plus a weight for each token id and pair of ids.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save
from scipy import sparse

from chatcore.arrays import Floats, Ints
from groomwatch.signals.token_sequences import TokenSequences

KERNEL_GAMMA = 3
_ID_BITS = 24
_BOUNDARY = 2**_ID_BITS - 2  # Stands for the start or the end of a sentence in a pair.
_BATCH_SIZE = 4_096


def compute_kernel(embeddings: Floats, anchors: Floats) -> Floats:
    return np.exp(KERNEL_GAMMA * (embeddings.astype(np.float32) @ anchors.astype(np.float32).T - 1))


def extract_terms(tokens: TokenSequences) -> tuple[Ints, Ints]:
    """Return the sentence index and the key of each token and each pair of adjacent tokens."""
    ids, indices = tokens.ids.astype(np.int64), np.arange(len(tokens))
    first, second = (
        np.insert(ids, tokens.offsets[:-1], _BOUNDARY),
        np.insert(ids, tokens.offsets[1:], _BOUNDARY),
    )
    rows = np.concatenate([np.repeat(indices, tokens.lengths), np.repeat(indices, tokens.lengths + 1)])
    return rows, np.concatenate([ids, (first + 1) << _ID_BITS | second])


def build_term_matrix(tokens: TokenSequences, term_keys: Ints) -> sparse.csr_array:
    """Return whether each sentence has each of the sorted `term_keys`."""
    rows, keys = extract_terms(tokens)
    columns = np.searchsorted(term_keys, keys).clip(max=len(term_keys) - 1)
    known = term_keys[columns] == keys
    counts = np.ones(known.sum(), np.float32), (rows[known], columns[known])
    return sparse.csr_array(counts, shape=(len(tokens), len(term_keys))).sign()


@dataclass(frozen=True)
class Head:
    """The logit is the sum of `score_terms` and `score_embeddings`."""

    term_keys: Ints
    term_weights: Floats
    anchors: Floats  # The embeddings of the support vectors.
    anchor_weights: Floats
    bias: Floats  # One element.

    def score_terms(self, tokens: TokenSequences) -> Floats:
        return build_term_matrix(tokens, self.term_keys) @ self.term_weights + self.bias

    def score_embeddings(self, embeddings: Floats) -> Floats:
        batches = np.split(embeddings, range(_BATCH_SIZE, len(embeddings), _BATCH_SIZE))
        return np.concatenate(
            [compute_kernel(batch, self.anchors) @ self.anchor_weights for batch in batches]
        )

    def serialize(self) -> bytes:
        return save({name: np.ascontiguousarray(array) for name, array in vars(self).items()})

    @classmethod
    def load(cls, path: Path) -> Head:
        return cls(**load_file(path))
