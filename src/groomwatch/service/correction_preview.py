"""Shows how pending corrections would change the queue. The adapted scores are not stored."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from groomwatch.database.repositories import corrections, ranks
from groomwatch.database.repositories.corrections import CorrectionRecord
from groomwatch.database.store import Connection
from groomwatch.ranking.queue_order import Ranking
from groomwatch.service.corrections import get_pending_records
from groomwatch.service.service import Service

MAX_PREVIEW_MESSAGES = 20_000  # Live scoring waits for the encoder meanwhile.
_QUEUE_SAMPLE_SIZE, _NEWEST_SAMPLE_SIZE = 200, 2_000  # Conversations.


@dataclass(frozen=True)
class RankChange:
    """A conversation's rank among the sample's queued conversations. None means that it is not queued."""

    conversation: str
    before: int | None
    after: int | None


@dataclass(frozen=True)
class FiringChange:
    """The number of messages in the sample on which a signal fires."""

    signal: str
    before: int
    after: int


@dataclass(frozen=True)
class CorrectionPreview:
    """The effect on a sample: the corrected conversations, the top of the queue, and the newest ones."""

    conversations: int
    messages: int
    is_complete: bool  # Whether the sample is the whole store.
    queued_before: int
    queued_after: int
    rank_changes: list[RankChange]
    firing_changes: list[FiringChange]
    ineffective_ids: list[int]  # The corrections whose own message would still contradict them.


def preview_corrections(service: Service, pending_ids: Collection[int]) -> CorrectionPreview:
    """Rank a sample with and without the pending corrections in `pending_ids`, and compare the results."""
    worker, scorer = service.ranking_worker, service.scorer
    service.queue.refresh_ranks()
    with service.store.connect() as connection:
        records = get_pending_records(connection, pending_ids)
        keys, is_complete = _select_sample(connection, records)
    finder = service.corrections.build_candidate_finder(pending_ids)
    if not (stored := scorer.load_conversations(keys)).keys:
        return CorrectionPreview(0, 0, is_complete, 0, 0, [], [], [])
    fired_before = stored.get_evidence(stored.corpus).fired
    with scorer.lock:
        evidence = finder.get_evidence(stored.corpus)
    adapted = replace(
        stored, scores=evidence.scores * evidence.any_fired[:, None]
    )  # As they would be stored.
    ranks_before, ranks_after = (
        _get_ranks(worker.compute_ranking(source, extra_count=0)) for source in (stored, adapted)
    )

    names = [indicator.name for indicator in finder.indicators]
    rows = {key: row for row, key in enumerate(stored.message_keys.tolist())}
    return CorrectionPreview(
        conversations=len(stored.keys),
        messages=len(stored.corpus),
        is_complete=is_complete,
        queued_before=len(ranks_before),
        queued_after=len(ranks_after),
        rank_changes=[
            RankChange(id, ranks_before.get(id), ranks_after.get(id))
            for id in ranks_before | ranks_after
            if ranks_before.get(id) != ranks_after.get(id)
        ],
        firing_changes=[
            FiringChange(
                names[column], int(fired_before[:, column].sum()), int(evidence.fired[:, column].sum())
            )
            for column in np.flatnonzero((fired_before != evidence.fired).any(axis=0)).tolist()
        ],
        ineffective_ids=[
            record.id
            for record in records
            if record.message_key in rows
            and (
                record.signal not in names
                or evidence.fired[rows[record.message_key], names.index(record.signal)] != record.is_positive
            )
        ],
    )


def _select_sample(connection: Connection, records: Sequence[CorrectionRecord]) -> tuple[list[int], bool]:
    """Return the keys of the conversations that fit `MAX_PREVIEW_MESSAGES`, and whether all did."""
    newest_keys = corrections.list_newest_conversation_keys(connection, _NEWEST_SAMPLE_SIZE)
    top_keys = [row[0] for row in ranks.list_top_by_signals(connection, _QUEUE_SAMPLE_SIZE)]
    candidates = dict.fromkeys([*(record.conversation_key for record in records), *top_keys, *newest_keys])
    message_counts = corrections.count_messages_by_conversation(connection, candidates)
    keys, remaining_count = [], MAX_PREVIEW_MESSAGES
    for key in candidates:
        if (message_count := message_counts.get(key, 0)) <= remaining_count:
            keys.append(key)
            remaining_count -= message_count
    return keys, len(keys) == len(candidates) and len(newest_keys) < _NEWEST_SAMPLE_SIZE


def _get_ranks(ranking: Ranking) -> dict[str, int]:
    ids = ranking.evidence.corpus.conversations
    queued_indexes = ranking.order[ranking.queued[ranking.order]]
    return {ids[index]: rank for rank, index in enumerate(queued_indexes.tolist(), 1)}
