"""The queue as a table, JSON, JSONL or CSV. Ids and messages are untrusted, and escaped for each format."""

import csv
import io
import json
from typing import Any

from chatcore.escaping import escape_for_spreadsheet, escape_for_terminal
from groomwatch.ranking.queue import AccountEntry, ConversationEntry, EntryLine, Participant, ReviewQueue
from groomwatch.reporting.queue.serializers import serialize_entry, serialize_line
from groomwatch.terminal_tables import format_table

_MAX_COLUMN_WIDTH = 40  # A longer cell does not widen its column.
_CSV_COLUMNS = {
    "conversation": (
        *("rank", "conversation", "author", "flagged", "reasons", "priority", "score"),
        *("warning_message", "warning_line", "messages", "stages", "lines", "signals", "why"),
        *("participants", "message_ids", "first_time", "last_time", "reopened", "unsupported_language"),
    ),
    "account": (
        *("rank", "author", "flagged", "priority", "contacts", "signals", "conversations", "why"),
        *("minor", "age_conflict"),
    ),
}


def render_jsonl(queue: ReviewQueue) -> str:
    """Render one JSON object per entry, in ASCII, so that no character can control a terminal."""
    return "".join(json.dumps(serialize_entry(entry)) + "\n" for entry in queue)


def render_json(queue: ReviewQueue) -> str:
    """Render one array of the objects that `render_jsonl` writes."""
    return json.dumps(list(map(serialize_entry, queue)), indent=2) + "\n"


def serialize_record(value: ConversationEntry | AccountEntry | EntryLine) -> dict[str, Any]:
    """Return the JSON fields of an entry or a line, for the `default` argument of `json.dumps`."""
    return serialize_line(value) if isinstance(value, EntryLine) else serialize_entry(value)


def render_csv(queue: ReviewQueue) -> str:
    """Render one row per entry, with the cells that a spreadsheet would evaluate escaped."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    column_names = [*_CSV_COLUMNS[queue.by], *(["text"] if queue.show_text else [])]
    writer.writerow(column_names)
    for entry in queue:
        cells = (
            serialize_entry(entry)
            | _flatten_lists(entry)
            | {"text": " | ".join(map(_format_line, _get_evidence_lines(entry)))}
        )
        writer.writerow(_escape_csv_cell(cells[name]) for name in column_names)
    return output.getvalue()


def _escape_csv_cell(cell: Any) -> Any:
    if isinstance(cell, bool):
        return str(cell).lower()
    return escape_for_spreadsheet(cell) if isinstance(cell, str) else cell


def _flatten_lists(entry: ConversationEntry | AccountEntry) -> dict[str, str]:
    if isinstance(entry, AccountEntry):
        return {
            "contacts": " | ".join(entry.contacts),
            "signals": " ".join(f"{name}:{count}" for name, count in entry.signals.items()),
            "conversations": " | ".join(entry.conversations),
        }
    return {
        "reasons": " ".join(entry.reasons),
        "stages": " ".join(entry.stages),
        "signals": " ".join(entry.signals),
        "lines": " ".join(str(line.line) for line in entry.lines),
        "participants": " | ".join(participant.id for participant in entry.participants),
        "message_ids": " ".join(line.id for line in entry.lines if line.id),
    }


def _get_evidence_lines(entry: ConversationEntry | AccountEntry) -> tuple[EntryLine, ...]:
    return entry.best[0].lines if isinstance(entry, AccountEntry) else entry.lines


def _format_line(line: EntryLine) -> str:
    return f"[{line.line}] {line.author}: {line.text}"


def render_table(queue: ReviewQueue) -> str:
    """Render the summary, and a fixed-width table with one row per entry."""
    output = [*filter(None, [queue.caveat]), queue.summary]
    if rows := [_build_table_cells(entry, queue) for entry in queue]:
        header, *body = format_table(
            list(rows[0]),
            [list(row.values()) for row in rows],
            max_column_width=_MAX_COLUMN_WIDTH,
            rule=False,
        )
        output += ["", header]
        for entry, row in zip(queue, body, strict=True):
            output.append(row)
            if queue.show_text:
                output += [
                    f"      {escape_for_terminal(_format_line(line))}" for line in _get_evidence_lines(entry)
                ]
    return "\n".join(output) + "\n"


def _build_table_cells(entry: ConversationEntry | AccountEntry, queue: ReviewQueue) -> dict[str, str]:
    if isinstance(entry, AccountEntry):
        signal_labels = [f"{name} ×{count}" for name, count in entry.signals.items()]
        return {
            "Rank": str(entry.rank),
            "Account": _append_age_label(entry.author or "-", entry),
            **({"Flagged": "yes" if entry.flagged else "no"} if queue.model else {}),
            "Priority": _format_priority(entry.priority),
            "Contacts": str(len(entry.contacts)) if entry.author else "-",
            "Chats": str(len(entry.conversations)),
            "Best chat": entry.conversations[0],
            "Signals": ", ".join(signal_labels or entry.best[0].signals) or "-",
        }
    cells = {"Rank": str(entry.rank), "Conversation": entry.conversation, "Author": entry.author or "-"}
    if queue.model:
        cells["Why"], cells["Score"] = "+".join(entry.reasons), f"{entry.score:.3f}"
        cells["Warning at"] = f"{entry.warning_message} of {entry.messages}" if entry.warning_message else "-"
    return cells | {
        "Priority": _format_priority(entry.priority),
        "Minor": ", ".join(
            _append_age_label(participant.id, participant)
            for participant in entry.participants
            if participant.minor
        )
        or "-",
        "Lines": ",".join(str(line.line) for line in entry.lines) or "-",
        "Signals": ", ".join(entry.signals or entry.stages) or "-",
    }


def _append_age_label(user_id: str, user: Participant | AccountEntry) -> str:
    if user.age_conflict:
        return f"{user_id} (says under 18, adult on record)"
    return f"{user_id} (says under 18)" if isinstance(user, AccountEntry) and user.minor else user_id


def _format_priority(priority: float) -> str:
    return f"{priority:,.0f}" if priority >= 10 else f"{priority:.2g}"
