"""Keeps the stored ranks up to date, one batch of conversations at a time."""

import json
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from chatcore.arrays import Floats
from groomwatch.database.repositories import (
    conversations,
    messages,
    participant_signals,
    queue_entries,
    ranks,
    rescoring,
    settings,
    summaries,
    users,
    verdicts,
)
from groomwatch.database.repositories.conversations import ConversationVersion
from groomwatch.ranking.calibration import load_calibration
from groomwatch.ranking.evidence import Evidence
from groomwatch.ranking.priority import get_participant_ids
from groomwatch.ranking.queue_order import Ranking, rank_conversations
from groomwatch.ranking.statistics import estimate_indicator_rates
from groomwatch.ranking.strengths import get_tolerated_rates
from groomwatch.service.account_candidates import AccountIndex
from groomwatch.service.excerpts import Summarizer, translate_verdicts
from groomwatch.service.ingestion import Ingestor
from groomwatch.service.queue_attributes import build_queue_attributes
from groomwatch.service.queue_tracking import QueueTracker
from groomwatch.service.signal_scoring import StoredConversations, StoredMessageScorer

RerankingFunction = Callable[[Evidence], Floats]  # Scores each conversation. Higher ranks first.

MAX_RATE_DRIFT = 0.05  # A larger relative change in a signal's rate reranks all conversations with a signal.
# Estimating the rates reads the whole store. It is repeated after ranking this fraction of the stored
# messages, and less often while there is a backlog, so that the total work stays linear in the store's size.
_RECOUNT_FRACTION, _BACKLOG_RECOUNT_FRACTION = 0.01, 0.5
_INVALIDATION_BATCH_SIZE = 1_000  # Conversations whose scores are cleared in one transaction.
_YIELD_SECONDS = 0.001  # Between those transactions, so that requests can take the locks.


class RankingWorker:
    """Ranks the conversations that have changed, and maintains the platform's signal rates."""

    def __init__(
        self,
        scorer: StoredMessageScorer,
        ingestor: Ingestor,
        weights: Mapping[str, float],
        tracker: QueueTracker,
    ) -> None:
        self._tracker = tracker
        self.scorer, self._store, self._ingestor, self.weights = scorer, scorer.store, ingestor, weights
        self.lock = threading.RLock()  # Acquire it before the store's write lock.
        self.reranker: RerankingFunction | None = None
        self.accounts = AccountIndex()
        self._counted_message_count = 0  # In the store, at the last estimate of the rates.
        self._ranked_message_count = 0  # Since that estimate.
        self.invalidate_stale_scores()
        self.expire_age_statements()
        self.invalidate_stale_ranks()

    @property
    def has_model(self) -> bool:
        return self._ingestor.live_model.detector is not None

    def expire_age_statements(self) -> None:
        """Schedule ranking for the conversations that depended on a deleted age statement."""
        with self.lock, self._store.begin_transaction() as connection:
            users.expire_stated_minors(connection)

    def invalidate_stale_scores(self, *, same_indicators: bool = False) -> None:
        """Schedule scoring for every message if the scorer has changed. Calls must not overlap.

        Args:
            same_indicators: Only corrections have changed. Age statements and signal rates then stay in force
                until each conversation is scored again.
        """
        if self._store.get_setting(settings.SCORER_FINGERPRINT) == self.scorer.fingerprint:
            return
        with self.lock, self._store.begin_transaction() as connection:
            rescoring.start_rescoring(connection)
            # After a crash, the scores are a mixture that matches no scorer.
            settings.set_setting(connection, settings.SCORER_FINGERPRINT, "mixed")
            if not same_indicators:
                settings.set_setting(connection, settings.APPLIED_RATES, "")
                participant_signals.delete_all_rows(connection)
            max_key = conversations.get_max_key(connection)
        for start in range(0, max_key + 1, _INVALIDATION_BATCH_SIZE):
            keys = range(start, start + _INVALIDATION_BATCH_SIZE)
            with self.lock, self._store.begin_transaction() as connection:
                messages.clear_signal_scores(connection, keys, keep_age_statements=same_indicators)
                summaries.delete_summaries(connection, keys)
                conversations.defer_conversations(connection, keys)
            time.sleep(_YIELD_SECONDS)
        self._store.set_setting(settings.SCORER_FINGERPRINT, self.scorer.fingerprint)

    def invalidate_stale_ranks(self) -> None:
        """Mark every conversation as unranked if the model, the weights or the calibration have changed."""
        with self.lock:
            weights = {stage: float(weight) for stage, weight in sorted(self.weights.items())}
            fingerprint = f"{self._ingestor.live_model.fingerprint} {weights} {load_calibration()}"
            if self._store.get_setting(settings.RANKING_FINGERPRINT) != fingerprint:
                with self._store.begin_transaction() as connection:
                    conversations.defer_conversations(connection)
                    summaries.delete_all_summaries(connection)
                    settings.set_setting(connection, settings.RANKING_FINGERPRINT, fingerprint)
            self._update_signal_rates()

    def compute_ranking(
        self, stored: StoredConversations, *, extra_count: int, use_verdicts: bool = True
    ) -> Ranking:
        """Rank conversations as `scan` does.

        Args:
            stored: The conversations.
            extra_count: How many of the unqueued conversations also need their signals.
            use_verdicts: If false, rank as if no conversation had a verdict.
        """
        with self._store.connect() as connection:
            current = (
                verdicts.get_current_verdicts(connection, stored.corpus.conversations) if use_verdicts else {}
            )
        detector, current = self._ingestor.live_model.detector, translate_verdicts(stored, current)
        return rank_conversations(
            stored.corpus, detector, stored, self.weights, current, extra_count, stored.statistics
        )

    def count_backlog(self, limit: int | None, *, skip_deferred: bool = False) -> int:
        """Return the number of unranked conversations, counting up to `limit`."""
        with self._store.connect() as connection:
            return conversations.count_unranked(connection, limit, skip_deferred=skip_deferred)

    def rank_next_batch(
        self, batch_size: int, *, expect_more: bool = False, skip_deferred: bool = False
    ) -> int:
        """Rank unranked conversations, those nearest to a warning first, and return their count.

        Args:
            batch_size: The maximum number to rank.
            expect_more: Whether more messages are about to arrive, which postpones estimating the rates.
            skip_deferred: Leave out those that only a change to the whole store made unranked.
        """
        with self.lock:
            self._propagate_age_changes()
            with self._store.connect() as connection:
                versions = conversations.list_unranked_versions(
                    connection, batch_size, skip_deferred=skip_deferred
                )
                has_deferred = skip_deferred and conversations.count_deferred(connection, 1) > 0
            self._rank_versions(versions)
            has_backlog = expect_more or has_deferred or len(versions) == batch_size
            fraction = _BACKLOG_RECOUNT_FRACTION if has_backlog else _RECOUNT_FRACTION
            if self._ranked_message_count > fraction * self._counted_message_count:
                self._update_signal_rates()
            self._tracker.announce_deferred_entries()
            return len(versions)

    def rank_conversations(self, conversation_ids: Iterable[str]) -> None:
        with self.lock:
            with self._store.connect() as connection:
                versions = conversations.list_versions(connection, conversation_ids)
            self._rank_versions(versions)

    def set_reranker(
        self, reranker: RerankingFunction | None, scores: Mapping[str, float] | None = None
    ) -> None:
        """Order the queue by `reranker`. Conversations whose ids are not in `scores` are marked unranked."""
        with self.lock, ExitStack() as stack:
            stack.callback(self.accounts.clear)  # After the commit.
            connection = stack.enter_context(self._store.begin_transaction())
            self.reranker = reranker
            if reranker is None:
                ranks.clear_learned_scores(connection)
                return
            ids_by_key, scores = conversations.get_ids_by_key(connection), scores or {}
            ranks.set_learned_scores(
                connection, {key: float(scores[id]) for key, id in ids_by_key.items() if id in scores}
            )
            conversations.mark_unranked(connection, [id for id in ids_by_key.values() if id not in scores])

    def restore_reranker(self, reranker: RerankingFunction) -> None:
        """Set the reranker after a restart, keeping the stored scores."""
        self.reranker = reranker

    def _rank_versions(self, versions: Sequence[ConversationVersion]) -> None:
        if not versions:
            return
        keys = [version.key for version in versions]
        summarizer, rank_rows, signal_rows, statement_keys = Summarizer(self.scorer, versions), [], [], []
        attributes: dict[int, dict[str, Any]] = {}  # Of the conversations that are queued or reported.
        stored, ranking = summarizer.rank_batch(lambda stored: self.compute_ranking(stored, extra_count=0))
        if ranking is not None:
            with self._store.connect() as connection:
                attributes = build_queue_attributes(connection, stored.keys, ranking)
            statement_keys = stored.message_keys[ranking.evidence.states_minor].tolist()
            rank_rows, signal_rows = (
                self._build_rank_rows(stored, ranking),
                _build_signal_rows(stored, ranking),
            )
        with self._store.begin_transaction() as connection:
            ranks.delete_ranks(connection, set(keys).difference(stored.keys))
            ranks.save_ranks(connection, rank_rows)
            reviewed_keys = {row["conversation_key"] for row in rank_rows if row["reviewed"]}
            self._tracker.update_entries(connection, keys, attributes.keys(), reviewed_keys)
            queue_entries.update_entries(connection, attributes)
            users.add_stated_minors(connection, statement_keys)
            participant_signals.replace_rows(connection, keys, signal_rows)
            summaries.save_summaries(connection, summarizer.changed_summaries)
            conversations.mark_ranked(connection, versions)
        self.accounts.mark_changed(keys)
        self._ranked_message_count += len(stored.corpus)

    def _build_rank_rows(self, stored: StoredConversations, ranking: Ranking) -> list[dict[str, Any]]:
        learned_scores = self.reranker(ranking.evidence) if self.reranker else np.zeros(len(stored.keys))
        columns = {
            "conversation_key": np.array(stored.keys),
            "reviewed": ranking.excluded,
            "by_signals": ranking.queued_by_signals,
            "learned_score": np.asarray(learned_scores, float),
            **dict(zip(ranks.SORT_KEY_COLUMNS, ranking.sort_key, strict=True)),
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _propagate_age_changes(self) -> None:
        """Mark all conversations of users whose age changed as unranked, since age affects priority."""
        with self._store.connect() as connection:
            if not users.has_age_changes(connection):
                return
        with self._store.begin_transaction() as connection:
            conversations.mark_unranked_by_age_changes(connection)
            users.clear_age_changes(connection)

    def _update_signal_rates(self) -> None:
        """Estimate the signals' rates. With a model and no signals, too few messages are scored for that."""
        if self.has_model and not self.scorer.finder.signals:
            return
        signals = self.scorer.finder.indicators
        with self._store.connect() as connection:
            user_counts = participant_signals.count_users_by_signal(connection)
            message_count = messages.count_messages(connection)
        rates = estimate_indicator_rates(
            signals, np.array([user_counts.get(index, 0) for index in range(len(signals))]), message_count
        )
        self.scorer.signal_rates = rates
        self._counted_message_count, self._ranked_message_count = message_count, 0
        rates = np.maximum(rates, get_tolerated_rates(signals))  # Lower rates all give the same ranks.
        applied_rates = json.loads(self._store.get_setting(settings.APPLIED_RATES) or "null")
        if applied_rates is None or not np.allclose(rates, applied_rates, rtol=MAX_RATE_DRIFT, atol=0):
            with self._store.begin_transaction() as connection:
                conversations.defer_conversations_with_signals(connection)
                settings.set_setting(connection, settings.APPLIED_RATES, json.dumps(rates.tolist()))


def _build_signal_rows(stored: StoredConversations, ranking: Ranking) -> list[dict[str, Any]]:
    """Return the rows of `participant_signals`."""
    corpus = stored.corpus
    rows, signal_indexes = np.nonzero(ranking.evidence.fired)
    firings = zip(
        corpus.conversation[rows].tolist(), corpus.author[rows].tolist(), signal_indexes.tolist(), strict=True
    )
    triples: set[tuple[int, str, int | None]] = {
        (index, corpus.authors[author], signal) for index, author, signal in firings
    }
    for index in {index for index, _, _ in triples}.union(np.flatnonzero(ranking.queued).tolist()):
        triples.update((index, user_id, None) for user_id in get_participant_ids(corpus, index))
    # Every conversation with an account is queued or has a signal, so the account has a participant's row.
    is_attributed: dict[tuple[int, str, int | None], bool] = {
        (index, corpus.authors[ranking.account[index]], None): bool(ranking.attributed_author[index] >= 0)
        for index in np.flatnonzero(ranking.account >= 0).tolist()
    }
    return [
        {
            "conversation_key": stored.keys[index],
            "user_id": user_id,
            "signal_index": signal_index,
            "attributed": is_attributed.get((index, user_id, signal_index)),
        }
        for index, user_id, signal_index in triples
    ]
