"""Each participant's signals, by conversation. Signal rates and the account list are computed from them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, distinct, func, select

from groomwatch.database.schema import (
    participant_signals,
    ranks,
)
from groomwatch.database.statements import (
    delete_in,
    insert_rows,
    select_in,
    select_scalars_in,
)

type AccountRankRow = Row[*tuple[Any, ...]]

_COLUMNS = participant_signals.c
_JOIN_RANKS = ranks.c.conversation_key == _COLUMNS.conversation_key


def replace_rows(
    connection: Connection, conversation_keys: Iterable[int], rows: Sequence[Mapping[str, Any]]
) -> None:
    delete_in(connection, _COLUMNS.conversation_key, conversation_keys)
    insert_rows(connection, participant_signals, rows)


def delete_all_rows(connection: Connection) -> None:
    connection.execute(participant_signals.delete())


def delete_user_rows(connection: Connection, user_id: str) -> None:
    delete_in(connection, _COLUMNS.user_id, [user_id])


def count_users_by_signal(connection: Connection) -> dict[int | None, int]:
    """Return the number of distinct users for each signal index."""
    query = select(_COLUMNS.signal_index, func.count(distinct(_COLUMNS.user_id))).group_by(
        _COLUMNS.signal_index
    )
    return dict(connection.execute(query).all())


def find_frequent_users(
    connection: Connection, min_signal_count: int, conversation_keys: Iterable[int] | None
) -> set[str]:
    """Return the users who have at least `min_signal_count` (conversation, signal) pairs in the store.

    Only the participants of `conversation_keys` are considered, unless it is None.
    """
    query = select(_COLUMNS.user_id).group_by(_COLUMNS.user_id)
    query = query.having(func.count(_COLUMNS.signal_index) >= min_signal_count)
    if conversation_keys is None:
        return set(connection.scalars(query))
    return set(
        select_scalars_in(connection, query, _COLUMNS.user_id, _find_users(connection, conversation_keys))
    )


def list_account_ranks(
    connection: Connection, conversation_keys: Iterable[int] | None
) -> Sequence[AccountRankRow]:
    """Return the account and rank of those of the conversations, or of all, that an account groups."""
    query = select(
        *_COLUMNS["user_id", "attributed"],
        *ranks.c["conversation_key", "flagged", "priority", "learned_score"],
    )
    query = query.join(ranks, _JOIN_RANKS).where(_COLUMNS.attributed.is_not(None))
    if conversation_keys is None:
        return connection.execute(query).all()
    return select_in(connection, query, _COLUMNS.conversation_key, conversation_keys)


def _find_users(connection: Connection, conversation_keys: Iterable[int]) -> set[str]:
    return set(
        select_scalars_in(connection, select(_COLUMNS.user_id), _COLUMNS.conversation_key, conversation_keys)
    )


def find_related_keys(connection: Connection, conversation_keys: Collection[int], limit: int) -> list[int]:
    """Return up to `limit` other queued or reviewed conversations of these conversations' participants."""
    user_ids = _find_users(connection, conversation_keys)
    query = (
        select(_COLUMNS.conversation_key).join(ranks, _JOIN_RANKS).where(ranks.c.queued | ranks.c.reviewed)
    )
    query = query.distinct().limit(limit + len(conversation_keys))
    keys = select_scalars_in(connection, query, _COLUMNS.user_id, user_ids)
    return [key for key in keys if key not in conversation_keys][:limit]


def get_accounts(connection: Connection, conversation_keys: Iterable[int]) -> dict[int, str]:
    """Return the user under whom the account list groups each conversation, if there is one."""
    query = select(*_COLUMNS["conversation_key", "user_id"]).where(_COLUMNS.attributed.is_not(None))
    return dict(select_in(connection, query, _COLUMNS.conversation_key, conversation_keys))
