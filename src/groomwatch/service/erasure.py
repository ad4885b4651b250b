"""Erases a user: their messages, their id, and what was derived from them.

Only conversations in which a record identifies the user are changed. Their id is never searched for in
other conversations' notes or ids, where "14" may be a line number.
"""

import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from chatcore.readers.export_matching import remove_number_suffix
from groomwatch.database.repositories import (
    audit_log,
    conversations,
    corrections,
    message_deletion,
    messages,
    models,
    participant_signals,
    reports,
    users,
    verdicts,
    warnings,
)
from groomwatch.database.repositories import outbox as outbox_repository
from groomwatch.database.repositories import participants as participants_repository
from groomwatch.database.repositories.conversations import ConversationRecord
from groomwatch.database.store import Connection
from groomwatch.service.held_messages import select_signal_messages
from groomwatch.service.ingestion import Ingestor
from groomwatch.service.signal_scoring import StoredMessageScorer

_MIN_GROUP_SIZE = 3


class UnknownUserError(LookupError):
    """No record in the store has the user's id."""


@dataclass(frozen=True)
class ErasureReport:
    """What an erasure removed or, in a dry run, would remove."""

    messages: int  # Written by the user.
    conversations: int  # In which the user wrote.
    models: list[str]  # Trained on the user's messages. They must be retrained or deleted.
    messages_received: int  # They keep their text and lose their recipient.
    conversations_deleted: int  # In which nobody else wrote.
    conversations_renamed: int
    confirmed_conversations: list[str]  # By their ids before the erasure.
    verdicts: int
    notes: int  # Including those of the deleted verdicts.
    warnings: int  # Including those that the remaining messages raise again.
    webhook_events: int  # Not yet delivered.
    audit_entries: int  # They lose the user's id.
    age_records: int
    reports: int  # By or about the user. They lose the user's id.
    corrections: int  # Of the user's messages.
    dry_run: bool = False
    scrubbed: bool = False  # Whether the database's files have been rewritten since.


class ConfirmedCaseError(Exception):
    """The erasure would change a confirmed case, and `force` is not set."""


@dataclass(frozen=True)
class ErasurePlan:
    """The rows that erasing `user_id` changes. Dry runs and erasures share it, so their reports agree."""

    user_id: str
    report: ErasureReport
    conversation_ids: set[str]  # Of all that the user took part in, expired ones included.
    authored: list[ConversationRecord]
    emptied: set[ConversationRecord]
    renamed_ids: list[str]
    verdict_ids: set[int]
    outbox_keys: list[int]


def plan_erasure(connection: Connection, scorer: StoredMessageScorer, user_id: str) -> ErasurePlan:
    """Find what erasing `user_id` changes, without changing anything.

    Raises:
        UnknownUserError: No record has the id.
    """
    counts = Counter(messages.list_user_messages(connection, user_id))
    records = conversations.load_by_keys(connection, {key for key, _ in counts})
    authored = [record for record in records if counts[record.key, True]]
    authors, participants = _load_participants(connection, records)
    emptied = {record for record in authored if authors[record.id] == {user_id}}
    emptied_ids = {record.id for record in emptied}
    conversation_ids = {record.id for record in records} | _find_recorded_conversations(connection, user_id)

    subject_ids = emptied_ids | {
        record.id for record in authored if len(authors[record.id]) < _MIN_GROUP_SIZE
    }
    verdict_rows = verdicts.list_history(connection, conversation_ids)
    # A confirmation that names nobody may be about the user, and must not pass to their partner.
    unattributed_rows = [row for row in verdict_rows if row.confirmed and row.author is None]
    group_ids = {row.conversation for row in unattributed_rows} - subject_ids
    subject_ids |= {
        record.id
        for record in authored
        if record.id in group_ids and _has_most_signals(scorer, record, user_id)
    }
    verdict_ids = {row.id for row in verdict_rows if row.author == user_id or row.conversation in emptied_ids}
    verdict_ids |= {row.id for row in unattributed_rows if row.conversation in subject_ids}

    outbox_keys = [
        event.key
        for event in outbox_repository.list_conversation_events(connection, conversation_ids)
        if event.conversation in emptied_ids
        or event.data.get("author") == user_id
        or event.data.get("id") in verdict_ids
    ]
    report_rows = reports.list_user_reports(connection, user_id)
    # A report alone does not make a stored conversation the user's, since anyone can report one.
    reported_ids = {row.conversation for row in report_rows}
    reported_ids -= conversations.get_keys_by_id(connection, reported_ids).keys()
    renamed_ids = [
        id for id in conversation_ids | reported_ids if _is_named_after(id, user_id, participants[id])
    ]
    current_verdicts = verdicts.get_current_verdicts(connection, conversation_ids)
    report = ErasureReport(
        messages=sum(counts[record.key, True] for record in records),
        conversations=len(authored),
        models=models.list_user_models(connection, user_id),
        messages_received=sum(counts[record.key, False] for record in records),
        conversations_deleted=len(emptied),
        conversations_renamed=len(renamed_ids),
        confirmed_conversations=sorted(id for id, verdict in current_verdicts.items() if verdict.confirmed),
        verdicts=len(verdict_ids),
        notes=sum(bool(row.note) for row in verdict_rows),
        warnings=warnings.count_warnings(connection, [record.id for record in authored]),
        webhook_events=len(outbox_keys),
        audit_entries=audit_log.count_user_entries(connection, user_id),
        age_records=len(users.load_age_rows(connection, [user_id])),
        reports=len(report_rows),
        corrections=corrections.count_author_corrections(connection, user_id),
    )
    if not (conversation_ids or report_rows or report.models or report.audit_entries or report.age_records):
        raise UnknownUserError("The store has no record of a person with this id.")
    return ErasurePlan(
        user_id, report, conversation_ids, authored, emptied, renamed_ids, verdict_ids, outbox_keys
    )


def apply_erasure(connection: Connection, ingestor: Ingestor, plan: ErasurePlan, admin: str) -> None:
    """Change the rows, in the transaction that made `plan`. The files still need scrubbing."""
    user_id, report = plan.user_id, plan.report
    message_deletion.delete_messages(connection, plan.authored, message_deletion.match_author(user_id))
    messages.clear_recipient(connection, user_id)
    verdicts.delete_verdicts(connection, plan.verdict_ids)
    reports.delete_reports(connection, [record.id for record in plan.emptied])
    reports.reassign_reports(connection, plan.conversation_ids)
    reports.remove_user_id(connection, user_id)
    participants_repository.delete_user_rows(connection, user_id)
    verdicts.clear_notes(connection, plan.conversation_ids)
    warnings.delete_warnings(connection, [record.id for record in plan.authored])
    outbox_repository.delete_events(connection, plan.outbox_keys)
    conversations.delete_conversations(connection, plan.emptied)
    ingestor.rebuild_states(connection, [record for record in plan.authored if record not in plan.emptied])
    conversations.mark_unranked(connection, plan.conversation_ids)

    models.remove_training_user(connection, user_id)
    users.delete_ages(connection, [user_id])
    participant_signals.delete_user_rows(connection, user_id)
    audit_log.remove_user_id(connection, user_id)
    for conversation_id in plan.renamed_ids:
        conversations.rename_conversation(connection, conversation_id, f"erased-{secrets.token_hex(8)}")
    detail = (
        f"{report.messages} messages in {report.conversations} conversations; {report.verdicts} verdicts; "
        f"{report.notes} notes; {len(report.confirmed_conversations)} confirmed cases; "
        f"models: {', '.join(report.models) or 'none'}"
    )
    audit_log.record_action(connection, admin, "erase", detail=detail)


def _load_participants(
    connection: Connection, records: list[ConversationRecord]
) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """Return each conversation's authors, and its authors and recipients, by conversation id."""
    ids_by_key = {record.key: record.id for record in records}
    authors, participants = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for key, author, recipient in messages.list_participant_pairs(connection, ids_by_key):
        authors[ids_by_key[key]].add(author)
        participants[ids_by_key[key]].update(filter(None, (author, recipient)))
    return authors, participants


def _find_recorded_conversations(connection: Connection, user_id: str) -> set[str]:
    """Return the conversations that are known to be the user's even after their messages have expired."""
    pair_ids = (id for id in conversations.find_expired_ids(connection) if _is_pair_id(id, user_id))
    return {*users.find_referencing_conversations(connection, user_id), *pair_ids}


def _is_pair_id(conversation_id: str, user_id: str) -> bool:
    """Return whether a reader derived this id from the user's and another's, as in "ada & bob"."""
    escaped = user_id.replace("&", "&&")
    first, separator, second = conversation_id.partition(" & ")
    return escaped in (first, second) if separator else conversation_id == f"{escaped} &"


def _is_named_after(conversation_id: str, user_id: str, participants: Collection[str]) -> bool:
    """Return whether the id of one of the user's conversations reveals the user's id.

    A group's id belongs to the group. A number may be the conversation's own, as in "room-7", unless the
    partner's id is there too, as in "dm-7-8".
    """

    def contains_id(user_id: str) -> bool:
        name = remove_number_suffix(user_id)  # An import stores a second "Sam" as "Sam (2)".
        return bool(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", conversation_id))

    if _is_pair_id(conversation_id, user_id):
        return True
    if len(participants) >= _MIN_GROUP_SIZE or not contains_id(user_id):
        return False
    return not user_id.isdecimal() or any(contains_id(other) for other in participants if other != user_id)


def _has_most_signals(scorer: StoredMessageScorer, record: ConversationRecord, user_id: str) -> bool:
    """Return whether no other author has more messages with a signal than `user_id`, who has at least one."""
    evidence = scorer.load_conversations([record.key]).evidence
    corpus = evidence.corpus
    counts = np.bincount(corpus.author[select_signal_messages(evidence)], minlength=len(corpus.authors))
    return bool(counts[corpus.authors.index(user_id)] == counts.max() > 0)
