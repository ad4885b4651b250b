"""Feature hashing of words and word pairs, and IDF-weighted sparse vectors of the features."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from chatcore.arrays import Floats, Ints
from chatcore.text.sparse_sets import SparseSets
from chatcore.text.tokenization import Tokens

PAIR_MULTIPLIER = 1_000_003  # A prime, so that a pair's hash depends on the order of its words.
_MAX_IDF = 6.0  # The IDF of a word that occurs in one message of 400.


def hash_tokens(tokens: Tokens, word_buckets: int, pair_buckets: int = 0) -> SparseSets:
    """Return the set of hash buckets of each text.

    Args:
        tokens: The tokenized texts.
        word_buckets: The number of buckets for words.
        pair_buckets: The number of additional buckets for pairs of adjacent words. The first word of a text
            is paired with a start marker.
    """
    if not pair_buckets:
        return SparseSets.from_rows(
            (tokens.hash_words() % word_buckets).astype(np.int32)[tokens.ids], tokens.offsets, word_buckets
        )
    return hash_token_ids(tokens.hash_words(), tokens.ids, tokens.offsets, word_buckets, pair_buckets)


def hash_token_ids(
    hashes: Ints, ids: Ints, offsets: Ints, word_buckets: int, pair_buckets: int
) -> SparseSets:
    """Return the buckets of each text's tokens and token pairs. `hashes` has a 32-bit hash for each id."""
    items = _hash_words_and_pairs(hashes, ids, offsets, word_buckets, pair_buckets)
    return SparseSets.from_rows(items, 2 * offsets, word_buckets + pair_buckets)


@njit(cache=True, nogil=True)
def _hash_words_and_pairs(
    hashes: Ints, ids: Ints, offsets: Ints, word_buckets: int, pair_buckets: int
) -> Ints:
    items = np.empty(2 * len(ids), np.int32)
    for text_index in range(len(offsets) - 1):
        previous_hash = 0
        for i in range(offsets[text_index], offsets[text_index + 1]):
            word_hash = hashes[ids[i]]
            items[2 * i] = word_hash % word_buckets
            items[2 * i + 1] = (
                word_buckets + ((previous_hash * PAIR_MULTIPLIER + word_hash) >> 8) % pair_buckets
            )
            previous_hash = word_hash
    return items


def compute_idf(sets: SparseSets) -> Floats:
    """Return each bucket's smoothed inverse document frequency (IDF), as scikit-learn defines it."""
    counts = np.bincount(sets.items, minlength=sets.width)
    return (1 + np.log((1 + len(sets)) / (1 + counts))).astype(np.float32)


def compute_capped_idf(sets: SparseSets) -> Floats:
    """Return the IDF, shifted to 0 for a bucket in every set, and capped so that names do not dominate."""
    return np.minimum(compute_idf(sets) - 1, _MAX_IDF)


def build_idf_vectors(sets: SparseSets, idf: Floats) -> csr_array:
    """Return one row for each set, with its buckets weighted by `idf`. Non-empty rows have L2 norm 1."""
    values = _compute_unit_values(sets.items, sets.offsets, idf)
    return csr_array((values, sets.items, sets.offsets.astype(np.int32)), shape=(len(sets), sets.width))


@njit(cache=True, nogil=True)
def _compute_unit_values(items: Ints, offsets: Ints, idf: Floats) -> Floats:
    values = np.zeros(len(items), np.float32)
    for row in range(len(offsets) - 1):
        squared_norm = 0.0
        for i in range(offsets[row], offsets[row + 1]):
            values[i] = idf[items[i]]
            squared_norm += np.float64(values[i]) ** 2
        if squared_norm > 0:
            for i in range(offsets[row], offsets[row + 1]):
                values[i] /= np.sqrt(squared_norm)
    return values


@dataclass(frozen=True)
class HashedLinearModel:
    """A linear model on the output of `build_idf_vectors`."""

    idf: Floats  # [buckets]
    weights: Floats  # [buckets, outputs]

    def __post_init__(self) -> None:
        if self.idf.ndim != 1 or self.weights.ndim != 2 or len(self.weights) != len(self.idf):
            raise ValueError(
                f"idf has shape {self.idf.shape} and weights has shape {self.weights.shape}, "
                "but they must be (buckets,) and (buckets, outputs)"
            )

    def compute_scores(self, sets: SparseSets) -> Floats:
        """Return the model's outputs, with shape [sets, outputs]."""
        if sets.width != len(self.idf):  # Numba code does not check array bounds.
            raise ValueError(f"sets has {sets.width} buckets, but the model has {len(self.idf)}")
        return build_idf_vectors(sets, self.idf) @ self.weights
