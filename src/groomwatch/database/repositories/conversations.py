"""Conversations: their streaming states, and the backlog of those to rank."""

from array import array
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, bindparam, case, func, select, true, union

from chatcore.streaming.conversation_state import ConversationState
from groomwatch.database.schema import (
    IS_UNRANKED,
    audit_log,
    claims,
    conversations,
    outbox,
    participant_signals,
    participants,
    queue_entries,
    ranks,
    reports,
    user_ages,
    verdicts,
    warnings,
)
from groomwatch.database.statements import (
    delete_in,
    execute_in,
    insert_rows,
    select_in,
    select_scalars_in,
    update_rows,
)

WARNED_PEAK_SCORE = 2.0  # The `peak_score` of a conversation with a warning. It exceeds any score.

_encode_state = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(ConversationState).decode
_SELECT_RECORDS = select(
    *conversations.c["key", "id", "state", "model_fingerprint", "pending_changes", "peak_score"]
)
_SELECT_VERSIONS = select(*conversations.c["key", "pending_changes", "state"])
_INCREMENT_CHANGES = conversations.update().values(pending_changes=conversations.c.pending_changes + 1)
# A change to the whole store defers its conversations: their `peak_score` is made negative, so that they
# follow those with a change of their own.
_DEFERRAL_OFFSET = WARNED_PEAK_SCORE + 1
_PEAK_SCORE = conversations.c.peak_score
_IS_DEFERRED = _PEAK_SCORE < 0
_MARK_UNRANKED = _INCREMENT_CHANGES.values(
    peak_score=_PEAK_SCORE + case((_IS_DEFERRED, _DEFERRAL_OFFSET), else_=0.0)
)
_MARK_DEFERRED = _INCREMENT_CHANGES.values(
    peak_score=_PEAK_SCORE - case((_IS_DEFERRED | IS_UNRANKED, 0.0), else_=_DEFERRAL_OFFSET)
)
_ID_COLUMNS = (
    conversations.c.id,
    *(table.c.conversation for table in (verdicts, warnings, claims, outbox, audit_log, reports)),
)

type ConversationVersion = Row[
    *tuple[Any, ...]
]  # The key, `pending_changes` and encoded state, as read before ranking.


class ConversationRecord(msgspec.Struct, eq=False, gc=False):
    """A row of `conversations`. It is hashed by identity."""

    key: int
    id: str
    state: ConversationState
    model_fingerprint: str
    pending_changes: int = 0
    peak_score: float = 0.0
    is_new: bool = False

    def clear_model_digests(self) -> None:
        """Drop the model's state. The next message recomputes it from the stored messages."""
        self.state.digests, self.state.speakers, self.state.scores = (), b"", b""
        self.model_fingerprint = ""


def load_by_keys(connection: Connection, keys: Iterable[int]) -> list[ConversationRecord]:
    return _decode_records(select_in(connection, _SELECT_RECORDS, conversations.c.key, keys))


def load_by_ids(connection: Connection, ids: Iterable[str]) -> list[ConversationRecord]:
    return _decode_records(select_in(connection, _SELECT_RECORDS, conversations.c.id, ids))


def _decode_records(rows: Iterable[Any]) -> list[ConversationRecord]:
    return [
        ConversationRecord(key, id, _decode_state(state), fingerprint, pending_changes, peak_score)
        for key, id, state, fingerprint, pending_changes, peak_score in rows
    ]


def save_conversations(connection: Connection, records: Iterable[ConversationRecord]) -> None:
    """Save `records` as unranked. Unchanged indexed columns are not set, since each costs a page write."""
    new_rows, state_updates, full_updates = [], [], []
    for record in records:
        state = record.state
        row = {
            "state": _encode_state(state),
            "model_fingerprint": record.model_fingerprint,
            "active_at": state.last_active_at,
        }
        peak_score = (
            WARNED_PEAK_SCORE
            if state.is_warned
            else round(max(0.0, record.peak_score, *array("d", state.scores)), 1)
        )
        if record.is_new:
            new_rows.append(
                row | {"key": record.key, "id": record.id, "pending_changes": 1, "peak_score": peak_score}
            )
        elif record.pending_changes and peak_score == record.peak_score:
            state_updates.append(row | {"target_key": record.key})
        else:
            row |= {"pending_changes": record.pending_changes + 1, "peak_score": peak_score}
            full_updates.append(row | {"target_key": record.key})
    insert_rows(connection, conversations, new_rows)
    update_rows(connection, conversations.c.key, state_updates)
    update_rows(connection, conversations.c.key, full_updates)


def delete_conversations(connection: Connection, records: Collection[ConversationRecord]) -> None:
    """Delete conversations that have no messages, with their ranks, warnings and claims. Verdicts remain."""
    for column in (conversations.c.key, ranks.c.conversation_key, queue_entries.c.conversation_key):
        delete_in(connection, column, [record.key for record in records])
    for column in (warnings.c.conversation, claims.c.conversation):
        delete_in(connection, column, [record.id for record in records])


def rename_conversation(connection: Connection, old_id: str, new_id: str) -> None:
    """Change a conversation's id in every table, and in undelivered events."""
    events = select_in(connection, select(*outbox.c["key", "data"]), outbox.c.conversation, [old_id])
    updates = [{"target_key": key, "data": data | {"conversation": new_id}} for key, data in events]
    update_rows(connection, outbox.c.key, updates)
    for column in _ID_COLUMNS:
        connection.execute(column.table.update().where(column == old_id).values({column: new_id}))


def find_keys(connection: Connection, ids: Iterable[str]) -> list[int]:
    """Return the keys of those of `ids` that are stored."""
    return select_scalars_in(connection, select(conversations.c.key), conversations.c.id, ids)


def get_keys_by_id(connection: Connection, ids: Iterable[str]) -> dict[str, int]:
    return dict(select_in(connection, select(*conversations.c["id", "key"]), conversations.c.id, ids))


def get_ids_by_key(connection: Connection, keys: Iterable[int] | None = None) -> dict[int, str]:
    """Return the ids of the conversations with `keys`, or of all."""
    query = select(*conversations.c["key", "id"])
    return dict(
        connection.execute(query).all()
        if keys is None
        else select_in(connection, query, conversations.c.key, keys)
    )


def get_max_key(connection: Connection) -> int:
    return connection.scalar(select(func.max(conversations.c.key))) or 0


def find_idle_keys(connection: Connection, before: float) -> Sequence[int]:
    """Return the keys of the conversations with no new message since the Unix time `before`."""
    return connection.scalars(select(conversations.c.key).where(conversations.c.active_at < before)).all()


def find_expired_ids(connection: Connection) -> list[str]:
    """Return the ids of deleted conversations that a verdict, report, audit entry or event still holds."""
    referenced = union(
        *(select(table.c.conversation) for table in (verdicts, audit_log, outbox, reports))
    ).subquery()
    return list(filter(None, connection.scalars(referenced.select().except_(select(conversations.c.id)))))


def mark_unranked(connection: Connection, ids: Iterable[str]) -> None:
    execute_in(connection, _MARK_UNRANKED, conversations.c.id, ids)


def mark_unranked_by_users(connection: Connection, user_ids: Iterable[str]) -> None:
    """Mark the users' conversations that are queued or have a signal. The others have no priority."""
    for user_id in user_ids:
        keys = select(participant_signals.c.conversation_key).where(participant_signals.c.user_id == user_id)
        connection.execute(_MARK_UNRANKED.where(conversations.c.key.in_(keys)))


def find_unranked_ids(connection: Connection, ids: Iterable[str]) -> list[str]:
    query = select(*conversations.c["id", "pending_changes"])
    return [id for id, changes in select_in(connection, query, conversations.c.id, ids) if changes]


def defer_conversations(connection: Connection, keys: range | None = None) -> None:
    """Add every conversation, or those with `keys`, to the deferred backlog."""
    is_selected = true() if keys is None else conversations.c.key.between(keys[0], keys[-1])
    connection.execute(_MARK_DEFERRED.where(is_selected))


def defer_conversations_with_signals(connection: Connection) -> None:
    """Add the conversations in `participant_signals` to the deferred backlog."""
    keys = select(participant_signals.c.conversation_key)
    connection.execute(_MARK_DEFERRED.where(conversations.c.key.in_(keys)))


def mark_unranked_by_age_changes(connection: Connection) -> None:
    """Mark the conversations that wait or have a signal, of the users who need reranking."""
    changed_users = select(user_ages.c.user_id).where(user_ages.c.needs_reranking.is_(True))
    signal_keys = select(participant_signals.c.conversation_key).where(
        participant_signals.c.user_id.in_(changed_users)
    )
    # A reported conversation may have no signal, but the queue's filters depend on its ages too.
    is_waiting = select(queue_entries).where(
        queue_entries.c.conversation_key == participants.c.conversation_key
    )
    waiting_keys = select(participants.c.conversation_key).where(
        participants.c.user_id.in_(changed_users), is_waiting.exists()
    )
    for keys in (waiting_keys, signal_keys):
        connection.execute(_MARK_UNRANKED.where(conversations.c.key.in_(keys)))


def count_unranked(connection: Connection, limit: int | None, *, skip_deferred: bool = False) -> int:
    query = select(_PEAK_SCORE).where(IS_UNRANKED, ~_IS_DEFERRED if skip_deferred else true())
    return connection.execute(select(func.count()).select_from(query.limit(limit).subquery())).scalar_one()


def count_deferred(connection: Connection, limit: int | None) -> int:
    query = select(_PEAK_SCORE).where(IS_UNRANKED, _IS_DEFERRED)
    return connection.execute(select(func.count()).select_from(query.limit(limit).subquery())).scalar_one()


def list_unranked_versions(
    connection: Connection, limit: int, *, skip_deferred: bool = False
) -> Sequence[ConversationVersion]:
    """Return up to `limit` unranked conversations, highest `peak_score` first."""
    query = _SELECT_VERSIONS.where(IS_UNRANKED, ~_IS_DEFERRED if skip_deferred else true())
    return connection.execute(query.order_by(_PEAK_SCORE.desc()).limit(limit)).all()


def list_versions(connection: Connection, ids: Iterable[str]) -> Sequence[ConversationVersion]:
    return select_in(connection, _SELECT_VERSIONS, conversations.c.id, ids)


def decode_state(version: ConversationVersion) -> ConversationState:
    return _decode_state(version.state)


def mark_ranked(connection: Connection, versions: Sequence[ConversationVersion]) -> None:
    """Subtract the ranked changes. Rows whose `state` changed since they were read stay unranked."""
    statement = (
        conversations.update()
        .where(
            conversations.c.key == bindparam("target_key"), conversations.c.state == bindparam("ranked_state")
        )
        .values(pending_changes=conversations.c.pending_changes - bindparam("ranked_changes"))
    )
    connection.execute(
        statement,
        [
            {"target_key": key, "ranked_changes": changes, "ranked_state": state}
            for key, changes, state in versions
        ],
    )
