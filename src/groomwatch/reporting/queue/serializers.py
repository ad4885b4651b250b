"""The public field names of queue entries, in JSON and CSV. They do not depend on attribute names."""

from typing import Any

from groomwatch.ranking.queue import AccountEntry, ConversationEntry, EntryLine, Participant


def serialize_entry(entry: ConversationEntry | AccountEntry) -> dict[str, Any]:
    """Return the fields of a conversation's or an account's entry, as JSON values."""
    return _serialize_account(entry) if isinstance(entry, AccountEntry) else _serialize_conversation(entry)


def serialize_line(line: EntryLine) -> dict[str, Any]:
    """Return the fields of a message. `text` is present only if it was requested."""
    fields = {
        "line": line.line,
        "author": line.author,
        "score": line.score,
        "stages": list(line.stages),
        "signals": list(line.signals),
        "id": line.id,
        "time": line.time,
    }
    return fields if line.text is None else fields | {"text": line.text}


def _serialize_conversation(entry: ConversationEntry) -> dict[str, Any]:
    return {
        "rank": entry.rank,
        "conversation": entry.conversation,
        "author": entry.author,
        "flagged": entry.flagged,
        "reasons": list(entry.reasons),
        "why": entry.why,
        "priority": entry.priority,
        "score": entry.score,
        "warning_message": entry.warning_message,
        "warning_line": entry.warning_line,
        "messages": entry.messages,
        "stages": list(entry.stages),
        "signals": list(entry.signals),
        "participants": list(map(_serialize_participant, entry.participants)),
        "first_time": entry.first_time,
        "last_time": entry.last_time,
        "reopened": entry.reopened,
        "unsupported_language": entry.unsupported_language,
        "lines": list(map(serialize_line, entry.lines)),
    }


def _serialize_account(account: AccountEntry) -> dict[str, Any]:
    return {
        "rank": account.rank,
        "author": account.author,
        "flagged": account.flagged,
        "why": account.why,
        "priority": account.priority,
        "contacts": list(account.contacts),
        "signals": dict(account.signals),
        "conversations": list(account.conversations),
        "best": list(map(_serialize_conversation, account.best)),
        "minor": account.minor,
        "age_conflict": account.age_conflict,
    }


def _serialize_participant(participant: Participant) -> dict[str, Any]:
    return {
        "id": participant.id,
        "minor": participant.minor,
        "messages": participant.messages,
        "signals": list(participant.signals),
        "age_conflict": participant.age_conflict,
    }
