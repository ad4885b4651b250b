"""Reviewers' corrections to signals. They hold no text, and are deleted with their messages."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from groomwatch.database.schema import conversations, corrections, messages
from groomwatch.database.statements import execute_in, select_in

_WITH_MESSAGES = corrections.join(messages, messages.c.key == corrections.c.message_key)
_IS_PENDING = corrections.c.batch.is_(None)


@dataclass(frozen=True)
class CorrectionRecord:
    id: int
    conversation: str
    conversation_key: int
    message_key: int
    line: int
    signal: str
    is_positive: bool
    reviewer: str
    at: float
    batch: int | None


def find_message(connection: Connection, conversation_id: str, line: int) -> tuple[int, str] | None:
    """Return the key and text of the newest message on a line, or None."""
    key = select(conversations.c.key).where(conversations.c.id == conversation_id).scalar_subquery()
    query = select(*messages.c["key", "text"]).where(
        messages.c.conversation_key == key, messages.c.line == line
    )
    row = connection.execute(query.order_by(messages.c.key.desc()).limit(1)).first()
    return None if row is None else (row.key, row.text)


def save_correction(
    connection: Connection, message_key: int, signal: str, is_positive: bool, reviewer: str
) -> int:
    """Insert a correction in place of a pending one of the same message and signal, and return its id."""
    is_same_target = (corrections.c.message_key == message_key) & (corrections.c.signal == signal)
    connection.execute(corrections.delete().where(is_same_target, _IS_PENDING))
    row = {"message_key": message_key, "signal": signal, "is_positive": is_positive, "reviewer": reviewer}
    return connection.execute(
        corrections.insert().returning(corrections.c.id), row | {"at": time.time()}
    ).scalar_one()


def list_corrections(connection: Connection, conversation_id: str | None = None) -> list[CorrectionRecord]:
    """Return the corrections of one conversation, or of all, oldest first."""
    query = select(
        corrections, conversations.c.id.label("conversation"), *messages.c["conversation_key", "line"]
    ).select_from(_WITH_MESSAGES.join(conversations, conversations.c.key == messages.c.conversation_key))
    if conversation_id is not None:
        query = query.where(conversations.c.id == conversation_id)
    return [
        CorrectionRecord(**row) for row in connection.execute(query.order_by(corrections.c.id)).mappings()
    ]


def list_labelled_texts(
    connection: Connection, pending_ids: Collection[int] = ()
) -> list[tuple[str, str, bool]]:
    """Return the text, signal and label of the applied corrections and of `pending_ids`, oldest first."""
    query = select(messages.c.text, *corrections.c["signal", "is_positive"]).select_from(_WITH_MESSAGES)
    query = query.where(~_IS_PENDING | corrections.c.id.in_(pending_ids)).order_by(corrections.c.id)
    return [(text, signal, is_positive) for text, signal, is_positive in connection.execute(query)]


def mark_applied(connection: Connection, ids: Iterable[int], batch: int) -> None:
    execute_in(connection, corrections.update().values(batch=batch), corrections.c.id, ids)


def mark_pending(connection: Connection, batch: int) -> int:
    """Make the corrections of `batch` pending again, and return their count."""
    return connection.execute(
        corrections.update().where(corrections.c.batch == batch).values(batch=None)
    ).rowcount


def delete_correction(connection: Connection, id: int) -> None:
    connection.execute(corrections.delete().where(corrections.c.id == id))


def count_author_corrections(connection: Connection, author: str) -> int:
    """Count the corrections of the messages that `author` wrote."""
    joined = corrections.join(messages, messages.c.key == corrections.c.message_key)
    query = select(func.count()).select_from(joined).where(messages.c.author == author)
    return connection.execute(query).scalar_one()


def delete_orphaned_corrections(connection: Connection) -> None:
    """Delete the corrections whose message no longer exists."""
    has_message = select(messages.c.key).where(messages.c.key == corrections.c.message_key).exists()
    connection.execute(corrections.delete().where(~has_message))


def list_newest_conversation_keys(connection: Connection, limit: int) -> list[int]:
    return list(
        connection.scalars(select(conversations.c.key).order_by(conversations.c.key.desc()).limit(limit))
    )


def count_messages_by_conversation(connection: Connection, keys: Iterable[int]) -> dict[int, int]:
    column = messages.c.conversation_key
    return dict(select_in(connection, select(column, func.count()).group_by(column), column, keys))
