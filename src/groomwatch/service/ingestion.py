"""Ingests messages. They commit with their conversations' states and the warnings that they raise."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from chatcore.corpus.age_records import AgeRecords, iterate_records
from chatcore.corpus.corpus import clean_text
from chatcore.detection.truncation import log_truncation
from chatcore.detection.windows import compute_length_increments
from chatcore.readers.messages import MessageBuffer
from chatcore.streaming.conversation_state import Alert, ConversationState, WindowCounts, advance_states
from groomwatch.database.repositories import (
    conversations,
    daily_counts,
    messages,
    users,
    warnings,
)
from groomwatch.database.repositories.conversations import ConversationRecord
from groomwatch.database.store import Connection, Store
from groomwatch.service.counters import MESSAGES, WARNINGS
from groomwatch.service.deduplication import find_digest_duplicates, find_stored_duplicates, restore_digests
from groomwatch.service.live_model import LiveModel
from groomwatch.service.outbox import Outbox
from groomwatch.service.transcripts import store_messages


@dataclass
class IngestionResult:
    accepted: int = 0
    duplicates: int = 0
    warnings: list[Alert] = field(default_factory=list)

    def add_result(self, other: IngestionResult) -> None:
        self.accepted += other.accepted
        self.duplicates += other.duplicates
        self.warnings += other.warnings


class Ingestor:
    """Stores and scores messages. Without `keep_messages`, it stores only states and digests."""

    def __init__(
        self, store: Store, outbox: Outbox, live_model: LiveModel, *, keep_messages: bool = True
    ) -> None:
        self._store, self._outbox, self._keep_messages = store, outbox, keep_messages
        self.live_model, self.truncation_counts = live_model, WindowCounts()

    def ingest_batches(self, batches: Sequence[MessageBuffer], is_file: bool = False) -> IngestionResult:
        """Store and score messages in one transaction. A duplicate changes nothing.

        Args:
            batches: The messages, in order of arrival.
            is_file: A file reader has ordered them, so their times do not reorder them among themselves.
        """
        conversation_ids = dict.fromkeys(name for batch in batches for name in batch.conversation.names)
        result, changed_records, age_records = (
            IngestionResult(),
            dict[ConversationRecord, None](),
            list[AgeRecords](),
        )
        find_duplicates = find_stored_duplicates if self._keep_messages else find_digest_duplicates
        with self._store.begin_transaction() as connection:
            live_model, now, had_truncation = (
                self.live_model,
                time.time(),
                bool(self.truncation_counts.truncated),
            )
            live_model.model.check_demo_usage(conversation_ids)
            records_by_id = _load_or_create_conversations(connection, list(conversation_ids), live_model)
            for batch in batches:
                batch.time = [value if value.isascii() else clean_text(value) for value in batch.time]
                records = [records_by_id[conversation_id] for conversation_id in batch.conversation]
                is_duplicate = find_duplicates(connection, batch, records)
                targets = [
                    None if skip else record for record, skip in zip(records, is_duplicate, strict=True)
                ]
                updated_records = dict.fromkeys(filter(None, targets))
                stale_records = [
                    record for record in updated_records if record.model_fingerprint != live_model.fingerprint
                ]
                result.warnings += self._replay_messages(connection, stale_records, live_model)
                if self._keep_messages:
                    store_messages(connection, batch, targets, now, is_file=is_file)
                    age_records.append(_select_new_age_records(batch, is_duplicate))
                result.warnings += self._advance_states(batch, targets, live_model)
                result.duplicates += sum(is_duplicate)
                result.accepted += len(targets) - sum(is_duplicate)
                changed_records |= updated_records
            for record in changed_records:
                record.state.last_active_at = now
            conversations.save_conversations(connection, changed_records)
            users.save_age_records(connection, age_records)
            warnings.save_warnings(connection, result.warnings)
            if self._keep_messages:
                daily_counts.add_counts(
                    connection, now, {MESSAGES: result.accepted, WARNINGS: len(result.warnings)}
                )
            self._outbox.add_events(connection, "warning", [alert._asdict() for alert in result.warnings])
        if not had_truncation:
            log_truncation(self.truncation_counts.truncated, self.truncation_counts.scored)
        return result

    def rebuild_states(self, connection: Connection, records: Sequence[ConversationRecord]) -> None:
        """Recompute states and warnings from the remaining messages. No warning event is sent twice."""
        warned_ids = {record.id for record in records if record.state.is_warned}
        for record in records:
            end = record.state.transcript_end
            end = end and msgspec.structs.replace(end, time=None)  # The time may be a deleted message's.
            record.state = ConversationState(
                record.state.last_active_at, record.state.message_count, transcript_end=end
            )
            record.peak_score = -1.0  # Differs from any new value, which is therefore saved.
            record.clear_model_digests()
        restore_digests(connection, records)
        alerts = self._replay_messages(connection, records, self.live_model)
        conversations.save_conversations(connection, records)
        warnings.save_warnings(connection, alerts)
        payloads = [alert._asdict() for alert in alerts if alert.conversation not in warned_ids]
        self._outbox.add_events(connection, "warning", payloads)

    def _replay_messages(
        self, connection: Connection, records: Sequence[ConversationRecord], live_model: LiveModel
    ) -> list[Alert]:
        """Recompute states under `live_model`, from the stored messages."""
        if not records:
            return []
        for record in records:
            record.clear_model_digests()
            record.model_fingerprint = live_model.fingerprint
        records_by_key = {record.key: record for record in records if not record.state.is_warned}
        if not (rows := messages.list_for_replay(connection, records_by_key)):
            return []
        keys, *columns = zip(*rows, strict=True)
        targets, batch = [records_by_key[key] for key in keys], MessageBuffer()
        batch.extend([record.id for record in targets], *columns)
        for record, text, length in zip(
            targets, batch.text, compute_length_increments(batch.text).tolist(), strict=True
        ):
            record.state.message_count -= 1
            record.state.nonempty_count = max(record.state.nonempty_count - bool(text), 0)
            record.state.length = max(record.state.length - length, 0)
        return self._advance_states(batch, targets, live_model)

    def _advance_states(
        self, batch: MessageBuffer, targets: Sequence[ConversationRecord | None], live_model: LiveModel
    ) -> list[Alert]:
        """Apply each message to its conversation in `targets`, where None marks a duplicate."""
        states = [None if record is None else record.state for record in targets]
        if live_model.detector is not None:
            return advance_states(live_model.detector, batch, states, self.truncation_counts)
        for state, text, length in zip(
            states, batch.text, compute_length_increments(batch.text).tolist(), strict=True
        ):
            if state is not None:
                state.message_count += 1
                state.nonempty_count += bool(text)
                state.length += length
        return []


def _load_or_create_conversations(
    connection: Connection, conversation_ids: list[str], live_model: LiveModel
) -> dict[str, ConversationRecord]:
    records = {record.id: record for record in conversations.load_by_ids(connection, conversation_ids)}
    if new_ids := [id for id in conversation_ids if id not in records]:
        records |= {
            id: ConversationRecord(key, id, ConversationState(), live_model.fingerprint, is_new=True)
            for key, id in enumerate(new_ids, conversations.get_max_key(connection) + 1)
        }
    return records


def _select_new_age_records(batch: MessageBuffer, is_duplicate: Sequence[bool]) -> AgeRecords:
    """Exclude the users who appear only in duplicates, so that a redelivery does not undo a correction."""
    user_ids = {
        user_id
        for column in ((batch.author, batch.recipient) if batch.is_minor else ())
        for user_id, skip in zip(column, is_duplicate, strict=False)
        if not skip
    }
    return AgeRecords.from_records(iterate_records(batch.is_minor, user_ids))
