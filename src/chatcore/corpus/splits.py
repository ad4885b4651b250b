"""Author-disjoint splits (Peersman et al., section 2)."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from chatcore.arrays import Bools, Ints
from chatcore.corpus.corpus import Corpus, Labels


def compute_author_clusters(corpus: Corpus, is_service: Bools | None = None) -> Ints:
    """Return each conversation's cluster, from 0. Conversations that share an author share a cluster.

    Authors that `is_service` marks, such as bots, do not link conversations.
    """
    conversation_count = len(corpus.conversations)
    node_count = conversation_count + len(corpus.authors)
    linking_rows = slice(None) if is_service is None else ~is_service[corpus.author]
    edges = (corpus.conversation[linking_rows], conversation_count + corpus.author[linking_rows])
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1][:conversation_count]


def split_by_author(
    corpus: Corpus,
    labels: Labels,
    fractions: Sequence[float],
    seed: int,
    is_service: Bools | None = None,
    positive_fractions: Sequence[float] | None = None,
) -> Ints:
    """Return each conversation's split index. All conversations of an author cluster get the same one.

    Args:
        corpus: The conversations.
        labels: Determine which clusters are positive.
        fractions: The relative sizes of the splits.
        seed: Seeds the order in which clusters are assigned.
        is_service: Marks the authors that do not link conversations.
        positive_fractions: The relative sizes for positive clusters, if different from `fractions`.
    """
    cluster = compute_author_clusters(corpus, is_service)
    sizes = np.bincount(cluster)
    positive = np.bincount(cluster, labels.mark_positive_conversations(corpus)) > 0
    split_index = np.zeros(len(sizes), np.int64)
    rng = np.random.default_rng(seed)
    for stratum, stratum_fractions in ((positive, positive_fractions or fractions), (~positive, fractions)):
        bounds = np.cumsum(stratum_fractions) / np.sum(stratum_fractions)
        members = rng.permutation(np.flatnonzero(stratum))
        midpoints = np.cumsum(sizes[members]) - sizes[members] / 2
        split_index[members] = np.searchsorted(bounds, midpoints / sizes[members].sum())
    return split_index[cluster]
