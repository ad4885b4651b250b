"""Rescores the top conversations by the mean embedding of their messages.

It finds paraphrases, which matters most while few cases are known. Encoding every conversation would take
minutes, so each training run encodes more of them within a fixed budget.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched, takewhile

import numpy as np

from chatcore.arrays import Floats, compute_offsets
from chatcore.corpus.corpus import Corpus
from chatcore.text.normalization import normalize_homoglyphs
from groomwatch.active_learning.svm import compute_mean_and_std, fit_svm

EmbedFunction = Callable[[Sequence[str]], Floats]

# Characters encoded in a training run: about 3,000 messages, or four seconds on two cores.
_CHARACTER_BUDGET = 200_000
_MESSAGE_OVERHEAD = 15  # The fixed cost of encoding a message, in characters.
_MAX_MESSAGES = 40  # Sampled from a conversation.
_MAX_CHARACTERS = 300  # Kept of a message.
_MAX_CACHE_SIZE = 50_000  # About 40 MB with the default encoder.
_LOAD_BATCH_SIZE = 200  # Conversations.
_BACKGROUND_SIZE = 1_000  # Random conversations, which are presumed negative.
_MIN_BACKGROUND_SIZE = 10
_SVM_COST, _MAX_UNREVIEWED_WEIGHT = 0.1, 200


class EmbeddingRanker:
    """Caches the mean embeddings in memory only, since they are as sensitive as the text."""

    def __init__(self, embed: EmbedFunction, load_corpus: Callable[[Iterable[str]], Corpus]) -> None:
        self._embed, self._load_corpus = embed, load_corpus
        self._cache: dict[str, tuple[Floats, int]] = {}  # Mean embedding and message count, by id.

    def clear_cache(self) -> None:
        self._cache = {}

    def score_conversations(
        self,
        confirmed: Mapping[str, bool],
        random_ids: Sequence[str],
        ranked_ids: Sequence[str],
        message_counts: Mapping[str, int],
    ) -> dict[str, float]:
        """Return z-scores by id, for the conversations that are encoded so far.

        Args:
            confirmed: Whether each reviewed conversation is confirmed, by id.
            random_ids: The unreviewed conversations, in random order.
            ranked_ids: The same, by descending lexical score.
            message_counts: The number of messages in each conversation.
        """
        if len(self._cache) > _MAX_CACHE_SIZE:
            self.clear_cache()
        self._cache = {
            id: cached for id, cached in self._cache.items() if message_counts.get(id) == cached[1]
        }
        reviewed = sorted(confirmed, key=confirmed.__getitem__)[::-1]  # Confirmed first, then newest.
        cost = self._encode_conversations(reviewed, _CHARACTER_BUDGET / 3)
        cost += self._encode_conversations(random_ids[:_BACKGROUND_SIZE], _CHARACTER_BUDGET / 3)
        self._encode_conversations(ranked_ids, _CHARACTER_BUDGET - cost)

        ids, background = list(self._cache), set(self._get_encoded_prefix(random_ids[:_BACKGROUND_SIZE]))
        is_background = np.array([id in background for id in ids], bool)
        is_reviewed = np.array([id in confirmed for id in ids], bool)
        is_positive = np.array([confirmed.get(id, False) for id in ids], bool)
        if len(background) < _MIN_BACKGROUND_SIZE or not is_positive.any():
            return {}
        means = np.array([mean for mean, _ in self._cache.values()], np.float32)
        vectors, is_training = _whiten_vectors(means, means[is_background]), is_reviewed | is_background
        decisions = vectors @ fit_svm(
            vectors[is_training],
            is_positive[is_training],
            is_reviewed[is_training],
            _SVM_COST,
            _MAX_UNREVIEWED_WEIGHT,
        )
        score_mean, score_std = compute_mean_and_std(decisions[is_background])
        return dict(zip(ids, ((decisions - score_mean) / score_std).tolist(), strict=True))

    def _get_encoded_prefix(self, ids: Sequence[str]) -> Iterable[str]:
        """Return the encoded prefix. Later encoded ids were selected by score, so they are not random."""
        return takewhile(self._cache.__contains__, ids)

    def _encode_conversations(self, ids: Sequence[str], budget: float) -> float:
        """Encode uncached conversations in order until `budget` is reached, and return the cost."""
        cost, texts_by_id, message_counts = 0, {}, []
        for chunk in batched([id for id in ids if id not in self._cache], _LOAD_BATCH_SIZE, strict=False):
            corpus = self._load_corpus(chunk)
            indexes = {id: index for index, id in enumerate(corpus.conversations)}
            for id in filter(indexes.__contains__, chunk):
                if cost < budget:
                    start, end = corpus.offsets[indexes[id] :][:2].tolist()
                    texts_by_id[id] = _sample_texts(corpus.text[start:end])
                    message_counts.append(end - start)
                    cost += sum(len(text) + _MESSAGE_OVERHEAD for text in texts_by_id[id])
            if cost >= budget:
                break
        if texts_by_id:
            embeddings = self._embed(
                normalize_homoglyphs([text for texts in texts_by_id.values() for text in texts])
            )
            starts = compute_offsets(list(map(len, texts_by_id.values())))[:-1]
            means = _normalize_vectors(np.add.reduceat(embeddings.astype(np.float32), starts))
            self._cache.update(
                zip(texts_by_id, zip(means.astype(np.float16), message_counts, strict=True), strict=True)
            )
        return cost


def _sample_texts(texts: Sequence[str]) -> list[str]:
    """Return evenly spaced, truncated messages, or one empty message if there is no text."""
    nonempty_texts = list(filter(None, texts)) or [""]
    return [
        text[:_MAX_CHARACTERS] for text in nonempty_texts[:: math.ceil(len(nonempty_texts) / _MAX_MESSAGES)]
    ]


def _whiten_vectors(means: Floats, background_means: Floats) -> Floats:
    """Whiten with shrinkage, since full whitening would amplify directions that the sample lacks."""
    center = background_means.mean(axis=0)
    variances, directions = np.linalg.eigh((background_means - center).T @ (background_means - center))
    shrunk_variances = np.maximum(variances, 0) + variances.sum() / min(background_means.shape) + 1e-9
    return _normalize_vectors((means - center) @ (directions / np.sqrt(shrunk_variances)))


def _normalize_vectors(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
