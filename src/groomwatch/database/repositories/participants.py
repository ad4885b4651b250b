"""The conversations of each user. Indexing the messages by user instead would slow down ingestion."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from groomwatch.database.schema import STATES_MINOR, conversations, messages, participants
from groomwatch.database.statements import delete_in, select_in, select_scalars_in, upsert_rows

type Participation = tuple[str, int]  # A user id and a conversation key.


def add_participants(connection: Connection, pairs: Iterable[Participation]) -> None:
    rows = [{"user_id": user_id, "conversation_key": key} for user_id, key in pairs if user_id]
    upsert_rows(connection, participants, rows)


def find_participants(connection: Connection, conversation_keys: Collection[int]) -> set[Participation]:
    """Return the authors and recipients of the conversations' stored messages."""
    query = select(*messages.c["conversation_key", "author", "recipient"]).distinct()
    rows = select_in(connection, query, messages.c.conversation_key, conversation_keys)
    return {(user_id, key) for key, *user_ids in rows for user_id in user_ids}


def delete_participants(connection: Connection, pairs: Collection[Participation]) -> None:
    if pairs:
        statement = participants.delete().where(
            participants.c.user_id == bindparam("user"), participants.c.conversation_key == bindparam("key")
        )
        connection.execute(statement, [{"user": user_id, "key": key} for user_id, key in pairs])


def delete_user_rows(connection: Connection, user_id: str) -> None:
    delete_in(connection, participants.c.user_id, [user_id])


def list_conversations(connection: Connection, user_id: str) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return the key, id and `active_at` of the user's conversations, most recently active first."""
    query = select(*conversations.c["key", "id", "active_at"]).where(
        conversations.c.key.in_(_select_keys(user_id))
    )
    return connection.execute(query.order_by(conversations.c.active_at.desc(), conversations.c.key)).all()


def find_conversation_keys(connection: Connection, user_ids: Iterable[str]) -> set[int]:
    query = select(participants.c.conversation_key)
    return set(select_scalars_in(connection, query, participants.c.user_id, user_ids))


def count_authored_messages(
    connection: Connection, user_id: str, conversation_keys: Iterable[int]
) -> dict[int, int]:
    """Return how many non-empty messages the user wrote in each conversation that has any."""
    key = messages.c.conversation_key
    query = select(key, func.count()).where(messages.c.author == user_id, messages.c.text != "").group_by(key)
    return dict(select_in(connection, query, key, conversation_keys))


def list_age_statements(connection: Connection, user_id: str, limit: int) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return the conversation id, line and time of the user's newest statements that they are under 18."""
    query = select(conversations.c.id, *messages.c["line", "time"])
    query = query.join_from(messages, conversations, messages.c.conversation_key == conversations.c.key)
    query = query.where(messages.c.author == user_id, STATES_MINOR)
    return connection.execute(query.order_by(messages.c.key.desc()).limit(limit)).all()


def _select_keys(user_id: str) -> Any:
    return select(participants.c.conversation_key).where(participants.c.user_id == user_id)
