"""Records and undoes reviewers' verdicts. Each change is audited and sent to the webhook."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from chatcore.corpus.corpus import clean_text
from chatcore.errors import InputError
from chatcore.readers.verdicts import Verdict, read_verdicts
from groomwatch.database.repositories import (
    audit_log,
    claims,
    conversations,
    daily_counts,
    messages,
    reports,
    verdicts,
)
from groomwatch.database.store import Connection, Store
from groomwatch.service.account_verdicts import VerdictConflictError, select_account_scope
from groomwatch.service.outbox import Outbox

MAX_NOTE_LENGTH = 10_000  # Characters.

_MAX_RANKED_IN_REQUEST = 500  # Conversations. The ranking worker does the rest.


class VerdictRecorder:
    """Validates and stores verdicts, and calls `rank_conversations` with the ids that they change."""

    def __init__(
        self, store: Store, outbox: Outbox, rank_conversations: Callable[[Iterable[str]], None]
    ) -> None:
        self._store, self._outbox, self._rank_conversations = store, outbox, rank_conversations

    def get_current_verdicts(self) -> dict[str, Verdict]:
        with self._store.connect() as connection:
            return verdicts.get_current_verdicts(connection)

    def add_verdicts(self, records: Sequence[Mapping[str, Any]], reviewer: str) -> list[int]:
        """Store all of `records` or none, and return their ids. A repeated verdict changes nothing."""
        verdict_ids, conversation_ids = [], set()
        with self._store.begin_transaction() as connection:
            for number, record in enumerate(records, 1):
                try:
                    row = _validate_verdict(connection, record) | {"reviewer": reviewer}
                except InputError as error:
                    cause = str(error).removeprefix("verdicts, item 1: ")
                    raise InputError(f"In verdict {number}, {cause}") from None
                verdict_ids.append(self._save_verdict(connection, row))
                conversation_ids.add(row["conversation"])
            _mark_named_users_unranked(connection, conversation_ids)
        self._rank_conversations(conversation_ids)
        return verdict_ids

    def replace_verdict(self, record: Mapping[str, Any], reviewer: str, seen_verdict_id: int | None) -> int:
        """Store a verdict from the desk, and return its id.

        Args:
            record: The verdict. If it confirms a confirmed case, a missing "author" or "note" carries over.
            reviewer: Its reviewer.
            seen_verdict_id: The verdict that the reviewer saw as current, if any.

        Raises:
            VerdictConflictError: Another reviewer holds the claim, or the current verdict was not seen.
        """
        conversation_id = record["conversation"]
        with self._store.begin_transaction() as connection:
            if holder := claims.get_holders(connection, excluded_reviewer=reviewer).get(conversation_id):
                raise VerdictConflictError(
                    f"{holder} has this conversation open, so your verdict was not saved."
                )
            current = verdicts.get_current_record(connection, conversation_id)
            if current is not None and current["id"] != seen_verdict_id:
                raise VerdictConflictError(
                    f"{current['reviewer']} has just {current['verdict']} this. Yours was not saved."
                )
            if current is not None and current["verdict"] == record["verdict"] == "confirmed":
                record = {"author": current["author"], "note": current["note"], **record}
            fields = {name: value for name, value in record.items() if value is not None}
            verdict_id = self._save_verdict(
                connection, _validate_verdict(connection, fields) | {"reviewer": reviewer}
            )
            _mark_named_users_unranked(connection, [conversation_id])
        self._rank_conversations([conversation_id])
        return verdict_id

    def add_account_verdicts(
        self, user_id: str, verdict: str, note: str, *, reviewer: str, as_of: float
    ) -> tuple[list[int], dict[str, str]]:
        """Store a verdict on each conversation that `select_account_scope` selects.

        Returns:
            The verdicts' ids, and the reason for each conversation that was skipped.
        """
        is_confirmed = verdict == "confirmed"
        record = {"verdict": verdict, "note": note} | ({"author": user_id} if is_confirmed else {})
        with self._store.begin_transaction() as connection:
            scope = select_account_scope(
                connection, user_id, is_confirmed=is_confirmed, reviewer=reviewer, as_of=as_of
            )
            rows = [
                _validate_verdict(connection, record | {"conversation": id}) for id in scope.conversation_ids
            ]
            verdict_ids = [self._save_verdict(connection, row | {"reviewer": reviewer}) for row in rows]
            _mark_named_users_unranked(connection, scope.conversation_ids)
        self._rank_conversations(scope.conversation_ids[:_MAX_RANKED_IN_REQUEST])
        return verdict_ids, scope.skipped

    def undo_verdicts(self, verdict_ids: Iterable[int], reviewer: str) -> list[tuple[dict[str, Any], bool]]:
        """Undo all of the verdicts or none. Each conversation's previous verdict, if any, becomes current.

        Returns:
            Each verdict's record, and whether this call undid it.
        """
        results = []
        with self._store.begin_transaction() as connection:
            for verdict_id in verdict_ids:
                if (row := verdicts.get_record(connection, verdict_id)) is None:
                    raise InputError(f"There is no verdict {verdict_id}.")
                if has_changed := row["undone_at"] is None:
                    row |= self._undo_verdict(connection, row, reviewer)
                results.append((row, has_changed))
            changed_ids = [row["conversation"] for row, has_changed in results if has_changed]
            _mark_named_users_unranked(connection, changed_ids)
        self._rank_conversations(changed_ids[:_MAX_RANKED_IN_REQUEST])
        return results

    def _undo_verdict(self, connection: Connection, row: Mapping[str, Any], reviewer: str) -> dict[str, Any]:
        """Undo a verdict, and return its changed columns."""
        verdict_id, conversation_id = row["id"], row["conversation"]
        changes = verdicts.mark_undone(connection, verdict_id, reviewer)
        daily_counts.add_counts(connection, row["at"], {row["verdict"]: -1})
        reports.reassign_reports(connection, [conversation_id])
        conversations.mark_unranked(connection, [conversation_id])
        audit_log.record_action(
            connection,
            reviewer,
            "undo_verdict",
            conversation_id=conversation_id,
            detail=f"verdict {verdict_id}",
        )
        self._outbox.add_events(
            connection, "verdict.undone", [_build_payload(verdict_id, {**row, "reviewer": reviewer})]
        )
        return changes

    def _save_verdict(self, connection: Connection, row: dict[str, Any]) -> int:
        conversation_id = row["conversation"]
        current = verdicts.get_current_record(connection, conversation_id)
        claims.release_conversation_claim(connection, conversation_id)
        is_repeated = current is not None and all(current[field] == value for field, value in row.items())
        if current and is_repeated and not reports.summarize_open_reports(connection, [conversation_id]):
            return current["id"]
        verdict_id = verdicts.insert_verdict(connection, row)
        reports.close_reports(connection, conversation_id, verdict_id)
        conversations.mark_unranked(connection, [conversation_id])  # In case of a crash before ranking.
        payload = _build_payload(verdict_id, row)
        daily_counts.add_counts(connection, time.time(), {payload["verdict"]: 1})
        detail = f"verdict {verdict_id}: {payload['verdict']}"
        audit_log.record_action(
            connection,
            row["reviewer"],
            "verdict",
            conversation_id=conversation_id,
            user_id=row["author"],
            detail=detail,
        )
        self._outbox.add_events(connection, "verdict", [payload])
        return verdict_id


def _mark_named_users_unranked(connection: Connection, conversation_ids: Iterable[str]) -> None:
    """Mark the conversations of the users whom these verdicts name, since a confirmed case raises them."""
    history = verdicts.list_history(connection, conversation_ids)
    conversations.mark_unranked_by_users(
        connection, {row.author for row in history if row.confirmed and row.author}
    )


def _validate_verdict(connection: Connection, record: Mapping[str, Any]) -> dict[str, Any]:
    """Return `record` as a row of the `verdicts` table, or raise InputError."""
    if not (parsed := read_verdicts([record])):
        raise InputError("the verdict is neither confirmed nor cleared.")
    (verdict,) = parsed.values()
    note = record.get("note") or ""
    if not isinstance(note, str) or len(note) > MAX_NOTE_LENGTH:
        raise InputError(f"the note is not a string of at most {MAX_NOTE_LENGTH:,} characters.")
    if not (counts_by_author := messages.count_nonempty_by_author(connection, verdict.conversation)):
        raise InputError("the store holds no such conversation.")
    if verdict.author and verdict.author not in counts_by_author:
        raise InputError("the author does not write in that conversation.")
    nonempty_count = sum(counts_by_author.values())
    return {
        "conversation": verdict.conversation,
        "confirmed": verdict.confirmed,
        "author": verdict.author,
        "note": "\n".join(map(clean_text, note.strip().splitlines())),
        "messages": nonempty_count
        if verdict.messages is None
        else max(min(verdict.messages, nonempty_count), 0),
    }


def _build_payload(verdict_id: int, row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a webhook event's data. It omits the note, which may quote a message."""
    return {
        "id": verdict_id,
        "conversation": row["conversation"],
        "verdict": verdicts.format_verdict(row["confirmed"]),
        "author": row["author"],
        "reviewer": row["reviewer"],
    }
