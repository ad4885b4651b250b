"""Applies the duplicate rule to a batch, against everything that a store has received."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from chatcore.corpus.duplicates import MessageKey
from chatcore.readers.messages import MessageBuffer
from chatcore.streaming.deduplication import iterate_message_keys
from groomwatch.database.repositories import (
    message_digests,
    messages,
)
from groomwatch.database.repositories.conversations import ConversationRecord
from groomwatch.database.repositories.messages import MessageRow
from groomwatch.database.store import Connection


def find_stored_duplicates(
    connection: Connection, batch: MessageBuffer, records: Sequence[ConversationRecord]
) -> list[bool]:
    """Mark each message that repeats a stored one, or an earlier one of `batch`.

    Args:
        connection: The open transaction.
        batch: Messages that all have an id.
        records: Each message's conversation.
    """
    digests = [key.compute_digest() for key in iterate_message_keys(batch) if key is not None]
    # A state's digests decide, also for expired messages. The table is read where they are incomplete.
    known_digests: set[tuple[int, int]] = set()
    undecided_ids: defaultdict[int, set[str]] = defaultdict(set)
    for record, id, digest in zip(records, batch.id, digests, strict=True):
        deliveries = record.state.get_deliveries()
        if deliveries.has_digest(digest):
            known_digests.add((record.key, digest))
        elif deliveries.is_full or deliveries.has_identifier(None, id):
            undecided_ids[record.key].add(id)
    stored_ids = set()
    for conversation_key, ids in undecided_ids.items():
        for row in messages.list_contents_by_id(connection, conversation_key, ids):
            known_digests.add((conversation_key, compute_received_digest(row)))
            stored_ids.add((conversation_key, row.id))
    is_duplicate = []
    for record, id, digest in zip(records, batch.id, digests, strict=True):
        deliveries = record.state.get_deliveries()
        has_expired = (record.key, id) not in stored_ids and deliveries.has_identifier(None, id)
        is_duplicate.append(has_expired or (record.key, digest) in known_digests)
        if not is_duplicate[-1]:
            known_digests.add((record.key, digest))
            deliveries.add_digest(digest)
    return is_duplicate


def compute_received_digest(row: MessageRow) -> int:
    """Return the digest of a row of `messages` as it was received, before any quote was removed."""
    return row.digest or MessageKey(row.id, row.author, row.time, row.text).compute_digest()


def restore_digests(connection: Connection, records: Iterable[ConversationRecord]) -> None:
    """Give emptied states the digests of their conversations' stored messages."""
    states = {record.key: record.state for record in records}
    for row in messages.list_contents(connection, states):
        states[row.conversation_key].get_deliveries().add_digest(compute_received_digest(row))


def find_digest_duplicates(
    connection: Connection, batch: MessageBuffer, records: Sequence[ConversationRecord]
) -> list[bool]:
    """Mark the duplicates in a store that keeps no messages, and save the new messages' digests."""
    digests = [
        None if key is None else key.compute_digest(record.id)
        for record, key in zip(records, iterate_message_keys(batch), strict=True)
    ]
    known_digests = message_digests.find_stored_digests(
        connection, {digest for digest in digests if digest is not None}
    )
    is_duplicate, keys_by_new_digest = [False] * len(records), {}
    for row, (record, digest) in enumerate(zip(records, digests, strict=True)):
        if digest is None:
            continue
        # A state that was written by 0.2.0 has ids and line numbers, but no digests.
        legacy_deliveries = record.state.deliveries
        is_duplicate[row] = digest in known_digests or (
            legacy_deliveries is not None
            and legacy_deliveries.has_identifier(
                batch.line[row] if batch.line else None, batch.id[row] if batch.id else ""
            )
        )
        if not is_duplicate[row]:
            known_digests.add(digest)
            keys_by_new_digest[digest] = record.key
    message_digests.insert_digests(connection, keys_by_new_digest)
    return is_duplicate
