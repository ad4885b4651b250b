"""Digests of the messages that `watch --state` has received, for deduplication."""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, select

from groomwatch.database.schema import (
    conversations,
    message_digests,
)
from groomwatch.database.statements import (
    insert_rows,
    select_scalars_in,
)


def find_stored_digests(connection: Connection, digests: Iterable[int]) -> set[int]:
    column = message_digests.c.digest
    return set(select_scalars_in(connection, select(column), column, digests))


def insert_digests(connection: Connection, conversation_keys_by_digest: Mapping[int, int]) -> None:
    rows = [
        {"digest": digest, "conversation_key": key} for digest, key in conversation_keys_by_digest.items()
    ]
    insert_rows(connection, message_digests, rows)


def delete_orphaned_digests(connection: Connection) -> None:
    is_orphaned = message_digests.c.conversation_key.not_in(select(conversations.c.key))
    connection.execute(message_digests.delete().where(is_orphaned))
