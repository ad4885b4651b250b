"""The RBF kernel on binary vectors, where it depends only on the two vectors' sizes and their overlap.

An inverted index gives the overlaps of one query with all indexed vectors. A frequent word also has a dense
row, which is added with SIMD instructions. Short queries with the same subset of the most frequent words
(their *pattern*) share one pass over all vectors, and then visit only the postings of their other words.
"""

import numpy as np
from numba import njit

from chatcore.arrays import Floats, Ints, compute_group_indices, compute_offsets
from chatcore.execution.threads import map_in_threads
from chatcore.progress import create_progress_bar
from chatcore.text.sparse_sets import SparseSets

GAMMA = 2**-7

_PATTERN_WORD_COUNT = 14
_MAX_SHORT_QUERY_WORDS = 200
_MIN_DENSE_FREQUENCY = 1 / 30  # Above this document frequency, a dense row is faster than a posting list.
_KERNEL_VALUES_PER_BATCH = 50_000_000
# The relative increase of a kernel value when the overlap grows from n to n + 1.
_OVERLAP_GAINS = np.diff(np.exp(2 * GAMMA * np.arange(_MAX_SHORT_QUERY_WORDS + 1)))

# Vector sizes, word frequency ranks, dense rows, posting offsets, postings.
InvertedIndex = tuple[Ints, Ints, Ints, Ints, Ints]
Queries = tuple[Ints, Ints, Ints]  # Items, offsets, and each item's indexed word or -1.


class Kernel:
    """Evaluates the kernel between any query and each of the indexed `vectors`."""

    def __init__(self, vectors: SparseSets) -> None:
        self._sizes = vectors.sizes
        word, vector = vectors.items, compute_group_indices(vectors.offsets)
        counts = np.bincount(word, minlength=vectors.width)
        frequent = np.flatnonzero(counts > _MIN_DENSE_FREQUENCY * len(vectors))
        rank = np.full(vectors.width, -1)
        rank[frequent[np.argsort(-counts[frequent], kind="stable")]] = np.arange(len(frequent))
        dense, is_frequent = np.zeros((len(frequent), len(vectors)), np.uint8), rank[word] >= 0
        dense[rank[word[is_frequent]], vector[is_frequent]] = 1
        self._entries = (
            rank,
            dense,
            compute_offsets(counts),
            vector[np.argsort(word, kind="stable")].astype(np.uint32),
        )

    def compute_weighted_sums(self, vectors: SparseSets, columns: Ints, weights: Floats) -> Floats:
        """Return the `weights`-weighted sum of kernel values for each query in `vectors`.

        `columns` maps query items to indexed words, with -1 for a word that is not indexed.
        """
        queries, (index, kernel_table) = (vectors.items, vectors.offsets, columns), self._build_index(vectors)
        patterns, sums = _compute_query_patterns(queries, index), np.empty(len(vectors))
        order, batch_size = np.argsort(patterns, kind="stable"), 1 + _KERNEL_VALUES_PER_BATCH // len(weights)

        def score_batch(rows: Ints) -> int:
            _compute_weighted_sums(queries, rows, patterns, index, kernel_table, weights, sums)
            return len(rows)

        with create_progress_bar("Scoring", total=len(vectors), unit="vectors") as bar:
            for row_count in map_in_threads(
                score_batch, [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
            ):
                bar.update(row_count)
        return sums

    def fill_matrix(self, vectors: SparseSets, out: Floats) -> None:
        """Write the kernel matrix to `out`, with one row for each of `vectors`."""
        _fill_kernel_matrix(
            (vectors.items, vectors.offsets, np.arange(vectors.width)), *self._build_index(vectors), out
        )

    def _build_index(self, vectors: SparseSets) -> tuple[InvertedIndex, Floats]:
        """Return the inverted index, and the kernel value for each squared distance."""
        max_distance = int(self._sizes.max() + vectors.sizes.max(initial=0))
        sizes: Ints = self._sizes.astype(np.uint16 if max_distance < 2**16 else np.uint32)
        return (sizes, *self._entries), np.exp(-GAMMA * np.arange(max_distance + 1))


@njit(cache=True, nogil=True)
def _compute_query_patterns(queries: Queries, index: InvertedIndex) -> Ints:
    """Return each query's bit mask of the most frequent words, or -1 if it needs a pass of its own."""
    items, offsets, columns = queries
    sizes, rank, _, posting_offsets, _ = index
    patterns = np.empty(len(offsets) - 1, np.int16)
    for query in range(len(patterns)):
        pattern = posting_count = 0
        for i in range(offsets[query], offsets[query + 1]):
            word = columns[items[i]]
            if word >= 0 and 0 <= rank[word] < _PATTERN_WORD_COUNT:
                pattern |= 1 << rank[word]
            elif word >= 0:
                posting_count += posting_offsets[word + 1] - posting_offsets[word]
        is_short = offsets[query + 1] - offsets[query] <= _MAX_SHORT_QUERY_WORDS and posting_count < len(
            sizes
        )
        patterns[query] = pattern if is_short else -1
    return patterns


@njit(cache=True, nogil=True)
def _compute_squared_distances(
    queries: Queries, query: int, index: InvertedIndex, out: Ints, pattern_words_only: bool
) -> int:
    """Write the squared distance to each vector to `out`, and return the number of query words used."""
    items, offsets, columns = queries
    sizes, rank, dense, posting_offsets, postings = index
    for vector in range(len(out)):
        out[vector] = sizes[vector]
    word_count = 0
    for i in range(offsets[query], offsets[query + 1]):
        word = columns[items[i]]
        word_rank = rank[word] if word >= 0 else -1
        if pattern_words_only and not 0 <= word_rank < _PATTERN_WORD_COUNT:
            continue
        word_count += 1
        if word_rank >= 0:
            row = dense[word_rank]
            for vector in range(len(out)):
                out[vector] -= 2 * row[vector]
        elif word >= 0:
            for posting in postings[posting_offsets[word] : posting_offsets[word + 1]]:
                out[posting] -= 2
    for vector in range(len(out)):
        out[vector] += word_count  # Reverses any unsigned underflow above.
    return word_count


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _compute_weighted_sums(
    queries: Queries,
    rows: Ints,
    patterns: Ints,
    index: InvertedIndex,
    kernel_table: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    items, offsets, columns = queries
    sizes, rank, _, posting_offsets, postings = index
    distance = np.empty_like(sizes)
    terms = np.empty(len(sizes))
    overlap_counts = np.empty(len(sizes), np.uint8)
    pattern, base, word_count = -1, 0.0, 0
    for query in rows:
        if pattern < 0 or pattern != patterns[query]:
            pattern, base = patterns[query], 0.0
            word_count = _compute_squared_distances(queries, query, index, distance, pattern >= 0)
            for vector in range(len(sizes)):
                terms[vector] = weights[vector] * kernel_table[distance[vector]]
                base += terms[vector]
        correction = 0.0
        if pattern >= 0:
            overlap_counts[:] = 0
            for i in range(offsets[query], offsets[query + 1]):
                word = columns[items[i]]
                if word >= 0 and not 0 <= rank[word] < _PATTERN_WORD_COUNT:
                    for posting in postings[posting_offsets[word] : posting_offsets[word + 1]]:
                        correction += terms[posting] * _OVERLAP_GAINS[overlap_counts[posting]]
                        overlap_counts[posting] += 1
        out[query] = (base + correction) * kernel_table[offsets[query + 1] - offsets[query] - word_count]


@njit(cache=True, nogil=True)
def _fill_kernel_matrix(queries: Queries, index: InvertedIndex, kernel_table: Floats, out: Floats) -> None:
    distance = np.empty_like(index[0])
    for query in range(len(out)):
        _compute_squared_distances(queries, query, index, distance, False)
        for vector in range(len(distance)):
            out[query, vector] = kernel_table[distance[vector]]
