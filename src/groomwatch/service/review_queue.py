"""A store's review queue. Stored ranks select the conversations, and `scan`'s code builds their entries."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from groomwatch.database.repositories import (
    conversations,
    messages,
    participant_signals,
    queue_entries,
    ranks,
    reports,
)
from groomwatch.database.repositories.queue_entries import NO_FILTER, QueueFilter
from groomwatch.ranking.accounts import (
    MAX_ACCOUNT_CONVERSATIONS,
    AccountGroup,
    build_account_entries,
    group_by_account,
)
from groomwatch.ranking.entry_builder import QueueEntryBuilder
from groomwatch.ranking.evidence import Evidence
from groomwatch.ranking.queue import AccountEntry, ConversationEntry, QueueUnit
from groomwatch.ranking.queue_order import Ranking
from groomwatch.ranking.standing import Standing, get_standing
from groomwatch.service.excerpts import add_omitted_counts, load_current_summaries
from groomwatch.service.model_results import apply_model_results
from groomwatch.service.queue_paging import alternate_orders, list_ordered_keys, merge_reported
from groomwatch.service.ranking_worker import RankingWorker
from groomwatch.service.signal_scoring import StoredConversations

_BATCH_SIZE = 200  # Conversations ranked together during a request.
_SIGNALS_BATCH_SIZE = 1_000  # The same without a model. The encoder is faster on more sentences at once.
_MAX_SMALL_STORE_SIZE = 10_000  # Conversations. A model ranks this many in a few seconds.
_EXTRA_CANDIDATE_COUNT = 10  # Read beyond `limit`, since stored priorities lag behind the signal rates.
_MAX_SKIPPED_COUNT = 2_000  # Excluded conversations that the first read of an order allows for.
_MAX_RELATED_COUNT = 50  # Other queued conversations of the same users, which improve a model's attribution.
_MAX_RESCORED_MESSAGES = 2_000  # A longer conversation's entry has the model's stored result.
_MAX_AWAITED_MESSAGES = 50_000  # In a larger store, a request leaves the deferred backlog to the background.


class StoredQueue:
    def __init__(self, worker: RankingWorker) -> None:
        self.worker, self._scorer, self._store = worker, worker.scorer, worker.scorer.store

    def list_entries(self, limit: int, by: QueueUnit) -> list[ConversationEntry] | list[AccountEntry]:
        return self.list_accounts(limit) if by == "account" else self.list_conversations(limit)

    def list_conversations(self, limit: int) -> list[ConversationEntry]:
        """Return the reported conversations, and the top ones that have no verdict or were reopened."""
        self.refresh_ranks()
        learned_scores = self._select_top_conversations(limit + _EXTRA_CANDIDATE_COUNT)
        with self._store.connect() as connection:
            expedited, deferred = queue_entries.list_reported_keys(connection, limit, NO_FILTER)
        if not (stored := self._load_conversations({*learned_scores, *expedited, *deferred})).keys:
            return []
        ranking = self._compute_ranking(stored)
        order = [
            index
            for index in ranking.sort_key.argsort().tolist()
            if stored.keys[index] in learned_scores and not ranking.excluded[index]
        ]
        if self.worker.reranker is not None:
            scores = [learned_scores[stored.keys[index]] for index in order]
            merged = interleave_orders(
                ranking.flagged[order].tolist(), ranking.queued_by_signals[order].tolist(), scores
            )
            order = [order[index] for index in merged]
        queued_count = len(order) if self.worker.reranker is not None else int(ranking.queued[order].sum())
        keys = merge_reported(expedited, deferred, [stored.keys[index] for index in order], queued_count)
        return self._build_entries(stored, ranking, keys[:limit])

    def list_page(
        self, offset: int, limit: int, queue_filter: QueueFilter
    ) -> tuple[list[ConversationEntry], bool]:
        """Return a page of the stored order, and whether more entries follow. Only the page is loaded."""
        self.refresh_ranks()
        end, has_reranker = offset + limit, self.worker.reranker is not None
        with self._store.connect() as connection:
            keys = list_ordered_keys(
                connection, end + 1, has_reranker=has_reranker, queue_filter=queue_filter
            )
        if not (stored := self._load_conversations(keys[offset:end])).keys:
            return [], False
        ranking = self._compute_ranking(stored)
        return self._build_entries(stored, ranking, keys[offset:end], offset + 1), len(keys) > end

    def list_accounts(self, limit: int) -> list[AccountEntry]:
        """Return the first entries of `scan --by account`, interleaved with the reranker's order, if any."""
        self.refresh_ranks()
        with self._store.connect() as connection:
            keys, grouped_keys = self.worker.accounts.select_conversations(
                connection, limit + _EXTRA_CANDIDATE_COUNT
            )
        keys.update(
            self._select_top_conversations(limit + _EXTRA_CANDIDATE_COUNT, excluded_keys=grouped_keys)
        )
        if not (stored := self._load_conversations(keys)).keys:
            return []
        ranking = self._compute_ranking(stored)
        groups = group_by_account(ranking)
        if self.worker.reranker is not None:
            groups = self._interleave_groups(stored, ranking, groups)
        indexes = [
            index
            for group in groups[:limit]
            for index in group.conversation_indices[:MAX_ACCOUNT_CONVERSATIONS]
        ]
        builder = QueueEntryBuilder(ranking, indexes, show_text=False, timelines=False)
        return [
            replace(
                account,
                best=tuple(
                    map(
                        partial(add_omitted_counts, stored),
                        group.conversation_indices,
                        account.best,
                        strict=False,
                    )
                ),
            )
            for group, account in zip(
                groups, build_account_entries(ranking, groups[:limit], builder), strict=False
            )
        ]

    def get_entry(self, conversation_id: str) -> ConversationEntry | None:
        """Return one conversation's entry, with a `rank` of 0, even if it was reviewed."""
        case = self.assess_case(conversation_id)
        return None if case is None else case[0]

    def assess_case(self, conversation_id: str) -> tuple[ConversationEntry, Standing] | None:
        """Return the result of `get_entry`, and how the conversation compares with the queue's threshold."""
        stored = self._load_conversations(self._find_keys([conversation_id]))
        if conversation_id not in stored.corpus.conversations:
            return None
        index = stored.corpus.conversations.index(conversation_id)
        ranking = self._compute_ranking(stored)
        if ranking.excluded[index]:  # Report the reasons that its reviewer saw.
            ranking = self._compute_ranking(stored, use_verdicts=False)
        builder = QueueEntryBuilder(ranking, [index], show_text=False, timelines=False)
        (entry,) = self._add_report_reasons(
            [add_omitted_counts(stored, index, builder.build_entry(index, 0))]
        )
        return entry, get_standing(ranking, index)

    def rank_if_changed(self, conversation_ids: Iterable[str]) -> None:
        """Rank those of the conversations that are in the backlog."""
        with self._store.connect() as connection:
            unranked_ids = conversations.find_unranked_ids(connection, conversation_ids)
        if unranked_ids:
            self.worker.rank_conversations(unranked_ids)

    def load_evidence(self, conversation_ids: Iterable[str] | None = None) -> Evidence:
        """Return these conversations, or all. With a model and no signals, only queued ones have scores."""
        self.refresh_ranks()
        keys = None if conversation_ids is None else self._find_keys(conversation_ids)
        return self._scorer.load_conversations(keys).evidence

    def refresh_ranks(self) -> None:
        """Rank the backlog. In a large store, its deferred part is not awaited, nor a model's long one."""
        worker = self.worker
        with self._store.connect() as connection:
            is_large = conversations.get_max_key(connection) > _MAX_SMALL_STORE_SIZE
            skip_deferred = messages.get_max_key(connection) > _MAX_AWAITED_MESSAGES
        backlog_count = worker.count_backlog(_BATCH_SIZE, skip_deferred=skip_deferred)
        if worker.has_model and is_large and backlog_count == _BATCH_SIZE:
            if len(self._select_top_conversations(_BATCH_SIZE)) < _BATCH_SIZE:
                worker.rank_next_batch(_BATCH_SIZE)
        elif backlog_count or not (
            skip_deferred and worker.count_backlog(1)
        ):  # Else it would wait for a lock.
            # Ranking can change ages and rates, hence a second pass. More would never end under load.
            for _ in range(2):
                self.rank_backlog(skip_deferred=skip_deferred)

    def rank_backlog(self, *, expect_more: bool = False, skip_deferred: bool = False) -> None:
        """Rank as many conversations as are unranked now. The options are those of `rank_next_batch`."""
        remaining_count = self.worker.count_backlog(None, skip_deferred=skip_deferred) + 1
        batch_size = _BATCH_SIZE if self.worker.has_model else _SIGNALS_BATCH_SIZE
        while remaining_count > 0 and (
            ranked_count := self.worker.rank_next_batch(
                batch_size, expect_more=expect_more, skip_deferred=skip_deferred
            )
        ):
            remaining_count -= ranked_count

    def _build_entries(
        self, stored: StoredConversations, ranking: Ranking, keys: Sequence[int], first_rank: int = 1
    ) -> list[ConversationEntry]:
        indexes_by_key = {key: index for index, key in enumerate(stored.keys)}
        indexes = [indexes_by_key[key] for key in keys if key in indexes_by_key]  # One may have just expired.
        builder = reviewed_builder = QueueEntryBuilder(ranking, indexes, show_text=False, timelines=False)
        if ranking.excluded[indexes].any():  # Reported after its verdict.
            unreviewed = self._compute_ranking(stored, use_verdicts=False)
            reviewed_builder = QueueEntryBuilder(unreviewed, indexes, show_text=False, timelines=False)
        return self._add_report_reasons(
            [
                add_omitted_counts(
                    stored,
                    index,
                    (reviewed_builder if ranking.excluded[index] else builder).build_entry(index, rank),
                )
                for rank, index in enumerate(indexes, first_rank)
            ]
        )

    def _add_report_reasons(self, entries: list[ConversationEntry]) -> list[ConversationEntry]:
        with self._store.connect() as connection:
            reported = reports.summarize_open_reports(connection, [entry.conversation for entry in entries])
        return [
            replace(
                entry,
                reasons=("report", *(reason for reason in entry.reasons if reason != "next_best")),
                why=f"A user reported this conversation. {entry.why}".strip(),
            )
            if entry.conversation in reported
            else entry
            for entry in entries
        ]

    def _find_keys(self, conversation_ids: Iterable[str]) -> list[int]:
        with self._store.connect() as connection:
            return conversations.find_keys(connection, conversation_ids)

    def _select_top_conversations(self, count: int, excluded_keys: Collection[int] = ()) -> dict[int, float]:
        """Return the keys of the first `count` conversations of each order, with their learned scores."""
        orders = [ranks.list_top_by_learned_score]
        if self.worker.reranker is not None:
            orders.append(ranks.list_top_by_signals)
        scores: dict[int, float] = {}
        with self._store.connect() as connection:
            for list_top in orders:
                for limit in (
                    count + min(len(excluded_keys), _MAX_SKIPPED_COUNT),
                    count + len(excluded_keys),
                ):
                    rows = list_top(connection, limit)
                    selected = [(key, score) for key, score, *_ in rows if key not in excluded_keys][:count]
                    if len(selected) == count or len(rows) < limit:
                        break
                scores.update(selected)
        return scores

    def _load_conversations(self, keys: Collection[int]) -> StoredConversations:
        """Load conversations, long ones as excerpts. A model also needs their users' other queued ones."""
        with self._store.connect() as connection:
            if self.worker.has_model:
                keys = [*keys, *participant_signals.find_related_keys(connection, keys, _MAX_RELATED_COUNT)]
            summaries = {
                key: summary
                for key, summary in load_current_summaries(connection, keys).items()
                if not summary.model_result or summary.model_result.message_count > _MAX_RESCORED_MESSAGES
            }
        return self._scorer.load_conversations(keys, summaries)

    def _compute_ranking(self, stored: StoredConversations, *, use_verdicts: bool = True) -> Ranking:
        ranking = self.worker.compute_ranking(stored, extra_count=len(stored.keys), use_verdicts=use_verdicts)
        return apply_model_results(stored, ranking, use_verdicts=use_verdicts)

    def _interleave_groups(
        self, stored: StoredConversations, ranking: Ranking, groups: list[AccountGroup]
    ) -> list[AccountGroup]:
        """Interleave `groups` and the conversations without a signal, which the reranker may put first."""
        is_ungrouped = ~ranking.excluded
        is_ungrouped[[index for group in groups for index in group.conversation_indices]] = False
        groups = groups + [
            AccountGroup(-1, [index], {}, 0.0, False, False)
            for index in np.flatnonzero(is_ungrouped).tolist()
        ]
        with self._store.connect() as connection:
            scores = ranks.get_learned_scores(connection, stored.keys)
        group_scores = [
            max(scores.get(stored.keys[index], -np.inf) for index in group.conversation_indices)
            for group in groups
        ]
        by_signals = [
            group.author >= 0 or bool(ranking.queued_by_signals[group.conversation_indices[0]])
            for group in groups
        ]
        order = interleave_orders([group.flagged for group in groups], by_signals, group_scores)
        return [groups[index] for index in order]


def interleave_orders(
    flagged: Sequence[bool], by_signals: Sequence[bool], learned_scores: Sequence[float]
) -> list[int]:
    """Merge the learned order with the signals' order, so that neither displaces the other.

    Flagged entries come first. After them, the nth entry of either order is within the first 2n.

    Args:
        flagged: For each entry, in `scan`'s order, whether the model flags it.
        by_signals: For each entry, whether the signals queue it.
        learned_scores: Each entry's learned score.

    Returns:
        The entries' indices in the merged order.
    """
    learned_order = sorted(range(len(learned_scores)), key=lambda index: -learned_scores[index])
    flagged_order = [index for index in learned_order if flagged[index]]
    unflagged_order = [index for index in learned_order if not flagged[index]]
    signals_order = [index for index, queued in enumerate(by_signals) if queued and not flagged[index]]
    return flagged_order + alternate_orders(unflagged_order, signals_order)
