import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.splits import compute_author_clusters, split_by_author


def test_compute_author_clusters_follows_chains_of_shared_authors():
    cluster = compute_author_clusters(Corpus.from_columns("aabbccd", "uvvwwxy", "1234567"))
    assert cluster[0] == cluster[1] == cluster[2] != cluster[3]


@pytest.mark.parametrize("seed", range(5))
def test_split_by_author_is_disjoint_and_keeps_fractions(seed):
    rng = np.random.default_rng(seed)
    corpus = Corpus.from_columns(
        np.arange(2000).astype(str).repeat(2), rng.integers(40_000, size=4000).astype(str), ["hi"] * 4000
    )
    labels = Labels(frozenset(corpus.authors[::30]))
    split_index = split_by_author(corpus, labels, [3, 1], seed)
    assert not set(corpus.select(split_index == 0).authors) & set(corpus.select(split_index == 1).authors)
    assert split_index.mean() == pytest.approx(0.25, abs=0.01)
    assert split_index[labels.mark_positive_conversations(corpus)].mean() == pytest.approx(0.25, abs=0.04)
