"""A Slack workspace export: a directory for each conversation, with a JSON list for each day."""

import html
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath

import msgspec

from chatcore.readers.file_format import FileFormat, InputFile
from chatcore.readers.messages import MessageBuffer, ReadResult
from chatcore.readers.nested_values import format_unix_time
from chatcore.readers.sources import Source

_DAY_FILE = re.compile(r"\d{4}-\d\d-\d\d\.json")
_INDEX_FILES = {"channels.json", "groups.json", "dms.json", "mpims.json", "users.json"}
_NOTICE_SUBTYPE = re.compile(
    r"(?:channel|group)_\w+|(?:un)?pinned_item|bot_(?:add|remove|enable|disable)"
    r"|message_deleted|tombstone|huddle_thread|reminder_add"
)
_REFERENCE = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")  # Such as <@U01> or <https://example.org|label>.
_ESCAPE = re.compile(r"&(?:amp|lt|gt);")


class _SlackMessage(msgspec.Struct):
    type: str = "message"
    subtype: str | None = None
    ts: str | int = ""
    user: str | None = None
    bot_id: str | None = None
    username: str | None = None
    text: str | None = None
    message: _SlackMessage | None = None  # The new version, in an edit.

    @property
    def author(self) -> str:
        return self.user or self.bot_id or self.username or (self.message.author if self.message else "")

    @property
    def plain_text(self) -> str:
        text = self.text or (self.message.text if self.message else None) or ""
        text = _REFERENCE.sub(lambda match: f"{match[2]} {match[1]}" if match[2] else match[1], text)
        return _ESCAPE.sub(lambda match: html.unescape(match[0]), text)

    @property
    def time(self) -> str:
        try:
            return format_unix_time(float(self.ts))
        except ValueError, OverflowError:
            return ""


def is_slack(file: InputFile) -> bool:
    records = file.sample_json_records("") if _DAY_FILE.fullmatch(file.source.filename) else []
    return any(record.get("type") == "message" and "ts" in record for record in records)


def read_slack(file: InputFile) -> ReadResult:
    source, entries, messages = file.source, file.decode_json(list[_SlackMessage]), MessageBuffer()
    user_messages = [
        entry
        for entry in entries
        if entry.type == "message" and entry.author and not _NOTICE_SUBTYPE.fullmatch(entry.subtype or "")
    ]
    messages.skipped += Counter({"notice, such as who joined": len(entries) - len(user_messages)})
    directory = Path(source.name).absolute().parent
    messages.add_conversation(
        source,
        directory.name,
        [entry.author for entry in user_messages],
        [entry.plain_text for entry in user_messages],
        [entry.time for entry in user_messages],
        id=[str(entry.ts) for entry in user_messages],
    )
    result = messages.finish(source, "Slack")
    result.has_local_conversations = result.is_time_ordered = True  # Every workspace has a `general`.
    result.export_name = str(PurePath(source.name).parent.parent)
    return result


def find_slack_metadata(sources: Sequence[Source]) -> list[Source]:
    """Return the files of each export that are not a day of a conversation."""
    roots = {PurePath(source.name).parent for source in sources if source.filename in _INDEX_FILES}
    roots &= {
        PurePath(source.name).parent.parent for source in sources if _DAY_FILE.fullmatch(source.filename)
    }
    return [
        source
        for source in sources
        if source.filename.endswith(".json")
        and not _DAY_FILE.fullmatch(source.filename)
        and not roots.isdisjoint(PurePath(source.name).parents[:2])
    ]


FORMAT = FileFormat(is_slack, read_slack, find_metadata=find_slack_metadata)
