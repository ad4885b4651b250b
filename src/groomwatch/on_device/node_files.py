"""Appends the user's verdicts, with the messages that they label, to a federated node's directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
from filelock import FileLock

from chatcore.corpus.shards import AUTHORS_FILE, CONVERSATIONS_FILE
from chatcore.errors import InputError
from chatcore.storage.atomic_write import write_durably
from chatcore.streaming.deduplication import compute_short_hash

_VERDICTS_FILE = "verdicts.jsonl"
_OTHER_LABEL_FILES = (AUTHORS_FILE, "verdicts.csv")


class _MessageRow(msgspec.Struct, forbid_unknown_fields=True):
    conversation: str
    author: str
    text: str


class _VerdictRow(msgspec.Struct, forbid_unknown_fields=True):
    conversation: str
    verdict: Literal["confirmed", "cleared"]
    author: str | None = None


class NodeFiles:
    """A node's conversations and verdicts. A directory whose data has another layout is rejected."""

    def __init__(self, directory: Path) -> None:
        self._messages_path, self._verdicts_path = directory / CONVERSATIONS_FILE, directory / _VERDICTS_FILE
        for path in (directory / name for name in _OTHER_LABEL_FILES):
            if path.exists() and (path.name != AUTHORS_FILE or path.stat().st_size):
                raise InputError(f"{path} holds other labels; pass a node directory that only watch fills.")
        _read_rows(self._messages_path, _MessageRow)
        _read_rows(self._verdicts_path, _VerdictRow)
        directory.mkdir(0o700, parents=True, exist_ok=True)
        self._lock = FileLock(directory / "verdicts.lock", mode=0o600)
        # Without a verdict file, a node would treat unreviewed conversations as negative.
        for path in (self._verdicts_path, self._messages_path):
            if not path.exists():
                path.touch(0o600)

    def add_verdict(
        self, conversation_id: str, messages: Sequence[tuple[str, str]], is_report: bool, author: str | None
    ) -> None:
        """Store a verdict durably. A dismissal does not replace a report.

        Args:
            conversation_id: The conversation that the verdict is on.
            messages: The author and text of each message since the conversation's previous verdict.
            is_report: Whether the conversation is confirmed, or else cleared.
            author: The reported contact, or None to name nobody.
        """
        conversation_id, author = _escape_id(conversation_id), author and _escape_id(author)
        with self._lock:
            rows = _read_rows(self._messages_path, _MessageRow)
            rows += [_MessageRow(conversation_id, _escape_id(writer), text) for writer, text in messages]
            verdicts = _read_rows(self._verdicts_path, _VerdictRow)
            # A node rejects a verdict whose conversation or author has no message.
            writers = {row.author for row in rows if row.conversation == conversation_id}
            is_reported = any(
                row.conversation == conversation_id and row.verdict == "confirmed" for row in verdicts
            )
            if not writers or (is_reported and not is_report):
                return
            verdict = (
                _VerdictRow(conversation_id, "confirmed", author if author in writers else None)
                if is_report
                else _VerdictRow(conversation_id, "cleared")
            )
            encoder = msgspec.json.Encoder()
            write_durably(self._messages_path, encoder.encode_lines(rows))
            write_durably(self._verdicts_path, encoder.encode_lines([*verdicts, verdict]))


def _read_rows[R](path: Path, row_type: type[R]) -> list[R]:
    try:
        return msgspec.json.Decoder(row_type).decode_lines(path.read_bytes()) if path.exists() else []
    except msgspec.DecodeError:
        raise InputError(
            f"{path} has lines that watch did not write; pass a node directory that only watch fills."
        ) from None


def _escape_id(identifier: str) -> str:
    """Replace an id that starts with an apostrophe, which the verdict reader may strip, by its hash."""
    return compute_short_hash(identifier).hex() if identifier.startswith("'") else identifier
