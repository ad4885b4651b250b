"""Records users' reports, which put a conversation at the head of the queue until it gets a verdict."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from chatcore.errors import InputError
from groomwatch.database.repositories import conversations, ranks, reports
from groomwatch.database.store import Connection
from groomwatch.service import SECONDS_PER_DAY
from groomwatch.service.queue_paging import get_queue_ranks
from groomwatch.service.review_queue import StoredQueue

MAX_EXPEDITED_PER_DAY = 5  # Conversations that one reporter can put at the head of the queue in 24 hours.


class Report(NamedTuple):
    id: str
    conversation: str
    reporter: str | None = None
    reported: str | None = None


def add_reports(queue: StoredQueue, received: Sequence[Report]) -> int:
    """Store the reports whose ids are new, and return their count.

    Raises:
        InputError: An id is already used for another conversation. No report is stored.
    """
    worker, conversation_ids = queue.worker, {report.conversation for report in received}
    store = worker.scorer.store
    queue.refresh_ranks()
    with worker.lock:  # Also serializes reports, between the check for duplicates and the write.
        queue.rank_if_changed(conversation_ids)
        with store.connect() as connection:
            new_reports = _select_new_reports(connection, received)
            if not new_reports:
                return 0
            rows = _build_rows(connection, new_reports, has_reranker=worker.reranker is not None)
        with store.begin_transaction() as connection:
            reports.insert_reports(connection, rows)
            conversations.mark_unranked(connection, {report.conversation for report in new_reports})
        queue.rank_if_changed(conversation_ids)
    return len(rows)


def _select_new_reports(connection: Connection, received: Sequence[Report]) -> list[Report]:
    conversation_ids = reports.get_conversation_ids(connection, {report.id for report in received})
    new_reports = []
    for number, report in enumerate(received, 1):
        if report.id not in conversation_ids:
            conversation_ids[report.id] = report.conversation
            new_reports.append(report)
        elif conversation_ids[report.id] != report.conversation:
            raise InputError(f"In report {number}, the id is already used for another conversation.")
    return new_reports


def _build_rows(
    connection: Connection, new_reports: Sequence[Report], *, has_reranker: bool
) -> list[dict[str, Any]]:
    """Return the rows of `reports`, with where each conversation stands before its report."""
    now = time.time()
    stored_ranks = ranks.get_ranks_by_id(connection, {report.conversation for report in new_reports})
    queue_ranks = get_queue_ranks(connection, has_reranker=has_reranker)
    reporters = {report.reporter for report in new_reports if report.reporter}
    expedited_ids = reports.get_expedited_conversations(connection, reporters, now - SECONDS_PER_DAY)
    rows = []
    for report in new_reports:
        # Anonymous reports cannot be told apart, so each has its own limit.
        reporter_ids = expedited_ids[report.reporter] if report.reporter else set()
        if len(reporter_ids) < MAX_EXPEDITED_PER_DAY:
            reporter_ids.add(report.conversation)
        stored = stored_ranks.get(report.conversation)
        rows.append(
            report._asdict()
            | {
                "received_at": now,
                "is_expedited": report.conversation in reporter_ids,
                "rank_before": None if stored is None else queue_ranks.get(stored.conversation_key),
                "priority_before": None if stored is None else stored.priority,
                "was_queued": stored is not None and stored.queued,
            }
        )
    return rows
