"""Events that await delivery."""

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from groomwatch.database.schema import (
    outbox,
)
from groomwatch.database.statements import (
    delete_in,
    insert_rows,
    select_in,
    update_rows,
)

type OutboxEvent = Row[*tuple[Any, ...]]


def insert_events(connection: Connection, event_type: str, payloads: Sequence[Mapping[str, Any]]) -> None:
    """Insert an event for each payload, which must have a "conversation" entry."""
    now = time.time()
    common = {"type": event_type, "at": now, "attempts": 0, "due_at": now}
    rows = [
        common | {"id": str(uuid.uuid4()), "conversation": payload["conversation"], "data": payload}
        for payload in payloads
    ]
    insert_rows(connection, outbox, rows)


def list_due_events(connection: Connection, now: float, limit: int) -> Sequence[OutboxEvent]:
    query = select(outbox).where(outbox.c.due_at <= now).order_by(outbox.c.due_at, outbox.c.key)
    return connection.execute(query.limit(limit)).all()


def list_conversation_events(connection: Connection, conversation_ids: Iterable[str]) -> list[OutboxEvent]:
    return select_in(connection, select(outbox), outbox.c.conversation, conversation_ids)


def count_events(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(outbox)).scalar_one()


def record_failed_attempt(connection: Connection, event: OutboxEvent, due_at: float) -> None:
    update_rows(
        connection,
        outbox.c.key,
        [{"target_key": event.key, "attempts": event.attempts + 1, "due_at": due_at}],
    )


def delete_events(connection: Connection, keys: Iterable[int]) -> None:
    delete_in(connection, outbox.c.key, keys)
