"""Adds new messages to stored transcripts: without repeated quotes, and in the order that `scan` gives."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from chatcore.readers.late_messages import TranscriptEnd, find_unsorted, merge_by_time
from chatcore.readers.messages import MessageBuffer
from chatcore.readers.quotes import QUOTE_WINDOW, QuoteFilter, has_quote
from chatcore.readers.times import has_date
from groomwatch.database.repositories import (
    messages,
)
from groomwatch.database.repositories.conversations import ConversationRecord
from groomwatch.database.store import Connection
from groomwatch.service.deduplication import compute_received_digest

NewMessageRow = dict[str, Any]

MAX_SHALLOW_REORDER = 40  # A late message that precedes more stored ones counts in `reorder_count`.


def store_messages(
    connection: Connection,
    batch: MessageBuffer,
    records: Sequence[ConversationRecord | None],
    received_at: float,
    *,
    is_file: bool,
) -> None:
    """Insert a batch, and remove the repeated quotes from `batch.text` too.

    A late message moves to its position by `line` or `time`. `messages.key` keeps the order of arrival.

    Args:
        connection: The open transaction.
        batch: Messages that all have an id.
        records: Each message's conversation, or None for a duplicate.
        received_at: The Unix time of arrival.
        is_file: The messages keep their order among themselves, whatever their times.
    """
    rows = []
    rows_by_conversation: defaultdict[ConversationRecord, list[NewMessageRow]] = defaultdict(list)
    indexes_by_conversation: defaultdict[ConversationRecord, list[int]] = defaultdict(list)
    for index, (record, author) in enumerate(zip(records, batch.author, strict=True)):
        if record is not None:
            row = {
                "conversation_key": record.key,
                "id": batch.id[index],
                "line": batch.line[index] if batch.line else None,
                "author": author,
                "recipient": batch.recipient[index] if batch.recipient else "",
                "time": batch.time[index],
                "text": batch.text[index],
                "received_at": received_at,
            }
            rows.append(row)
            rows_by_conversation[record].append(row)
            indexes_by_conversation[record].append(index)
    if not rows:
        return
    ends = {record: _get_transcript_end(connection, record) for record in rows_by_conversation}
    late_records = (_append_numbered if batch.line else _append_unnumbered)(ends, rows_by_conversation)
    messages.insert_messages(connection, rows)
    for record, indexes in indexes_by_conversation.items():
        is_late, suffix_length = record in late_records, len(indexes)
        if is_late and batch.line:
            first_line = min(batch.line[index] for index in indexes)
            suffix_length = messages.count_from_line(connection, record.key, first_line)
        elif is_late:
            suffix_length = _move_late_messages(connection, record, ends[record], len(indexes), is_file)
        ends[record].reorder_count += suffix_length - len(indexes) > MAX_SHALLOW_REORDER
        suffix_texts = [batch.text[index] for index in indexes]
        if is_late:  # A late message may be the original of a stored reply's quote.
            suffix = messages.list_last_contents(connection, record.key, suffix_length)
            suffix_texts = [row.text for row in suffix]
        if any(map(has_quote, suffix_texts)):
            texts = _remove_repeated_quotes(connection, record, len(indexes), suffix_length)
            for index, text in zip(indexes, texts, strict=True):
                batch.text[index] = text


def _remove_repeated_quotes(
    connection: Connection, record: ConversationRecord, new_count: int, suffix_length: int
) -> list[str]:
    """Apply the quote rule from the first new message on, and return the new texts in order of arrival.

    The `new_count` new messages are among the last `suffix_length` of the transcript.
    """
    rows = messages.list_last_contents(connection, record.key, QUOTE_WINDOW + suffix_length)
    new_keys = sorted(row.key for row in rows)[-new_count:]
    first_index = next(index for index, row in enumerate(rows) if row.key >= new_keys[0])
    quote_filter, texts, changes = QuoteFilter(row.text for row in rows[:first_index]), {}, []
    for row in rows[first_index:]:
        texts[row.key] = text = quote_filter.filter_message(row.text)
        if text != row.text:
            digest = compute_received_digest(row)
            changes.append(
                {
                    "target_key": row.key,
                    "text": text,
                    "digest": digest,
                    "signal_scores": None,
                    "says_minor": None,
                }
            )
    messages.update_messages(connection, changes)
    return [texts[key] for key in new_keys]


def _get_transcript_end(connection: Connection, record: ConversationRecord) -> TranscriptEnd:
    state = record.state
    if state.transcript_end is None:
        state.transcript_end = TranscriptEnd()
        if state.message_count:  # The state was written by 0.2.0.
            last_line = messages.get_max_line(connection, record.key)
            state.transcript_end = TranscriptEnd(max(last_line, state.message_count), None)
    return state.transcript_end


def _append_numbered(
    ends: Mapping[ConversationRecord, TranscriptEnd], rows: Mapping[ConversationRecord, list[NewMessageRow]]
) -> set[ConversationRecord]:
    """Advance each end, and return the conversations in which a new line precedes a stored one."""
    late_records = set()
    for record, end in ends.items():
        lines = [row["line"] for row in rows[record]]
        if record.state.message_count and min(lines) < end.line:
            late_records.add(record)
        end.line, end.is_numbered = max(end.line, *lines), True
    return late_records


def _append_unnumbered(
    ends: Mapping[ConversationRecord, TranscriptEnd], rows: Mapping[ConversationRecord, list[NewMessageRow]]
) -> set[ConversationRecord]:
    """Number the rows, advance each end, and return the conversations whose times may be out of order."""
    late_records, sequences = set(), {}
    for record, end in ends.items():
        for row in rows[record]:
            row["line"] = end.line = min(end.line + 1, 2**63 - 1)
        if end.is_numbered or not (times := [row["time"] for row in rows[record] if has_date(row["time"])]):
            continue
        if end.time is None:
            late_records.add(record)
        else:
            sequences[record] = [end.time, *times] if end.time else times
        end.time = times[-1]
    is_unsorted = find_unsorted(list(sequences.values()))
    return late_records.union(compress(sequences, is_unsorted))


def _move_late_messages(
    connection: Connection, record: ConversationRecord, end: TranscriptEnd, new_count: int, is_file: bool
) -> int:
    """Redistribute line numbers by time, where the last `new_count` messages of the conversation are new.

    Returns:
        The number of messages from the first new one to the end of the transcript.
    """
    limit = new_count + 2 * MAX_SHALLOW_REORDER
    while True:  # Read backwards, until a stored message with a date precedes every new one.
        rows = messages.list_last_positions(connection, record.key, limit)
        stored_count = len(rows) - new_count
        order, end.time = merge_by_time([row.time for row in rows], stored_count, is_file=is_file)
        first_index = next(new for new, old in enumerate(order) if old >= stored_count)
        if len(rows) < limit or any(has_date(row.time) for row in rows[:first_index]):
            break
        limit *= 4
    line_updates = [
        {"target_key": rows[old].key, "line": rows[new].line} for new, old in enumerate(order) if new != old
    ]
    messages.update_messages(connection, line_updates)
    return len(rows) - first_index
