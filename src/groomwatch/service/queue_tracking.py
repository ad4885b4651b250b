"""Records when conversations enter and leave the review queue.

An entry is announced once: it is added to the daily counts, and a `queued` event is sent. While the store is
being rescored, the signals' rates are underestimated, so old conversations enter the queue only to leave it
again. Their announcement waits until the rescoring has finished.
"""

import time
from collections import Counter
from collections.abc import Collection, Sequence

from groomwatch.database.repositories import daily_counts, queue_entries, rescoring
from groomwatch.database.repositories.queue_entries import QueueEntryRow
from groomwatch.database.store import Connection, Store
from groomwatch.service.counters import QUEUED, count_review
from groomwatch.service.outbox import Outbox


class QueueTracker:
    def __init__(self, store: Store, outbox: Outbox) -> None:
        self._store, self._outbox = store, outbox

    def update_entries(
        self,
        connection: Connection,
        keys: Collection[int],
        waiting_keys: Collection[int],
        reviewed_keys: Collection[int],
    ) -> None:
        """Apply the result of ranking, in its transaction.

        Args:
            connection: The write transaction.
            keys: The conversations that were ranked.
            waiting_keys: Those that belong in the queue.
            reviewed_keys: Those that a verdict excludes from it.
        """
        now, previous = time.time(), queue_entries.get_entries(connection, keys)
        removed_keys = previous.keys() - waiting_keys
        queue_entries.delete_entries(connection, removed_keys)
        counts = Counter[str]()
        for key in removed_keys.intersection(reviewed_keys):
            counts.update(count_review(now - previous[key].queued_at))
        daily_counts.add_counts(connection, now, counts)
        queue_entries.insert_entries(connection, [key for key in waiting_keys if key not in previous], now)
        if new_keys := [key for key in waiting_keys if key not in previous or not previous[key].announced]:
            started_at = rescoring.get_start_time(connection)
            entries = queue_entries.list_unannounced(connection, new_keys)
            self._announce_entries(connection, [entry for entry in entries if entry.active_at >= started_at])

    def announce_deferred_entries(self) -> None:
        """If a rescoring has just finished, announce the entries that it added."""
        with self._store.connect() as connection:
            started_at = rescoring.get_start_time(connection)
            if not started_at or rescoring.has_backlog(connection, started_at):
                return
        with self._store.begin_transaction() as connection:
            self._announce_entries(connection, queue_entries.list_unannounced(connection))
            rescoring.finish_rescoring(connection)

    def _announce_entries(self, connection: Connection, entries: Sequence[QueueEntryRow]) -> None:
        queue_entries.mark_announced(connection, [entry.conversation_key for entry in entries])
        daily_counts.add_counts(connection, time.time(), {QUEUED: len(entries)})
        payloads = [{"conversation": entry.id, "queued_at": entry.queued_at} for entry in entries]
        self._outbox.add_events(connection, "queued", payloads)
