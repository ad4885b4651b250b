"""The transactional outbox: an event commits with the change that causes it, so none is lost."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from groomwatch.database.repositories import outbox as outbox_repository
from groomwatch.database.repositories.outbox import OutboxEvent
from groomwatch.database.store import Connection, Store

EventType = Literal["warning", "queued", "verdict", "verdict.undone"]

MAX_BACKOFF_SECONDS = 600  # The delay between attempts starts at one second and doubles.


class Outbox:
    """Undelivered events. Unless `enabled`, new events are discarded."""

    def __init__(self, store: Store, *, enabled: bool) -> None:
        self._store, self._enabled = store, enabled

    def add_events(
        self, connection: Connection, event_type: EventType, payloads: Sequence[Mapping[str, Any]]
    ) -> None:
        """Add events in the caller's transaction. Each payload must have a "conversation" entry."""
        if self._enabled:
            outbox_repository.insert_events(connection, event_type, payloads)

    def list_due_events(self, now: float, limit: int) -> Sequence[OutboxEvent]:
        with self._store.connect() as connection:
            return outbox_repository.list_due_events(connection, now, limit)

    def mark_delivered(self, events: Sequence[OutboxEvent]) -> None:
        with self._store.begin_transaction() as connection:
            outbox_repository.delete_events(connection, [event.key for event in events])

    def schedule_retry(self, event: OutboxEvent) -> None:
        due_at = time.time() + min(2**event.attempts, MAX_BACKOFF_SECONDS)
        with self._store.begin_transaction() as connection:
            outbox_repository.record_failed_attempt(connection, event, due_at)

    def __len__(self) -> int:
        with self._store.connect() as connection:
            return outbox_repository.count_events(connection)
