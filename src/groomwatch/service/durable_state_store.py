"""`watch --state`: the service's ingestion, on a store that keeps no messages."""

import time
from collections.abc import Callable
from pathlib import Path

from chatcore.readers.messages import MessageBuffer
from chatcore.streaming.conversation_state import Alert
from groomwatch.database.store import Store
from groomwatch.service import SECONDS_PER_DAY
from groomwatch.service.ingestion import Ingestor
from groomwatch.service.live_model import LiveModel
from groomwatch.service.outbox import Outbox
from groomwatch.service.retention import expire_states

_EVICTION_INTERVAL_FRACTION = 0.01  # Of the idle timeout. Each eviction pass reads every conversation.
_DELIVERY_BATCH_SIZE = 1_000


class DurableStateStore:
    """A `StateStore` that survives a restart. It passes warnings to `write_alerts`."""

    def __init__(
        self,
        directory: Path,
        live_model: LiveModel,
        idle_days: float,
        write_alerts: Callable[[list[Alert]], None],
    ) -> None:
        self._store = Store(directory, file="watch.sqlite")
        self._idle_timeout, self._next_eviction_at = idle_days * SECONDS_PER_DAY, 0.0
        self._outbox = Outbox(self._store, enabled=True)
        self._ingestor = Ingestor(self._store, self._outbox, live_model, keep_messages=False)
        self.window_counts, self.close = self._ingestor.truncation_counts, self._store.close
        self.duplicate_count = self.evicted_count = 0
        self._write_alerts = write_alerts
        self._deliver_alerts()

    def feed(self, batch: MessageBuffer) -> None:
        if (now := time.time()) >= self._next_eviction_at:
            self.evicted_count += expire_states(self._store, now - self._idle_timeout)
            self._next_eviction_at = now + _EVICTION_INTERVAL_FRACTION * self._idle_timeout
        self.duplicate_count += self._ingestor.ingest_batches([batch]).duplicates
        self._deliver_alerts()

    def _deliver_alerts(self) -> None:
        """Write the undelivered warnings. A crash before `write_alerts` returns loses none."""
        while events := self._outbox.list_due_events(float("inf"), _DELIVERY_BATCH_SIZE):
            self._write_alerts([Alert(**event.data) for event in events])
            self._outbox.mark_delivered(events)
