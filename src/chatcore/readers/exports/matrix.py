"""Matrix events: one at a time, as a homeserver sends them, or a room's, as Element exports them."""

import re
from contextlib import suppress
from html.parser import HTMLParser
from typing import Any

import msgspec

from chatcore.readers.file_format import FileFormat, InputFile
from chatcore.readers.messages import MessageBuffer, ReadResult
from chatcore.readers.nested_values import format_unix_time

_MESSAGE_TYPES = ("m.room.message", "m.sticker")
_LIST_KEYS = ("messages", "chunk", "")  # Element's export, the client-server API, and a bare list.
_INLINE_TAGS = {
    "a",
    "b",
    "code",
    "del",
    "em",
    "font",
    "i",
    "s",
    "span",
    "strike",
    "strong",
    "sub",
    "sup",
    "u",
}
_MARKDOWN_TARGET = re.compile(
    r"\]\([^()\s]*\)|^\s*\d+[.)]\s", re.MULTILINE
)  # A link's URL, or an item's number.


class MatrixEvent(msgspec.Struct):
    type: str
    sender: str
    event_id: str = ""
    room_id: str = ""
    content: dict[str, Any] = {}
    origin_server_ts: int | None = None  # Milliseconds.

    @property
    def time(self) -> str:
        with suppress(OverflowError):
            if self.origin_server_ts is not None:
                return format_unix_time(milliseconds=self.origin_server_ts)
        return ""

    def extract_text(self) -> str:
        """Return every text that some client shows for this event, each once.

        An edit is a message of its own, so that it can neither hide text nor add it unseen.
        """
        if self.type not in _MESSAGE_TYPES:
            return ""
        versions = _extract_versions(self.content)
        if isinstance(new_content := self.content.get("m.new_content"), dict):
            versions += _extract_versions(new_content)
        return _join_distinct(versions)


class _TextExtractor(HTMLParser):
    """Collects the visible text of a `formatted_body`, with `>` before a quote."""

    def __init__(self) -> None:
        super().__init__()
        self.fragments: list[str] = []
        self._reply_start: int | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "mx-reply":
            self._reply_start = len(self.fragments)
        elif tag == "br" and self._reply_start is not None:
            # The first line of a reply fallback is "In reply to @user".
            header = "".join(self.fragments[self._reply_start :]).split()
            if header[:4] == [">", "In", "reply", "to"]:
                self.fragments[self._reply_start :] = ["\n> ", *(f"{word} " for word in header[5:])]
                self._reply_start = None
                return
        if tag == "blockquote":
            self.fragments.append("\n> ")
        elif tag not in _INLINE_TAGS:
            self.fragments.append(f" {dict(attrs).get('alt') or ''} " if tag == "img" else "\n")

    def handle_endtag(self, tag: str) -> None:
        if tag not in _INLINE_TAGS:
            self.fragments.append(" " if tag == "img" else "\n")

    def handle_data(self, data: str) -> None:
        self.fragments.append(data)


def _extract_versions(content: dict[str, Any]) -> list[str]:
    versions = [body] if isinstance(body := content.get("body"), str) else []
    if isinstance(markup := content.get("formatted_body"), str):
        extractor = _TextExtractor()
        extractor.feed(markup)
        extractor.close()
        lines = (" ".join(line.split()) for line in "".join(extractor.fragments).splitlines())
        versions.append("\n".join(filter(None, lines)))
    return versions


def _join_distinct(versions: list[str]) -> str:
    """Join the `versions` whose words no other version contains. An edit loses its `* ` prefix."""
    keys: dict[str, str] = {}
    for version in versions:
        words = (
            re.findall(r"[^\W_]+", _MARKDOWN_TARGET.sub(" ", version)) or version.removeprefix("* ").split()
        )
        key = "".join(f" {word}" for word in words) + " "
        if key not in keys or version == keys[key].lstrip().removeprefix("* "):
            keys[key] = version
    distinct = [
        text for key, text in keys.items() if not any(key != other and key in other for other in keys)
    ]
    return " ".join(distinct).strip()


def _find_list_key(file: InputFile) -> str | None:
    for key in _LIST_KEYS:
        for record in file.sample_json_records(key):
            if str(record.get("type")).startswith("m.") and {"sender", "content"} <= record.keys():
                return key
    return None


def read_matrix(file: InputFile) -> ReadResult:
    source, messages, key = file.source, MessageBuffer(), _find_list_key(file)
    if key:
        events = getattr(file.decode_json(msgspec.defstruct("Export", [(key, list[MatrixEvent])])), key)
    else:
        events = file.decode_json(list[MatrixEvent])
    rooms: dict[str, list[tuple[str, str, str, str]]] = {}
    for event in sorted(events, key=lambda event: event.origin_server_ts or 0):
        if event.type == "m.room.encrypted" or event.content.get("msgtype") == "m.bad.encrypted":
            messages.skipped["encrypted message"] += 1
        elif text := event.extract_text():
            rooms.setdefault(event.room_id, []).append((event.sender, text, event.time, event.event_id))
        else:
            messages.skipped["event with no text, such as a join or a reaction"] += 1
    for room_id, rows in rooms.items():
        authors, texts, times, ids = zip(*rows, strict=True)
        messages.add_conversation(source, room_id or source.stem, authors, texts, times, id=ids)
    result = messages.finish(source, "Matrix")
    result.is_time_ordered, result.has_local_conversations = True, "" in rooms
    return result


FORMAT = FileFormat(lambda file: _find_list_key(file) is not None, read_matrix)
