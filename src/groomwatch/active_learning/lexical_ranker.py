"""Ranks conversations by the unigrams and bigrams of the reviewed ones. It raises no warnings.

The score is the sum of four z-scores, which fail on different inputs:

- a linear SVM on all of a conversation's words, weighted by idf, which suits evidence that is spread out;
- the same, weighted by keyness, which drops the words that the confirmed cases share only by their topic;
- the same as the first, with the clear keywords counted apart, so that a long text does not dilute them;
- the keyness of the one strongest message, which suits sparse evidence.

The constants were chosen together, on the training sets of the stand-in tasks. A single SVM on all four
feature sets needs about a tenth more reviews on two of those three tasks, and a tenth fewer on the other.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.special import xlogy

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus
from chatcore.text.hashing import build_idf_vectors, compute_idf, hash_tokens
from chatcore.text.normalization import normalize_homoglyphs
from chatcore.text.sparse_sets import SparseSets
from chatcore.text.tokenization import tokenize
from groomwatch.active_learning.svm import compute_mean_and_std, fit_svm
from pan12.tuned.profiles import BIGRAM_BUCKETS, UNIGRAM_BUCKETS

BACKGROUND_SIZE = 3_000  # Unreviewed conversations, which estimate document frequencies.
_PRESUMED_NEGATIVE_COUNT = 1_000  # Resampled in each run, so that no hidden positive stays a negative.
_PRIOR_CLEARED_COUNT = 20  # The background's weight in a word's base rate, in cleared conversations.
_MIN_KEYNESS = 0.3  # Added to each word's keyness, so that one confirmed case is enough.
_KEYWORD_THRESHOLD = 2.0  # About the 5% significance level.
_KEYWORD_NORM = 0.3  # Of the keywords' part of a vector, relative to 1 for all words.


@dataclass(frozen=True)
class _TermFeatures:
    message_terms: SparseSets
    conversation_terms: SparseSets
    offsets: Ints

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> _TermFeatures:
        sets = hash_tokens(tokenize(normalize_homoglyphs(corpus.text)), UNIGRAM_BUCKETS, BIGRAM_BUCKETS)
        return cls(
            sets,
            sets.union_rows(SparseSets(np.arange(len(corpus)), corpus.offsets, len(corpus))),
            corpus.offsets,
        )


@dataclass(frozen=True)
class LexicalRanker:
    # For each hash bucket:
    idf: Floats
    keyness: Floats
    emphasis: Floats  # The second SVM's term weights.
    # The SVMs' weights, scaled to z-scores. The first and third share their vectors, and so are summed.
    idf_weights: Floats
    emphasis_weights: Floats
    presence_weights: Floats
    peak_weight: float
    score_mean: float = 0.0
    score_std: float = 1.0

    @classmethod
    def fit(cls, corpus: Corpus, confirmed: Bools, reviewed: Bools) -> LexicalRanker:
        """Fit the ranker. The conversations that are not `reviewed` must be a random sample."""
        features = _TermFeatures.from_corpus(corpus)
        terms = features.conversation_terms
        is_shared = np.bincount(terms.items, minlength=terms.width) > 1
        idf, keyness = compute_idf(terms), compute_keyness(terms, confirmed, reviewed & ~confirmed)
        emphasis = is_shared * (keyness + np.float32(_MIN_KEYNESS))
        keywords = np.maximum(keyness - _KEYWORD_THRESHOLD, 0)
        keywords *= _KEYWORD_NORM / (np.sqrt(np.mean(_build_presence_matrix(terms) @ keywords**2)) or 1)

        shuffled_rows = np.random.default_rng(int(reviewed.sum())).permutation(np.flatnonzero(~reviewed))
        rows = np.concatenate([np.flatnonzero(reviewed), shuffled_rows[:_PRESUMED_NEGATIVE_COUNT]])

        def fit_standardized_weights(vectors: csr_array, cost: float, max_unreviewed_weight: float) -> Floats:
            vectors.eliminate_zeros()
            weights = fit_svm(vectors[rows], confirmed[rows], reviewed[rows], cost, max_unreviewed_weight)
            return weights / compute_mean_and_std(vectors @ weights)[1]

        tfidf = csr_array(build_idf_vectors(terms, idf).multiply(is_shared))
        joint = csr_array(hstack([tfidf, _build_presence_matrix(terms).multiply(keywords)], format="csr"))
        joint_tfidf, joint_keywords = np.split(fit_standardized_weights(joint, 0.3, 500), 2)
        ranker = cls(
            idf,
            keyness,
            emphasis,
            idf_weights=fit_standardized_weights(tfidf, 0.5, 200) + joint_tfidf,
            emphasis_weights=fit_standardized_weights(build_idf_vectors(terms, emphasis).copy(), 0.3, 200),
            presence_weights=joint_keywords * keywords,
            peak_weight=1 / compute_mean_and_std(_compute_peak_keyness(features, keyness))[1],
        )
        score_mean, score_std = compute_mean_and_std(ranker._score_features(features))
        return replace(ranker, score_mean=score_mean, score_std=score_std)

    def score_conversations(self, corpus: Corpus) -> Floats:
        """Return a z-score for each conversation, which depends on that conversation alone."""
        return self._score_features(_TermFeatures.from_corpus(corpus)) if len(corpus) else np.zeros(0)

    def _score_features(self, features: _TermFeatures) -> Floats:
        terms = features.conversation_terms
        total = (
            build_idf_vectors(terms, self.idf) @ self.idf_weights
            + build_idf_vectors(terms, self.emphasis) @ self.emphasis_weights
            + _build_presence_matrix(terms) @ self.presence_weights
            + self.peak_weight * _compute_peak_keyness(features, self.keyness)
        )
        return (total - self.score_mean) / self.score_std


def compute_keyness(terms: SparseSets, confirmed: Bools, cleared: Bools) -> Floats:
    """Return each word's log-likelihood ratio for being above its base rate in confirmed conversations.

    The base rate is the higher of the rates in all other conversations and in the cleared ones, which are
    hard negatives. One occurrence is discounted, since each conversation has words that no other has.
    """
    in_confirmed, in_cleared, in_others = (
        np.bincount(terms.take(np.flatnonzero(mask)).items, minlength=terms.width)
        for mask in (confirmed, cleared, ~confirmed)
    )
    repeated = np.flatnonzero(in_confirmed > 1)
    base_rate = (in_others[repeated] + 1) / (np.sum(~confirmed) + 2)
    base_rate = np.maximum(
        base_rate,
        (in_cleared[repeated] + _PRIOR_CLEARED_COUNT * base_rate) / (cleared.sum() + _PRIOR_CLEARED_COUNT),
    )
    hits, trials = in_confirmed[repeated] - 1, max(int(confirmed.sum()) - 1, 1)
    rate = hits / trials
    ratio = xlogy(hits, rate / base_rate) + xlogy(trials - hits, (1 - rate) / (1 - base_rate))
    keyness = np.zeros(terms.width, np.float32)
    keyness[repeated] = np.where(rate > base_rate, ratio, 0)
    return keyness


def _build_presence_matrix(sets: SparseSets) -> csr_array:
    ones = np.ones(len(sets.items), np.float32)
    return csr_array((ones, sets.items, sets.offsets.astype(np.int32)), shape=(len(sets), sets.width))


def _compute_peak_keyness(features: _TermFeatures, keyness: Floats) -> Floats:
    return np.maximum.reduceat(
        _build_presence_matrix(features.message_terms) @ keyness, features.offsets[:-1]
    )
