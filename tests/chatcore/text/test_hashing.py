import zlib

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from chatcore.text.hashing import HashedLinearModel, build_idf_vectors, compute_idf, hash_tokens
from chatcore.text.tokenization import tokenize

BUCKET_COUNT = 2**20  # Large enough that the test words do not collide.


def hash_texts(texts, word_buckets=BUCKET_COUNT, pair_buckets=0):
    return hash_tokens(tokenize(texts, str.split), word_buckets, pair_buckets)


def list_rows(sets):
    return [sorted(row.tolist()) for row in np.split(sets.items, sets.offsets[1:-1])]


def split_words_and_pairs(text):
    words = text.split()
    return [*words, *map(" ".join, zip(["^", *words], words, strict=False))]


@pytest.mark.parametrize(("pairs", "analyzer"), [(0, str.split), (BUCKET_COUNT, split_words_and_pairs)])
def test_build_idf_vectors_equals_sklearn_up_to_column_order(pairs, analyzer):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{n % 30}" for n in rng.zipf(1.3, rng.integers(9))) for _ in range(80)]
    sets, oracle = hash_texts(texts, BUCKET_COUNT, pairs), TfidfVectorizer(analyzer=analyzer, binary=True)
    idf, expected = compute_idf(sets), oracle.fit_transform(texts)
    actual = build_idf_vectors(sets, idf)
    np.testing.assert_allclose(np.sort(idf[np.unique(sets.items)]), np.sort(oracle.idf_), rtol=1e-6)
    np.testing.assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray(), atol=1e-6)


def test_hash_tokens_keeps_crc32_buckets_of_saved_models():
    tea, time = zlib.crc32(b"tea"), zlib.crc32(b"time")
    assert list_rows(hash_texts(["tea time tea", ""], 1000)) == [sorted([tea % 1000, time % 1000]), []]
    pairs = [1000 + (tea >> 8) % 500, 1000 + ((tea * 1_000_003 + time) >> 8) % 500]
    assert list_rows(hash_texts(["tea time"], 1000, 500)) == [sorted([tea % 1000, time % 1000, *pairs])]


def test_hash_tokens_pairs_are_ordered_and_stay_within_text():
    forward, backward, again = list_rows(
        hash_texts(["tea time", "time tea", "tea time"], BUCKET_COUNT, BUCKET_COUNT)
    )
    assert forward == again
    assert forward[:2] == backward[:2]
    assert not set(forward[2:]) & set(backward[2:])


def test_compute_scores_equals_hand_worked_values():
    sets, idf, weights = hash_texts(["tea time", "tea", ""], 1000), np.zeros(1000), np.zeros((1000, 1))
    buckets = [zlib.crc32(word) % 1000 for word in (b"tea", b"time")]
    idf[buckets], weights[buckets, 0] = [3, 4], [10, -5]
    assert HashedLinearModel(idf, weights).compute_scores(sets)[:, 0] == pytest.approx(
        [0.6 * 10 - 0.8 * 5, 10, 0]
    )


def test_compute_scores_with_zero_idf_is_zero():
    assert (
        not HashedLinearModel(np.zeros(1000), np.ones((1000, 1)))
        .compute_scores(hash_texts(["tea time", "tea", ""], 1000))
        .any()
    )


def test_linear_model_with_mismatched_shapes_is_rejected():
    with pytest.raises(ValueError, match=r"idf has shape \(4,\) and weights has shape \(5, 1\)"):
        HashedLinearModel(np.ones(4), np.ones((5, 1)))


def test_compute_scores_with_wrong_bucket_count_is_rejected():
    with pytest.raises(ValueError, match="5 buckets, but the model has 4"):
        HashedLinearModel(np.ones(4), np.ones((4, 1))).compute_scores(hash_texts(["tea"], 5))
