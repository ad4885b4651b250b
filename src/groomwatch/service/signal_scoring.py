"""Scores stored messages for signals. Each message is scored once, and the scores are stored."""

import hashlib
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version

import numpy as np

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus
from groomwatch.database.repositories import (
    messages,
    verdicts,
)
from groomwatch.database.repositories.corpus import read_corpus
from groomwatch.database.repositories.summaries import Summary
from groomwatch.database.store import Store
from groomwatch.ranking.evidence import Evidence, EvidenceScorer
from groomwatch.ranking.standing import NEAR_MISS_THRESHOLD
from groomwatch.ranking.statistics import CorpusStatistics
from groomwatch.service.signal_counts import count_scored_messages
from groomwatch.signals.finder import MAX_ANSWER_DISTANCE, Signal


class StoredMessageScorer:
    def __init__(self, store: Store, finder: EvidenceScorer) -> None:
        self.store, self.finder = store, finder
        self.signal_rates: Floats | None = None  # On this platform.
        self.lock = threading.Lock()  # The encoder is not thread-safe.

    @property
    def fingerprint(self) -> str:
        """Identifies the signals and lexicon. Stored scores are valid only under the same fingerprint."""
        words = {stage: sorted(entries) for stage, entries in self.finder.lexicon.entries.items()}
        signals = self.finder.signal_finder and self.finder.signal_finder.fingerprint
        inputs = (self.finder.indicators, words, signals, version("groomwatch"))  # The rules are code.
        return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:12]

    def load_conversations(
        self, keys: Iterable[int] | None = None, summaries: Mapping[int, Summary] | None = None
    ) -> StoredConversations:
        """Load the conversations with `keys`, or all, oldest first. Those in `summaries` are excerpts."""
        with self.store.connect() as connection:
            stored = read_corpus(connection, keys, summaries)
            confirmed_accounts = verdicts.find_confirmed_authors(connection, stored.corpus.authors)
        scores = np.zeros((len(stored.corpus), len(self.finder.indicators)), np.float32)
        for row, packed in enumerate(stored.packed_scores):
            if packed:
                scores[row] = np.frombuffer(packed, "<f4")
        is_unscored = np.array([packed is None for packed in stored.packed_scores], bool)
        statistics = CorpusStatistics(
            self.signal_rates, stored.stated_minors, confirmed_accounts=confirmed_accounts
        )
        return StoredConversations(
            self,
            stored.corpus,
            stored.conversation_keys,
            statistics,
            summaries or {},
            stored.message_keys,
            scores,
            is_unscored,
        )


@dataclass
class StoredConversations:
    """An `EvidenceSource` that scores a message once, and stores the result."""

    scorer: StoredMessageScorer
    corpus: Corpus
    keys: list[int]  # Of each conversation.
    statistics: CorpusStatistics
    summaries: Mapping[int, Summary]  # By key, of the conversations that are loaded as excerpts.
    # For each message:
    message_keys: Ints
    scores: Floats
    is_unscored: Bools

    @property
    def signals(self) -> tuple[Signal, ...]:
        return self.scorer.finder.signals

    @property
    def evidence(self) -> Evidence:
        """The stored scores, with zeros for unscored messages."""
        evidence = self.scorer.finder.build_evidence(self.corpus, self.scores)
        return replace(evidence, statistics=self.statistics, arrival_keys=self.message_keys)

    def get_evidence(self, corpus: Corpus, chats: Bools | None = None) -> Evidence:
        requested = self.is_unscored if chats is None else self.is_unscored & chats[corpus.conversation]
        if requested.any():
            # A message that arrived late is context for those that follow it.
            self._score_messages(self._extend_mask(requested, MAX_ANSWER_DISTANCE))
        return self.evidence

    def _extend_mask(self, mask: Bools, offset: int) -> Bools:
        """Also mark the next `offset` messages of each conversation, or the previous ones if negative."""
        conversation, rows, extended = self.corpus.conversation, np.flatnonzero(mask), mask.copy()
        for step in range(min(offset, 0), max(offset, 0) + 1):
            neighbors = np.clip(rows + step, 0, len(mask) - 1)
            extended[neighbors[conversation[neighbors] == conversation[rows]]] = True
        return extended

    def _score_messages(self, mask: Bools) -> None:
        # A bare "14" counts after a question about age, so the messages since a recent signal are context.
        since_signal = self._extend_mask(self.scores.any(axis=1), MAX_ANSWER_DISTANCE) & self._extend_mask(
            mask, -MAX_ANSWER_DISTANCE
        )
        # A sentence can begin in the previous message.
        rows, context = np.flatnonzero(mask), np.flatnonzero(self._extend_mask(mask | since_signal, -1))
        with self.scorer.lock:
            finder = self.scorer.finder
            context_evidence = finder.get_evidence(self.corpus.take_and_renumber(context))
        context_indexes = np.searchsorted(context, rows)
        new_scores = context_evidence.scores[context_indexes]
        self.scores[rows] = new_scores * (new_scores >= NEAR_MISS_THRESHOLD).any(axis=1, keepdims=True)
        new_rows = rows[self.is_unscored[rows]]
        self.is_unscored[rows] = False
        has_scores = self.scores[rows].any(axis=1)
        columns = (
            self.message_keys[rows[has_scores]].tolist(),
            self.scores[rows[has_scores]].astype("<f4"),
            context_evidence.states_minor[context_indexes[has_scores]].tolist(),
        )
        updates = [
            {"target_key": key, "signal_scores": scores.tobytes(), "says_minor": states_minor or None}
            for key, scores, states_minor in zip(*columns, strict=True)
        ]
        with self.scorer.store.begin_transaction() as connection:
            if finder is not self.scorer.finder:  # Corrections changed the signals meanwhile.
                return
            count_scored_messages(connection, self.evidence, self.message_keys, new_rows)
            messages.update_messages(connection, updates)
            messages.mark_without_signals(connection, self.message_keys[rows[~has_scores]].tolist())
