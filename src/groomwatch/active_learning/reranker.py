"""Reranks a service's queue with rankers that are trained on its verdicts."""

import hashlib
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched

import numpy as np

from chatcore.arrays import Floats
from chatcore.corpus.corpus import Corpus
from groomwatch.active_learning.embedding_ranker import EmbeddingRanker, EmbedFunction
from groomwatch.active_learning.lexical_ranker import BACKGROUND_SIZE, LexicalRanker
from groomwatch.database.repositories import (
    conversations,
    settings,
)
from groomwatch.ranking.evidence import Evidence
from groomwatch.service.ranking_worker import RerankingFunction
from groomwatch.service.service import Service

_BATCH_SIZE = 20_000  # Conversations in memory at a time.
# The embedding score's residual, given its correlation with the lexical score, is added with this weight.
_EMBEDDING_WEIGHT, _CORRELATION = 0.4, 0.5


def shuffle_unreviewed_ids(service: Service, reviewed_ids: Collection[str]) -> list[str]:
    """Return the other conversations' ids in hash order, which is stable as conversations come and go."""
    with service.store.connect() as connection:
        ids = [id for id in conversations.get_ids_by_key(connection).values() if id not in reviewed_ids]
    return sorted(ids, key=lambda id: hashlib.blake2s(id.encode(errors="replace")).digest())


def build_embed_function(service: Service) -> EmbedFunction | None:
    """Return a thread-safe wrapper of the signals' encoder, or None if signals are off."""
    scorer = service.scorer
    if (finder := scorer.finder.signal_finder) is None:
        return None
    encoder = finder.encoder  # A reference to an adapted finder would keep corrected messages in memory.

    def embed_texts(texts: Sequence[str]) -> Floats:
        with scorer.lock:
            return encoder.embed(texts)

    return embed_texts


class Reranker:
    """Holds the rankers in memory, and retrains them after a restart or an erasure.

    Args:
        service: The service whose queue is reranked.
        embed: Returns the embeddings of texts. If None, only the lexical ranker is used.
    """

    def __init__(self, service: Service, embed: EmbedFunction | None) -> None:
        self._service, self._lock = service, threading.Lock()
        self._embedding_ranker = None if embed is None else EmbeddingRanker(embed, self._load_corpus)
        service.erasure_callbacks += [self._clear_embeddings, self._retrain_if_trained]
        service.expiry_callbacks.append(self._clear_embeddings)
        if self.is_trained:
            labels = self._load_labels()
            if lexical_ranker := self._fit_lexical_ranker(labels, shuffle_unreviewed_ids(service, labels)):
                service.ranking_worker.restore_reranker(_build_reranking_function(lexical_ranker, {}))

    @property
    def is_trained(self) -> bool:
        return bool(self._service.store.get_setting(settings.HAS_RERANKER))

    def train_and_rerank(self) -> bool:
        """Rerank the queue. With no confirmed case, restore its default order and return False."""
        with self._lock:
            labels = self._load_labels()
            unreviewed_ids = shuffle_unreviewed_ids(self._service, labels)
            if lexical_ranker := self._fit_lexical_ranker(labels, unreviewed_ids):
                self._rerank_queue(lexical_ranker, labels, unreviewed_ids)
            else:
                self._service.ranking_worker.set_reranker(None)
            self._service.store.set_setting(settings.HAS_RERANKER, "yes" if lexical_ranker else "")
            return lexical_ranker is not None

    def _load_labels(self) -> dict[str, bool]:
        """Return whether each reviewed conversation is confirmed, by id."""
        return {
            id: verdict.confirmed for id, verdict in self._service.verdicts.get_current_verdicts().items()
        }

    def _load_corpus(self, conversation_ids: Iterable[str]) -> Corpus:
        """Load directly, since after a restart the queue would rank its backlog without a reranker."""
        with self._service.store.connect() as connection:
            keys = conversations.find_keys(connection, conversation_ids)
        return self._service.scorer.load_conversations(keys).corpus

    def _fit_lexical_ranker(
        self, labels: Mapping[str, bool], unreviewed_ids: Sequence[str]
    ) -> LexicalRanker | None:
        if not any(labels.values()):
            return None
        corpus = self._load_corpus([*labels, *unreviewed_ids[:BACKGROUND_SIZE]])
        is_reviewed = np.array([id in labels for id in corpus.conversations], bool)
        is_positive = np.array([labels.get(id, False) for id in corpus.conversations], bool)
        has_both_classes = is_positive.any() and not is_positive.all()
        return LexicalRanker.fit(corpus, is_positive, is_reviewed) if has_both_classes else None

    def _rerank_queue(
        self, lexical_ranker: LexicalRanker, labels: Mapping[str, bool], unreviewed_ids: Sequence[str]
    ) -> None:
        score_lexically = _build_reranking_function(lexical_ranker, {})
        scores, message_counts, corrections = dict[str, float](), dict[str, int](), dict[str, float]()
        for batch in batched([*labels, *unreviewed_ids], _BATCH_SIZE, strict=False):
            evidence = self._service.queue.load_evidence(batch)
            ids = evidence.corpus.conversations
            scores.update(zip(ids, score_lexically(evidence).tolist(), strict=True))
            message_counts.update(zip(ids, np.diff(evidence.corpus.offsets).tolist(), strict=True))
        if self._embedding_ranker is not None:
            random_ids = [id for id in unreviewed_ids if id in scores]
            ranked_ids = sorted(random_ids, key=scores.__getitem__, reverse=True)
            embedding_scores = self._embedding_ranker.score_conversations(
                labels, random_ids, ranked_ids, message_counts
            )
            for id, score in embedding_scores.items():
                if id in scores:
                    corrections[id] = _EMBEDDING_WEIGHT * (score - _CORRELATION * scores[id])
                    scores[id] += corrections[id]
        self._service.ranking_worker.set_reranker(
            _build_reranking_function(lexical_ranker, corrections), scores
        )

    def _clear_embeddings(self) -> None:
        with self._lock:  # This also waits for a training run that still holds the deleted messages.
            if self._embedding_ranker is not None:
                self._embedding_ranker.clear_cache()

    def _retrain_if_trained(self) -> None:
        if self.is_trained:
            self.train_and_rerank()


def _build_reranking_function(
    lexical_ranker: LexicalRanker, corrections: Mapping[str, float]
) -> RerankingFunction:
    def score_conversations(evidence: Evidence) -> Floats:
        offsets = [corrections.get(id, 0.0) for id in evidence.corpus.conversations]
        return lexical_ranker.score_conversations(evidence.corpus) + offsets

    return score_conversations
