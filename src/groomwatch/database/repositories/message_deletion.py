"""Deletes messages, and updates the rows that depend on them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, select

from groomwatch.database.repositories import participants
from groomwatch.database.repositories.conversations import ConversationRecord
from groomwatch.database.repositories.corrections import delete_orphaned_corrections
from groomwatch.database.repositories.summaries import delete_summaries
from groomwatch.database.schema import (
    messages,
    participant_signals,
    verdicts,
)
from groomwatch.database.statements import (
    delete_in,
    execute_in,
    select_in,
    select_scalars_in,
)

type MessageFilter = ColumnElement[bool]


def match_author(user_id: str) -> MessageFilter:
    return messages.c.author == user_id


def match_received_before(cutoff: float, excluded_keys: Sequence[int] = ()) -> MessageFilter:
    """Match the messages received before the Unix time `cutoff`, other than `excluded_keys`."""
    is_old = messages.c.received_at < cutoff
    if not excluded_keys:
        return is_old
    # The keys are rendered as literals, since they can exceed the limit on bound parameters.
    literal_keys: Any = bindparam("excluded_keys", excluded_keys, literal_execute=True)
    return is_old & messages.c.key.not_in(literal_keys)


def find_matching_conversations(connection: Connection, message_filter: MessageFilter) -> list[int]:
    return sorted(set(connection.scalars(select(messages.c.conversation_key).where(message_filter))))


def has_matching_message(
    connection: Connection, conversation_key: int, message_filter: MessageFilter
) -> bool:
    query = select(messages.c.key).where(messages.c.conversation_key == conversation_key, message_filter)
    return connection.scalar(query.limit(1)) is not None


def delete_messages(
    connection: Connection,
    records: Sequence[ConversationRecord],
    message_filter: MessageFilter,
    *,
    keep_notes: bool = False,
) -> int:
    """Delete the matching messages of the conversations in `records`, and return their count.

    Unless `keep_notes`, a verdict that covers a deleted message loses its note, which may quote it.
    """
    keys = {record.id: record.key for record in records}
    verdict_rows = select_in(
        connection, select(*verdicts.c["id", "conversation", "messages"]), verdicts.c.conversation, keys
    )
    reviewed_keys = {keys[row.conversation] for row in verdict_rows}
    query = (
        select(messages.c.conversation_key, message_filter)
        .where(messages.c.text != "")
        .order_by(messages.c.key)
    )
    deletion_masks = defaultdict(list)  # Over each conversation's non-empty messages.
    for key, is_deleted in select_in(connection, query, messages.c.conversation_key, reviewed_keys):
        deletion_masks[key].append(is_deleted)
    for verdict_id, conversation_id, covered_count in verdict_rows:
        if deleted_count := sum(deletion_masks[keys[conversation_id]][:covered_count]):
            changes = {
                "messages": covered_count - deleted_count,
                "note": verdicts.c.note if keep_notes else "",
            }
            connection.execute(verdicts.update().where(verdicts.c.id == verdict_id).values(changes))
    previous_pairs = participants.find_participants(connection, keys.values())
    delete_in(connection, participant_signals.c.conversation_key, keys.values())
    delete_summaries(connection, keys.values())
    deleted_count = execute_in(
        connection, messages.delete().where(message_filter), messages.c.conversation_key, keys.values()
    )
    delete_orphaned_corrections(connection)
    remaining_pairs = participants.find_participants(connection, keys.values())
    participants.delete_participants(connection, previous_pairs - remaining_pairs)
    return deleted_count


def find_empty_conversations(
    connection: Connection, records: Sequence[ConversationRecord]
) -> set[ConversationRecord]:
    column, keys = messages.c.conversation_key, [record.key for record in records]
    nonempty_keys = set(select_scalars_in(connection, select(column).distinct(), column, keys))
    return {record for record in records if record.key not in nonempty_keys}
