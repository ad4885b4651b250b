"""Find conversations that also occur in another corpus, under any ids and with a few lines missing."""

from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from chatcore.arrays import Bools, Ints
from chatcore.corpus.corpus import Corpus, encode_categories
from chatcore.corpus.line_breaks import fold_lines

# A message alone, paired with the next, and paired with the one after that, which bridges a missing line.
_SHINGLE_OFFSETS = (0, 1, 2)
# A shingle in more reference conversations is a stock phrase, and gets no weight.
_MAX_DOCUMENT_FREQUENCY = 10
# About 45 characters. Unrelated conversations can share less, such as greetings, by chance.
_MIN_SHARED_WEIGHT = 120
# Of the shorter conversation's weight. Six messages with two missing still reach it.
_MIN_SHARED_FRACTION = 0.5


def find_near_duplicates(corpus: Corpus, reference: Corpus) -> tuple[Bools, Bools]:
    """Return two masks over the conversations of `corpus`: is in `reference`, and is long enough to test.

    A conversation is a set of shingles: ordered pairs of nearby messages, each weighted by its first
    message's length. The result for one conversation depends only on that conversation and `reference`.
    """
    query_messages, reference_messages = corpus.nonempty_messages, reference.nonempty_messages
    texts, codes = encode_categories(
        fold_lines(text).casefold() for text in chain(query_messages.text, reference_messages.text)
    )
    query_count = len(query_messages.conversations)
    conversation = np.concatenate(
        [query_messages.conversation, query_count + reference_messages.conversation]
    )
    conversation_indexes, keys = _compute_shingles(conversation, codes, len(texts))
    shingles, columns = np.unique(keys, return_inverse=True)
    shape = (query_count + len(reference_messages.conversations), len(shingles))
    incidence = csr_array(
        (np.ones(len(conversation_indexes), bool), (conversation_indexes, columns)), shape=shape
    ).astype(np.int64)

    weight = np.fromiter(map(len, texts), np.int64, len(texts))[shingles // (len(texts) + 1)]
    weight[incidence[query_count:].sum(axis=0) > _MAX_DOCUMENT_FREQUENCY] = 0
    totals, weighted_columns = incidence @ weight, np.flatnonzero(weight)
    shared = (
        (incidence[:query_count, weighted_columns] * weight[weighted_columns])
        @ incidence[query_count:, weighted_columns].T
    ).tocoo()
    min_totals = np.minimum(totals[shared.row], totals[query_count + shared.col])
    is_duplicate = np.zeros(query_count, bool)
    is_duplicate[
        shared.row[shared.data >= np.maximum(_MIN_SHARED_FRACTION * min_totals, _MIN_SHARED_WEIGHT)]
    ] = True
    return is_duplicate, totals[:query_count] >= _MIN_SHARED_WEIGHT


def _compute_shingles(conversation: Ints, codes: Ints, text_count: int) -> tuple[Ints, Ints]:
    """Return each shingle's conversation, and its key: first code × (text_count + 1) + second code."""
    conversation_indexes, keys = [], []
    for offset in _SHINGLE_OFFSETS:
        first = np.flatnonzero(conversation[offset:] == conversation[: max(len(conversation) - offset, 0)])
        conversation_indexes.append(conversation[first])
        keys.append(codes[first] * (text_count + 1) + (codes[first + offset] if offset else text_count))
    return np.concatenate(conversation_indexes), np.concatenate(keys)
