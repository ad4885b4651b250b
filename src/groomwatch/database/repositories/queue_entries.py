"""The conversations that are in the review queue now, and since when."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, func, select

from groomwatch.database.schema import conversations, queue_entries
from groomwatch.database.statements import delete_in, execute_in, insert_rows, select_in, update_rows

type QueueEntryRow = Row[*tuple[Any, ...]]

_KEY = queue_entries.c.conversation_key
_SELECT_WITH_CONVERSATION = select(
    _KEY, queue_entries.c.queued_at, *conversations.c["id", "active_at"]
).join_from(queue_entries, conversations, conversations.c.key == _KEY)


class QueueFilter(NamedTuple):
    """The conditions that an entry must all meet. A false or empty field is no condition."""

    reported: bool = False
    reopened: bool = False
    minor: bool = False
    unsupported_language: bool = False
    signal: str = ""


NO_FILTER = QueueFilter()


def join_signal_names(names: Iterable[str]) -> str:
    """Return the value of the `signals` column, in which a substring search finds only whole names."""
    return "\n".join(["", *names, ""])


def select_keys(queue_filter: QueueFilter) -> Any:
    """Return the query of the keys of the matching entries."""
    columns = queue_entries.c
    conditions = (
        columns.report_order.is_not(None),
        columns.reopened,
        columns.has_minor,
        columns.unsupported_language,
        columns.signals.contains(join_signal_names([queue_filter.signal]), autoescape=True),
    )
    return select(_KEY).where(*compress(conditions, queue_filter))


def list_reported_keys(
    connection: Connection, limit: int, queue_filter: QueueFilter
) -> tuple[Sequence[int], Sequence[int]]:
    """Return the first `limit` keys of the expedited entries, and of the other reported ones."""
    query = (
        select_keys(queue_filter._replace(reported=True)).order_by(queue_entries.c.report_order).limit(limit)
    )
    is_expedited = queue_entries.c.is_expedited
    return connection.scalars(query.where(is_expedited)).all(), connection.scalars(
        query.where(~is_expedited)
    ).all()


def update_entries(connection: Connection, values_by_key: Mapping[int, Mapping[str, Any]]) -> None:
    update_rows(connection, _KEY, [{"target_key": key, **values} for key, values in values_by_key.items()])


def get_entries(connection: Connection, conversation_keys: Iterable[int]) -> dict[int, QueueEntryRow]:
    rows = select_in(connection, select(queue_entries), _KEY, conversation_keys)
    return {row.conversation_key: row for row in rows}


def insert_entries(connection: Connection, conversation_keys: Iterable[int], queued_at: float) -> None:
    rows = [
        {"conversation_key": key, "queued_at": queued_at, "announced": False} for key in conversation_keys
    ]
    insert_rows(connection, queue_entries, rows)


def delete_entries(connection: Connection, conversation_keys: Iterable[int]) -> None:
    delete_in(connection, _KEY, conversation_keys)


def list_unannounced(
    connection: Connection, conversation_keys: Iterable[int] | None = None
) -> Sequence[QueueEntryRow]:
    """Return the unannounced entries among `conversation_keys`, or all, with `id` and `active_at`."""
    query = _SELECT_WITH_CONVERSATION.where(queue_entries.c.announced.is_(False))
    if conversation_keys is None:
        return connection.execute(query).all()
    return select_in(connection, query, _KEY, conversation_keys)


def mark_announced(connection: Connection, conversation_keys: Iterable[int]) -> None:
    execute_in(connection, queue_entries.update().values(announced=True), _KEY, conversation_keys)


def count_entries(
    connection: Connection, queued_before: float | None = None, queue_filter: QueueFilter = NO_FILTER
) -> int:
    query = select_keys(queue_filter).with_only_columns(func.count(), maintain_column_froms=True)
    if queued_before is not None:
        query = query.where(queue_entries.c.queued_at < queued_before)
    return connection.execute(query).scalar_one()


def get_oldest_queued_at(connection: Connection) -> float | None:
    return connection.scalar(select(func.min(queue_entries.c.queued_at)))
