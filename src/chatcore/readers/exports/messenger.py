"""Messenger's and Instagram's JSON. A long thread continues in `message_2.json` and on, newest first."""

import re
import unicodedata
from collections import Counter
from pathlib import PurePath
from typing import Annotated

import msgspec

from chatcore.readers.file_format import FileFormat, InputFile
from chatcore.readers.messages import MessageBuffer, ReadResult
from chatcore.readers.nested_values import format_unix_time
from chatcore.readers.sources import decode_utf8

_Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=10**14)]  # Within the range of `datetime`.
_NOTICE_TYPES = ("Call", "Subscribe", "Unsubscribe")
_REACTION = re.compile(r"Liked a message|Reacted \S{1,8} to your message ?")  # Text that Instagram generates.
_DELETED_ACCOUNT_NAME = "(deleted account)"  # The export leaves such a name empty.


class _MessengerMessage(msgspec.Struct):
    sender_name: str | None = None
    content: str | None = None
    timestamp_ms: _Milliseconds | None = None
    type: str | None = None
    call_duration: float | None = None
    # An end-to-end encrypted chat's export has these fields instead, and encodes its text correctly.
    sender: str | None = msgspec.field(default=None, name="senderName")
    text: str | None = None
    timestamp: _Milliseconds | None = None

    @property
    def is_user_message(self) -> bool:
        is_notice = self.type in _NOTICE_TYPES or self.call_duration is not None
        return not is_notice and not _REACTION.fullmatch(_repair_encoding(self.content))

    @property
    def time(self) -> str:
        milliseconds = self.timestamp_ms or self.timestamp
        return format_unix_time(milliseconds=milliseconds) if milliseconds else ""


class MessengerThread(msgspec.Struct):
    messages: list[_MessengerMessage]
    thread_path: str | None = None
    title: str | None = None
    name: str | None = msgspec.field(default=None, name="threadName")


def is_messenger(file: InputFile) -> bool:
    is_thread = any(map(file.has_json_key, ("thread_path", "threadName")))
    return any(
        {"sender_name", "timestamp_ms"} <= message.keys()
        or ("sender_name" in message and message.keys() <= {"sender_name", "content"})
        or (is_thread and not message.keys().isdisjoint(("sender_name", "senderName")))
        or (file.has_json_key("participants") and {"senderName", "timestamp"} <= message.keys())
        for message in file.sample_json_records("messages")
    )


def read_messenger(file: InputFile) -> ReadResult:
    source, thread = file.source, file.decode_json(MessengerThread)
    messages = MessageBuffer()
    user_messages = [entry for entry in thread.messages if entry.is_user_message]
    messages.skipped += Counter(
        {"notice, such as a call or a reaction": len(thread.messages) - len(user_messages)}
    )
    if any(entry.sender_name is not None for entry in user_messages):
        user_messages.reverse()
    user_messages.sort(key=lambda entry: entry.timestamp_ms or entry.timestamp or 0)
    messages.add_conversation(
        source,
        _repair_encoding(thread.thread_path or thread.title) or thread.name or source.stem,
        [
            _repair_encoding(entry.sender_name) or entry.sender or _DELETED_ACCOUNT_NAME
            for entry in user_messages
        ],
        [_repair_encoding(entry.content) or entry.text or "" for entry in user_messages],
        [entry.time for entry in user_messages],
    )
    result = messages.finish(source, "Messenger or Instagram")
    result.has_local_authors = result.has_local_conversations = result.is_time_ordered = True
    if re.fullmatch(r"message_\d+\.json", source.filename):
        result.export_name = str(PurePath(source.name).parent)
    return result


def _repair_encoding(text: str | None) -> str:
    """Decode UTF-8 that the export wrote as Latin-1. Text that is already repaired is returned unchanged."""
    try:
        return decode_utf8(unicodedata.normalize("NFC", text or "").encode("latin-1"))
    except UnicodeError:
        return text or ""


FORMAT = FileFormat(is_messenger, read_messenger)
