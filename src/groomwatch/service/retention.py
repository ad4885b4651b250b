"""Deletes old messages that are not under review."""

import time
from collections.abc import Sequence
from itertools import batched

from chatcore.detection.detector import Detector
from groomwatch.database.repositories import (
    claims,
    conversations,
    message_deletion,
    message_digests,
    messages,
    ranks,
    reports,
    users,
    verdicts,
)
from groomwatch.database.repositories.conversations import ConversationRecord
from groomwatch.database.repositories.message_deletion import MessageFilter, match_received_before
from groomwatch.database.store import Connection, Store
from groomwatch.service.held_messages import select_held_messages
from groomwatch.service.ranking_worker import RankingWorker

MAX_FULLY_HELD_MESSAGES = 1_000  # Of a larger conversation, only the evidence and its context are held.

_BATCH_SIZE = 500  # Conversations in one transaction.
_YIELD_SECONDS = 0.001  # Between transactions, so that ingestion can take the write lock.


def expire_messages(worker: RankingWorker, detector: Detector | None, cutoff: float) -> int:
    """Delete the messages received before the Unix time `cutoff` that are not held. Return their count."""
    store, is_old, deleted_count = worker.scorer.store, match_received_before(cutoff), 0
    with store.connect() as connection:
        keys = message_deletion.find_matching_conversations(connection, is_old)
    for batch in batched(keys, _BATCH_SIZE, strict=False):
        with store.connect() as connection:
            large_keys = messages.find_larger_conversations(connection, batch, MAX_FULLY_HELD_MESSAGES)
        for key in large_keys:
            deleted_count += _expire_large_conversation(worker, detector, key, cutoff)
        with worker.lock, store.begin_transaction() as connection:
            records = conversations.load_by_keys(connection, set(batch).difference(large_keys))
            held = _find_cases(connection, records, worker.has_model) | _find_claimed_or_reported(
                connection, records
            )
            # An unranked conversation may turn out to be a case.
            expired = [record for record in records if record not in held and not record.pending_changes]
            deleted_count += _delete_messages(connection, expired, is_old)
        time.sleep(_YIELD_SECONDS)
    with store.begin_transaction() as connection:
        unmatched_count = reports.delete_unmatched_reports(connection, cutoff)
    if deleted_count:
        _delete_unused_ages(store)
    if deleted_count or unmatched_count:
        store.truncate_wal()
    return deleted_count


def expire_states(store: Store, cutoff: float) -> int:
    """In a store without messages, delete the conversations idle since `cutoff`. Return their count."""
    with store.begin_transaction() as connection:
        keys = conversations.find_idle_keys(connection, cutoff)
        for batch in batched(keys, _BATCH_SIZE, strict=False):
            conversations.delete_conversations(connection, conversations.load_by_keys(connection, batch))
        if keys:
            message_digests.delete_orphaned_digests(connection)
    return len(keys)


def _expire_large_conversation(
    worker: RankingWorker, detector: Detector | None, key: int, cutoff: float
) -> int:
    store = worker.scorer.store
    with worker.lock:
        with store.connect() as connection:
            records = conversations.load_by_keys(connection, [key])
        # A busy room is always unranked, so it is ranked here.
        worker.rank_conversations(record.id for record in records if record.pending_changes)
        with store.connect() as connection:
            is_case = bool(_find_cases(connection, records, worker.has_model))
            previous_verdicts = verdicts.get_current_verdicts(connection, [record.id for record in records])
        verdict, held_keys = next(iter(previous_verdicts.values()), None), []
        if is_case:
            stored = worker.scorer.load_conversations([key])
            is_held = select_held_messages(stored.evidence, worker.weights, detector, verdict)
            held_keys = stored.message_keys[is_held].tolist()
        is_expired = match_received_before(cutoff, held_keys)
        with store.begin_transaction() as connection:
            records = conversations.load_by_keys(connection, [key])
            if (
                verdicts.get_current_verdicts(connection, [record.id for record in records])
                != previous_verdicts
                or _find_claimed_or_reported(connection, records)
                or not message_deletion.has_matching_message(connection, key, is_expired)
            ):
                return 0
            return _delete_messages(
                connection, records, is_expired, keep_notes=verdict is not None and verdict.confirmed
            )


def _delete_messages(
    connection: Connection,
    records: Sequence[ConversationRecord],
    message_filter: MessageFilter,
    *,
    keep_notes: bool = False,
) -> int:
    deleted_count = message_deletion.delete_messages(
        connection, records, message_filter, keep_notes=keep_notes
    )
    empty_records = message_deletion.find_empty_conversations(connection, records)
    conversations.delete_conversations(connection, empty_records)
    reports.anonymize_reports(connection, [record.id for record in empty_records])
    for record in records:
        record.clear_model_digests()  # Some models' digests hold the words themselves.
    conversations.save_conversations(
        connection, (record for record in records if record not in empty_records)
    )
    return deleted_count


def _find_cases(
    connection: Connection, records: Sequence[ConversationRecord], has_model: bool
) -> set[ConversationRecord]:
    """Return the conversations that are confirmed, or queued for more than a lexicon match."""
    # With neither signals nor a model, one lexicon match queues a conversation.
    queued_keys = ranks.find_queued_keys(
        connection, [record.key for record in records], by_signals_only=not has_model
    )
    current = verdicts.get_current_verdicts(connection, [record.id for record in records])
    confirmed_ids = {id for id, verdict in current.items() if verdict.confirmed}
    return {record for record in records if record.key in queued_keys or record.id in confirmed_ids}


def _find_claimed_or_reported(
    connection: Connection, records: Sequence[ConversationRecord]
) -> set[ConversationRecord]:
    """Return the conversations that are held whole. A report does not say which messages it concerns."""
    reported = reports.summarize_open_reports(connection, [record.id for record in records])
    held_ids = claims.get_holders(connection).keys() | reported.keys()
    return {record for record in records if record.id in held_ids}


def _delete_unused_ages(store: Store) -> None:
    """Delete the ages of users who are in no message. The slow search runs outside the write transaction."""
    with store.connect() as connection:
        last_key = messages.get_max_key(connection)
        user_ids = users.find_users_without_messages(connection)
    with store.begin_transaction() as connection:
        users.delete_ages(connection, user_ids, unless_active_after=last_key)
