"""The review queue's stored order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, select, true

from groomwatch.database.schema import (
    IN_SIGNAL_ORDER,
    conversations,
    ranks,
)
from groomwatch.database.statements import (
    delete_in,
    select_in,
    select_scalars_in,
    update_rows,
    upsert_rows,
)

SORT_KEY_COLUMNS = ("flagged", "queued", "priority", "flag_proximity")  # The fields of `SortKey`, in order.

_KEY = ranks.c.conversation_key
_SORT_ORDER = tuple(ranks.c[name].desc() for name in SORT_KEY_COLUMNS)
_SELECT_ORDER = select(*ranks.c["conversation_key", "learned_score", "flagged", "queued"])

type RankRow = Row[*tuple[Any, ...]]


def save_ranks(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    upsert_rows(connection, ranks, rows)


def delete_ranks(connection: Connection, conversation_keys: Iterable[int]) -> None:
    delete_in(connection, _KEY, conversation_keys)


def list_top_by_learned_score(connection: Connection, limit: int, subset: Any = None) -> Sequence[RankRow]:
    """Return the first unreviewed conversations, or the first of `subset`, a query of conversation keys.

    With no reranker, all learned scores are 0, and this is the signals' order.
    """
    order = (_SORT_ORDER[0], ranks.c.learned_score.desc(), *_SORT_ORDER[1:], _KEY)
    query = _SELECT_ORDER.where(ranks.c.reviewed.is_(False) if subset is None else _KEY.in_(subset))
    return connection.execute(query.order_by(*order).limit(limit)).all()


def list_top_by_signals(connection: Connection, limit: int, subset: Any = None) -> Sequence[RankRow]:
    """Return the first unflagged conversations that the signals queue, of `subset` or of the whole queue."""
    query = _SELECT_ORDER.where(IN_SIGNAL_ORDER, true() if subset is None else _KEY.in_(subset))
    return connection.execute(query.order_by(*_SORT_ORDER[1:], _KEY).limit(limit)).all()


def get_ranks_by_id(connection: Connection, conversation_ids: Iterable[str]) -> dict[str, RankRow]:
    query = select(conversations.c.id, ranks).join_from(conversations, ranks, conversations.c.key == _KEY)
    return {row.id: row for row in select_in(connection, query, conversations.c.id, conversation_ids)}


def find_queued_keys(
    connection: Connection, conversation_keys: Iterable[int], *, by_signals_only: bool
) -> set[int]:
    query = select(_KEY).where(ranks.c.queued, ranks.c.by_signals if by_signals_only else true())
    return set(select_scalars_in(connection, query, _KEY, conversation_keys))


def get_learned_scores(connection: Connection, conversation_keys: Iterable[int]) -> dict[int, float]:
    return dict(select_in(connection, select(_KEY, ranks.c.learned_score), _KEY, conversation_keys))


def set_learned_scores(connection: Connection, scores_by_key: Mapping[int, float]) -> None:
    update_rows(
        connection,
        _KEY,
        [{"target_key": key, "learned_score": score} for key, score in scores_by_key.items()],
    )


def clear_learned_scores(connection: Connection) -> None:
    connection.execute(ranks.update().where(ranks.c.learned_score != 0).values(learned_score=0))
