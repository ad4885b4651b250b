"""Stored messages. Their deletion is in `message_deletion`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from chatcore.readers.derived_ids import FileMessage
from groomwatch.database.repositories import participants
from groomwatch.database.schema import (
    conversations,
    messages,
)
from groomwatch.database.statements import (
    execute_in,
    insert_rows,
    select_in,
    select_scalars_in,
    update_rows,
)

type MessageRow = Row[*tuple[Any, ...]]

_CONVERSATION_KEY = messages.c.conversation_key
_SELECT_CONTENTS = select(*messages.c["key", "conversation_key", "id", "author", "time", "text", "digest"])


def insert_messages(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    insert_rows(connection, messages, rows)
    pairs = {(row[role], row["conversation_key"]) for row in rows for role in ("author", "recipient")}
    participants.add_participants(connection, pairs)


def update_messages(connection: Connection, updates: Sequence[Mapping[str, Any]]) -> None:
    """Apply `updates`. Each has the message's key in "target_key", and the same columns."""
    update_rows(connection, messages.c.key, updates)


def mark_without_signals(connection: Connection, message_keys: Iterable[int]) -> None:
    """Record that the messages are scored, and that all their scores are low."""
    statement = messages.update().values(signal_scores=b"", says_minor=None)
    execute_in(connection, statement, messages.c.key, message_keys)


def clear_signal_scores(
    connection: Connection, conversation_keys: range, *, keep_age_statements: bool
) -> None:
    statement = messages.update().where(
        _CONVERSATION_KEY.between(conversation_keys[0], conversation_keys[-1]),
        messages.c.signal_scores.is_not(None),
    )
    says_minor = messages.c.says_minor if keep_age_statements else None
    connection.execute(statement.values(signal_scores=None, says_minor=says_minor))


def clear_recipient(connection: Connection, user_id: str) -> None:
    connection.execute(messages.update().where(messages.c.recipient == user_id).values(recipient=""))


def count_messages(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(messages)).scalar_one()


def get_max_key(connection: Connection) -> int:
    return connection.scalar(select(func.max(messages.c.key))) or 0


def get_max_line(connection: Connection, conversation_key: int) -> int:
    return (
        connection.scalar(
            select(func.max(messages.c.line)).where(messages.c.conversation_key == conversation_key)
        )
        or 0
    )


def list_contents_by_id(
    connection: Connection, conversation_key: int, message_ids: Iterable[str]
) -> list[MessageRow]:
    query = _SELECT_CONTENTS.where(messages.c.conversation_key == conversation_key)
    return select_in(connection, query, messages.c.id, message_ids)


def list_contents(connection: Connection, conversation_keys: Iterable[int]) -> list[MessageRow]:
    """Return the conversations' messages in order of arrival."""
    return select_in(
        connection, _SELECT_CONTENTS.order_by(messages.c.key), _CONVERSATION_KEY, conversation_keys
    )


def list_last_contents(connection: Connection, conversation_key: int, limit: int) -> Sequence[MessageRow]:
    """Return a conversation's last `limit` messages, in transcript order."""
    return _select_last(connection, _SELECT_CONTENTS, conversation_key, limit)


def list_last_positions(connection: Connection, conversation_key: int, limit: int) -> Sequence[MessageRow]:
    """Return the key, line and time of a conversation's last `limit` messages, in transcript order."""
    return _select_last(connection, select(*messages.c["key", "line", "time"]), conversation_key, limit)


def _select_last(
    connection: Connection, query: Any, conversation_key: int, limit: int
) -> Sequence[MessageRow]:
    query = query.where(messages.c.conversation_key == conversation_key).limit(limit)
    return connection.execute(query.order_by(messages.c.line.desc(), messages.c.key.desc())).all()[::-1]


def count_from_line(connection: Connection, conversation_key: int, line: int) -> int:
    """Return the number of a conversation's messages whose line number is at least `line`."""
    query = select(func.count()).where(
        messages.c.conversation_key == conversation_key, messages.c.line >= line
    )
    return connection.execute(query).scalar_one()


def list_for_replay(connection: Connection, conversation_keys: Iterable[int]) -> list[MessageRow]:
    """Return each message's conversation key, author, text, time and line, in order of arrival."""
    query = select(*messages.c["conversation_key", "author", "text", "time", "line"]).order_by(messages.c.key)
    return select_in(connection, query, _CONVERSATION_KEY, conversation_keys)


def load_transcripts(connection: Connection, conversation_ids: Iterable[str]) -> dict[str, list[FileMessage]]:
    query = select(conversations.c.id, *messages.c["id", "line", "author", "time", "text"])
    query = query.join(messages, messages.c.conversation_key == conversations.c.key).order_by(
        *messages.c["line", "key"]
    )
    transcripts = defaultdict(list)
    for conversation_id, *fields in select_in(connection, query, conversations.c.id, conversation_ids):
        transcripts[conversation_id].append(FileMessage(*fields))
    return transcripts


def list_by_time(connection: Connection, times: Iterable[str]) -> list[MessageRow]:
    """Return the conversation key, time and text of the messages whose `time` is in `times`."""
    return select_in(
        connection, select(*messages.c["conversation_key", "time", "text"]), messages.c.time, times
    )


def count_nonempty_by_author(connection: Connection, conversation_id: str) -> dict[str, int]:
    """Return the number of non-empty messages, which may be 0, of each author in a conversation."""
    key = select(conversations.c.key).where(conversations.c.id == conversation_id).scalar_subquery()
    query = select(messages.c.author, func.count().filter(messages.c.text != ""))
    return dict(
        connection.execute(query.where(messages.c.conversation_key == key).group_by(messages.c.author)).all()
    )


def list_user_messages(connection: Connection, user_id: str) -> list[tuple[int, bool]]:
    """Return the conversation key of each message from or to the user, and whether the user wrote it."""
    is_author = messages.c.author == user_id
    query = select(_CONVERSATION_KEY, is_author).where(is_author | (messages.c.recipient == user_id))
    return [(key, bool(is_authored)) for key, is_authored in connection.execute(query)]


def list_participant_pairs(connection: Connection, conversation_keys: Iterable[int]) -> list[MessageRow]:
    """Return the distinct (conversation key, author, recipient) triples."""
    query = select(*messages.c["conversation_key", "author", "recipient"]).distinct()
    return select_in(connection, query, _CONVERSATION_KEY, conversation_keys)


def find_stored_authors(connection: Connection, user_ids: Iterable[str]) -> list[str]:
    return select_scalars_in(connection, select(messages.c.author).distinct(), messages.c.author, user_ids)


def find_larger_conversations(
    connection: Connection, conversation_keys: Iterable[int], message_count: int
) -> list[int]:
    """Return those of `conversation_keys` that have more than `message_count` stored messages."""
    query = select(_CONVERSATION_KEY).group_by(_CONVERSATION_KEY).having(func.count() > message_count)
    return select_scalars_in(connection, query, _CONVERSATION_KEY, conversation_keys)
