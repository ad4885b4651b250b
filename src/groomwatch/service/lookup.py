"""Looks up a conversation or an account by its id. Each look-up is audited, and none returns text."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any, Literal

from groomwatch.database.repositories import (
    audit_log,
    conversations,
    participants,
    queue_entries,
    ranks,
    reports,
    users,
    verdicts,
)
from groomwatch.database.store import Connection
from groomwatch.service.case_handles import CaseHandles
from groomwatch.service.queue_paging import get_queue_ranks
from groomwatch.service.review_queue import StoredQueue
from groomwatch.service.transcript_pages import find_first_new_line

CaseStatus = Literal["reported", "queued", "reviewed", "not_queued"]
type Record = dict[str, Any]  # Its fields are those of a schema in `web.lookup_schemas`.

MAX_LISTED_REPORTS = 100
MAX_LISTED_STATEMENTS = 20

_INTERNAL_REPORT_COLUMNS = ("key", "is_expedited")


class LookupService:
    def __init__(self, queue: StoredQueue) -> None:
        self._queue, self._store = queue, queue.worker.scorer.store
        self.handles = CaseHandles(self._store)

    def look_up_conversation(self, conversation_id: str, reviewer: str) -> Record | None:
        """Return where a conversation stands and why, or None if it is not stored."""
        self._queue.refresh_ranks()
        self._queue.rank_if_changed([conversation_id])
        if (case := self._queue.assess_case(conversation_id)) is None:
            return None
        entry, standing = case
        with self._store.connect() as connection:
            if not (keys := conversations.find_keys(connection, [conversation_id])):
                return None
            record = self.get_case_record(connection, keys[0], conversation_id)
            waiting = queue_entries.get_entries(connection, keys).get(keys[0])
            has_reranker = self._queue.worker.reranker is not None
            rank = get_queue_ranks(connection, has_reranker=has_reranker).get(keys[0])
        with self._store.begin_transaction() as connection:
            audit_log.record_action(
                connection, reviewer, "look_up_conversation", conversation_id=conversation_id
            )
        return record | {
            "conversation": conversation_id,
            "status": _get_status(waiting, record["verdict"]),
            "rank": rank,
            "waiting_seconds": _get_waiting_seconds(waiting),
            "priority": standing.priority,
            "threshold": standing.threshold,
            "signals": entry.signals,
            "near_misses": [asdict(near_miss) for near_miss in standing.near_misses],
            "entry": replace(entry, rank=rank or 0),
        }

    def look_up_author(self, user_id: str, reviewer: str, offset: int, limit: int) -> Record | None:
        """Return an account with a page of its conversations, or None if no record has its id."""
        self._queue.refresh_ranks()
        as_of = time.time()
        with self._store.connect() as connection:
            rows = participants.list_conversations(connection, user_id)
            naming_ids = verdicts.find_naming_conversations(connection, user_id)
            age_sources = _list_age_sources(connection, user_id)
            if not (rows or naming_ids or age_sources):
                return None
            page = rows[offset : offset + limit]
            keys, ids = [row.key for row in page], [row.id for row in page]
            history = self.add_handles(connection, verdicts.list_records(connection, {*ids, *naming_ids}))
            waiting = queue_entries.get_entries(connection, keys)
            stored_ranks = ranks.get_ranks_by_id(connection, ids)
            message_counts = participants.count_authored_messages(connection, user_id, keys)
        with self._store.begin_transaction() as connection:
            audit_log.record_action(connection, reviewer, "look_up_author", user_id=user_id)
        current = _select_current(history)
        is_minor = {source["source"]: source["is_minor"] for source in age_sources}
        return {
            "author": user_id,
            "as_of": as_of,
            "minor": "known" if is_minor.get("record") else "says" if "statement" in is_minor else None,
            "age_conflict": "statement" in is_minor and is_minor.get("record") is False,
            "age_sources": age_sources,
            "total": len(rows),
            "confirmed": sum(row["confirmed"] and row["author"] == user_id for row in current.values()),
            "conversations": [
                {
                    "conversation": id,
                    "handle": self.handles.format_handle(key, id),
                    "status": _get_status(waiting.get(key), current.get(id)),
                    "priority": stored_ranks[id].priority if id in stored_ranks else None,
                    "messages": message_counts.get(key, 0),
                    "active_at": active_at,
                    "verdict": current.get(id),
                }
                for key, id, active_at in page
            ],
            "verdicts": history,
        }

    def get_case_record(self, connection: Connection, key: int, conversation_id: str) -> Record:
        """Return a conversation's handle, verdicts and reports."""
        history = self.add_handles(connection, verdicts.list_records(connection, [conversation_id]))
        verdict = _select_current(history).get(conversation_id)
        return {
            "handle": self.handles.format_handle(key, conversation_id),
            "verdict": verdict,
            "verdicts": history,
            "reports": [
                {name: value for name, value in report.items() if name not in _INTERNAL_REPORT_COLUMNS}
                for report in reports.list_reports(connection, conversation_id, MAX_LISTED_REPORTS)
            ],
            "report_count": reports.count_reports(connection, conversation_id),
            "first_new_line": verdict and find_first_new_line(connection, key, verdict["messages"]),
        }

    def summarize_cases(self, connection: Connection, conversation_ids: Iterable[str]) -> dict[str, Record]:
        """Return each conversation's handle, waiting time and number of open reports."""
        keys_by_id = conversations.get_keys_by_id(connection, conversation_ids)
        waiting = queue_entries.get_entries(connection, keys_by_id.values())
        open_reports = reports.summarize_open_reports(connection, keys_by_id)
        return {
            id: {
                "handle": self.handles.format_handle(key, id),
                "waiting_seconds": _get_waiting_seconds(waiting.get(key)),
                "open_reports": open_reports[id].report_count if id in open_reports else 0,
            }
            for id, key in keys_by_id.items()
        }

    def add_handles(self, connection: Connection, verdict_records: list[Record]) -> list[Record]:
        """Return the verdicts, each with its conversation's handle, or None if that has expired."""
        keys_by_id = conversations.get_keys_by_id(
            connection, {row["conversation"] for row in verdict_records}
        )
        handles = {id: self.handles.format_handle(key, id) for id, key in keys_by_id.items()}
        return [row | {"handle": handles.get(row["conversation"])} for row in verdict_records]


def _select_current(history: list[Record]) -> dict[str, Record]:
    """Return each conversation's current verdict, from a history that is sorted newest first."""
    return {row["conversation"]: row for row in reversed(history) if row["undone_at"] is None}


def _get_status(queue_entry: Any, verdict: Mapping[str, Any] | None) -> CaseStatus:
    if queue_entry is not None:
        return "queued" if queue_entry.report_order is None else "reported"
    return "not_queued" if verdict is None else "reviewed"


def _get_waiting_seconds(queue_entry: Any) -> float | None:
    return None if queue_entry is None else max(time.time() - queue_entry.queued_at, 0)


def _list_age_sources(connection: Connection, user_id: str) -> list[Record]:
    records: list[Record] = [
        {
            "source": "record",
            "is_minor": row.is_minor,
            "time": None
            if row.recorded_at is None
            else datetime.fromtimestamp(row.recorded_at, UTC).isoformat(),
            "conversation": None,
            "line": None,
        }
        for row in users.load_age_rows(connection, [user_id])
        if row.is_minor is not None
    ]
    statements = participants.list_age_statements(connection, user_id, MAX_LISTED_STATEMENTS)
    return records + [
        {
            "source": "statement",
            "is_minor": True,
            "time": row.time or None,
            "conversation": row.id,
            "line": row.line,
        }
        for row in statements
    ]
