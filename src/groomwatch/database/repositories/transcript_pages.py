"""Reads a transcript in steps, so that only one page's rows are loaded. The other steps read indexes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sqlalchemy import Connection, Text, cast, func, select

from chatcore.arrays import Ints
from groomwatch.database.repositories.messages import MessageRow
from groomwatch.database.schema import HAS_SCORES, IS_EMPTY, messages
from groomwatch.database.statements import select_in


def load_outline(connection: Connection, conversation_key: int) -> tuple[Ints, Ints]:
    """Return the keys and the line numbers of the non-empty messages, in transcript order."""
    in_conversation = messages.c.conversation_key == conversation_key
    keys, lines = _select_arrays(connection, in_conversation, messages.c.key, messages.c.line)
    (empty_keys,) = _select_arrays(connection, in_conversation & IS_EMPTY, messages.c.key)
    order = np.lexsort([keys, lines])
    order = order[~np.isin(keys[order], empty_keys)]
    return keys[order], lines[order]


def find_user_message_keys(connection: Connection, conversation_key: int, user_id: str) -> Ints:
    """Return the keys of a conversation's messages from or to the user."""
    is_involved = (messages.c.author == user_id) | (messages.c.recipient == user_id)
    return _select_arrays(
        connection, (messages.c.conversation_key == conversation_key) & is_involved, messages.c.key
    )[0]


def get_scores_by_key(connection: Connection, conversation_key: int) -> dict[int, bytes]:
    """Return the `signal_scores` of a conversation's messages, except where all are low."""
    query = select(*messages.c["key", "signal_scores"])
    return dict(
        connection.execute(query.where(messages.c.conversation_key == conversation_key, HAS_SCORES)).all()
    )


def get_contents_by_key(connection: Connection, message_keys: Iterable[int]) -> dict[int, MessageRow]:
    """Return the id, author, recipient, time and text of those messages that are still stored."""
    query = select(*messages.c["key", "id", "author", "recipient", "time", "text"])
    return {row.key: row for row in select_in(connection, query, messages.c.key, message_keys)}


def _select_arrays(connection: Connection, condition: Any, *columns: Any) -> list[Ints]:
    """Return integer columns, in any order of rows. One row of joined values is faster than many rows."""
    query = select(*(func.aggregate_strings(cast(column, Text), " ") for column in columns))
    row = connection.execute(query.where(condition)).one()
    return [np.fromstring(joined or "", np.int64, sep=" ") for joined in row]
