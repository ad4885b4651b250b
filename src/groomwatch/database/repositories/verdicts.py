"""Reviewers' verdicts. A conversation's current verdict is its latest one that was not undone."""

import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Row, func, select

from chatcore.readers.verdicts import Verdict
from groomwatch.database.schema import (
    verdicts,
)
from groomwatch.database.statements import (
    delete_in,
    execute_in,
    select_in,
    select_scalars_in,
    update_rows,
)

_LATER = verdicts.alias("later")
IS_CURRENT = verdicts.c.undone_at.is_(None) & ~(
    select(_LATER.c.id)
    .where(_LATER.c.conversation == verdicts.c.conversation, _LATER.c.id > verdicts.c.id)
    .where(_LATER.c.undone_at.is_(None))
    .exists()
)


def get_current_verdicts(
    connection: Connection, conversation_ids: Iterable[str] | None = None
) -> dict[str, Verdict]:
    """Return the current verdicts of `conversation_ids`, or all, in order of each conversation's first."""
    query = select(*verdicts.c["id", "conversation", "confirmed", "author", "messages"])
    query = query.where(verdicts.c.undone_at.is_(None))
    rows = (
        connection.execute(query).all()
        if conversation_ids is None
        else select_in(connection, query, verdicts.c.conversation, conversation_ids)
    )
    # With ORDER BY, PostgreSQL would read the whole table by its primary key.
    return {row.conversation: Verdict(*row[1:]) for row in sorted(rows, key=itemgetter(0))}


def _format_record(row: Row[*tuple[Any, ...]]) -> dict[str, Any]:
    """Return a row as a dict, with `verdict` as a word and `time` in ISO 8601."""
    return row._asdict() | {
        "verdict": format_verdict(row.confirmed),
        "time": datetime.fromtimestamp(row.at, UTC).isoformat(timespec="seconds"),
    }


def list_current_records(
    connection: Connection,
    *,
    limit: int | None = None,
    before_id: int | None = None,
    is_confirmed: bool | None = None,
) -> list[dict[str, Any]]:
    """Return the current verdicts, newest first. `before_id` and `is_confirmed` filter them unless None."""
    query = select(verdicts).where(IS_CURRENT).order_by(verdicts.c.id.desc()).limit(limit)
    if before_id is not None:
        query = query.where(verdicts.c.id < before_id)
    if is_confirmed is not None:
        query = query.where(verdicts.c.confirmed == is_confirmed)
    return list(map(_format_record, connection.execute(query)))


def get_current_records(connection: Connection, conversation_ids: Iterable[str]) -> dict[str, dict[str, Any]]:
    rows = select_in(
        connection, select(verdicts).where(IS_CURRENT), verdicts.c.conversation, conversation_ids
    )
    return {row.conversation: _format_record(row) for row in rows}


def get_current_record(connection: Connection, conversation_id: str) -> dict[str, Any] | None:
    return get_current_records(connection, [conversation_id]).get(conversation_id)


def list_records(connection: Connection, conversation_ids: Iterable[str]) -> list[dict[str, Any]]:
    """Return `list_history` as records, newest first."""
    rows = sorted(list_history(connection, conversation_ids), key=lambda row: -row.id)
    return list(map(_format_record, rows))


def find_naming_conversations(connection: Connection, user_id: str) -> set[str]:
    """Return the conversations in whose history a verdict names the user."""
    return set(connection.scalars(select(verdicts.c.conversation).where(verdicts.c.author == user_id)))


def find_confirmed_authors(connection: Connection, user_ids: Iterable[str]) -> frozenset[str]:
    """Return those of `user_ids` whom a current, confirmed verdict names."""
    query = select(verdicts.c.author).where(verdicts.c.confirmed, IS_CURRENT)
    return frozenset(select_scalars_in(connection, query, verdicts.c.author, user_ids))


def count_current_verdicts(connection: Connection) -> dict[str, int]:
    """Return the numbers of "confirmed" and of "cleared" conversations."""
    query = select(verdicts.c.confirmed, func.count()).where(IS_CURRENT)
    counts = dict(connection.execute(query.group_by(verdicts.c.confirmed)).all())
    return {format_verdict(is_confirmed): counts.get(is_confirmed, 0) for is_confirmed in (True, False)}


def format_verdict(is_confirmed: bool) -> str:
    return "confirmed" if is_confirmed else "cleared"


def get_record(connection: Connection, verdict_id: int) -> dict[str, Any] | None:
    row = connection.execute(select(verdicts).where(verdicts.c.id == verdict_id)).first()
    return None if row is None else _format_record(row)


def list_history(connection: Connection, conversation_ids: Iterable[str]) -> list[Row[*tuple[Any, ...]]]:
    """Return all verdicts of the conversations, including replaced and undone ones."""
    return select_in(connection, select(verdicts), verdicts.c.conversation, conversation_ids)


def list_conversation_ids(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(verdicts.c.conversation)).all()


def insert_verdict(connection: Connection, row: Mapping[str, Any]) -> int:
    """Insert a verdict, and return its id."""
    return connection.execute(
        verdicts.insert().returning(verdicts.c.id), {**row, "at": time.time()}
    ).scalar_one()


def mark_undone(connection: Connection, verdict_id: int, reviewer: str) -> dict[str, Any]:
    """Mark a verdict as undone, and return the changed columns."""
    changes = {"undone_at": time.time(), "undone_by": reviewer}
    update_rows(connection, verdicts.c.id, [{"target_key": verdict_id, **changes}])
    return changes


def delete_verdicts(connection: Connection, verdict_ids: Iterable[int]) -> None:
    delete_in(connection, verdicts.c.id, verdict_ids)


def clear_notes(connection: Connection, conversation_ids: Iterable[str]) -> None:
    execute_in(connection, verdicts.update().values(note=""), verdicts.c.conversation, conversation_ids)
