"""The stored order of the queue: reported conversations, the learned order and the signals' order, merged."""

from collections.abc import Sequence
from itertools import batched, chain, zip_longest

from groomwatch.database.repositories import queue_entries, ranks
from groomwatch.database.repositories.queue_entries import NO_FILTER, QueueFilter
from groomwatch.database.store import Connection

MAX_REPORTED_RANK = 10_000  # Finding a rank reads the order up to it, so a lower rank is reported as None.
DEFERRED_REPORT_INTERVAL = 5  # A report beyond its reporter's limit takes every fifth position.


def list_ordered_keys(
    connection: Connection, limit: int, *, has_reranker: bool, queue_filter: QueueFilter = NO_FILTER
) -> list[int]:
    """Return the keys of the queue's first `limit` conversations. Without a filter, unqueued ones follow."""
    subset = None if queue_filter == NO_FILTER else queue_entries.select_keys(queue_filter)
    rows = ranks.list_top_by_learned_score(connection, limit, subset)
    keys = [row.conversation_key for row in rows]
    if has_reranker:
        flagged_count = sum(row.flagged for row in rows)
        signal_keys = [row.conversation_key for row in ranks.list_top_by_signals(connection, limit, subset)]
        keys[flagged_count:] = alternate_orders(keys[flagged_count:], signal_keys)
    queued_count = len(keys) if has_reranker else sum(row.queued for row in rows)
    expedited, deferred = queue_entries.list_reported_keys(connection, limit, queue_filter)
    return merge_reported(expedited, deferred, keys, queued_count)[:limit]


def get_queue_ranks(connection: Connection, *, has_reranker: bool) -> dict[int, int]:
    """Return the rank, from 1, of the first MAX_REPORTED_RANK conversations, by key."""
    keys = list_ordered_keys(connection, MAX_REPORTED_RANK, has_reranker=has_reranker)
    return {key: rank for rank, key in enumerate(keys, 1)}


def alternate_orders(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """Take from each order in turn, without repeats. The nth item of either is within the first 2n."""
    alternating = chain.from_iterable(zip_longest(first, second))
    return [item for item in dict.fromkeys(alternating) if item is not None]


def merge_reported(
    expedited: Sequence[int], deferred: Sequence[int], ranked: Sequence[int], queued_count: int
) -> list[int]:
    """Insert the reported conversations into the ranked order. Each keeps the better of its positions.

    Args:
        expedited: The reported conversations that go first.
        deferred: Those whose reporters exceeded their limit. They are spread among the queued ones.
        ranked: The order without reports.
        queued_count: How many of `ranked` are queued. The others follow all reported conversations.
    """
    queued_batches = batched(ranked[:queued_count], DEFERRED_REPORT_INTERVAL - 1, strict=False)
    groups = zip_longest(queued_batches, ((key,) for key in deferred), fillvalue=())
    spread = chain.from_iterable(chain.from_iterable(groups))
    return list(dict.fromkeys(chain(expedited, spread, ranked[queued_count:])))
