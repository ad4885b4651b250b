"""The live model's warnings, at most one for each conversation."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, select

from chatcore.streaming.conversation_state import Alert
from groomwatch.database.schema import (
    warnings,
)
from groomwatch.database.statements import (
    delete_in,
    select_in,
    upsert_rows,
)


def save_warnings(connection: Connection, alerts: Sequence[Alert]) -> None:
    upsert_rows(connection, warnings, [alert._asdict() | {"at": time.time()} for alert in alerts])


def list_warnings(connection: Connection, since: float, limit: int) -> list[dict[str, Any]]:
    """Return up to `limit` warnings raised at or after the Unix time `since`, oldest first."""
    query = select(warnings).where(warnings.c.at >= since).order_by(warnings.c.at).limit(limit)
    return list(map(dict, connection.execute(query).mappings()))


def count_warnings(connection: Connection, conversation_ids: Iterable[str]) -> int:
    column = warnings.c.conversation
    return len(select_in(connection, select(column), column, conversation_ids))


def delete_warnings(connection: Connection, conversation_ids: Iterable[str]) -> None:
    delete_in(connection, warnings.c.conversation, conversation_ids)
