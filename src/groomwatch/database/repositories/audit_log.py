"""The audit log: which actor did what, and when."""

import time
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, func, select

from groomwatch.database.schema import (
    audit_log,
)


def record_action(
    connection: Connection,
    actor: str,
    action: str,
    *,
    conversation_id: str | None = None,
    user_id: str | None = None,
    detail: str = "",
) -> None:
    """Append an entry. Erasure does not change `detail`, so it must hold no id and no message text."""
    entry = {"who": actor, "action": action, "conversation": conversation_id, "person": user_id}
    connection.execute(audit_log.insert(), entry | {"at": time.time(), "detail": detail})


def list_entries(
    connection: Connection,
    before_id: int,
    limit: int,
    *,
    values: Mapping[str, str | None],
    since: float | None = None,
    until: float | None = None,
) -> list[dict[str, Any]]:
    """Return up to `limit` entries with an id below `before_id`, newest first.

    Args:
        connection: A connection to the store.
        before_id: The id of the previous page's last entry.
        limit: The page size.
        values: The required value of each named column. None accepts any value.
        since: The earliest Unix time.
        until: The Unix time before which an entry was recorded.
    """
    query = select(audit_log).where(audit_log.c.id < before_id)
    query = query.filter_by(**{column: value for column, value in values.items() if value is not None})
    if since is not None:
        query = query.where(audit_log.c.at >= since)
    if until is not None:
        query = query.where(audit_log.c.at < until)
    return list(map(dict, connection.execute(query.order_by(audit_log.c.id.desc()).limit(limit)).mappings()))


def get_action_details(connection: Connection, action: str) -> set[str]:
    return set(connection.scalars(select(audit_log.c.detail).where(audit_log.c.action == action)))


def count_user_entries(connection: Connection, user_id: str) -> int:
    return connection.execute(select(func.count()).where(audit_log.c.person == user_id)).scalar_one()


def remove_user_id(connection: Connection, user_id: str) -> None:
    connection.execute(audit_log.update().where(audit_log.c.person == user_id).values(person=None))
