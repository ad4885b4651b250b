"""Counters for each UTC day. A counter's name holds no id and no message text."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Row, func, select
from sqlalchemy.dialects import postgresql, sqlite

from groomwatch.database.schema import daily_counts

_SECONDS_PER_DAY = 86_400


def add_counts(connection: Connection, timestamp: float, counts: Mapping[str, int]) -> None:
    """Add `counts`, which may be negative, to the day of the Unix time `timestamp`."""
    day = int(timestamp // _SECONDS_PER_DAY)
    if rows := [{"day": day, "name": name, "value": value} for name, value in counts.items() if value]:
        connection.execute(_build_increment(connection.dialect.name), rows)


def list_counts(connection: Connection, first_day: int, last_day: int) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return the (day, name, value) rows of an inclusive range of days since 1970-01-01."""
    return connection.execute(
        select(daily_counts).where(daily_counts.c.day.between(first_day, last_day))
    ).all()


def sum_counts(connection: Connection) -> dict[str, int]:
    """Return each counter's total over all days."""
    query = select(daily_counts.c.name, func.sum(daily_counts.c.value)).group_by(daily_counts.c.name)
    return {name: int(total) for name, total in connection.execute(query)}


@cache
def _build_increment(dialect_name: str) -> Any:
    insert: Any = (sqlite if dialect_name == "sqlite" else postgresql).insert(daily_counts)
    return insert.on_conflict_do_update(
        index_elements=daily_counts.primary_key, set_={"value": daily_counts.c.value + insert.excluded.value}
    )
