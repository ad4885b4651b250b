"""WhatsApp's "Export chat". File order is message order, and times are kept as written.

The format marks neither the end of a message nor a notice, so an ambiguous line is appended to the previous
message.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from chatcore.readers import limits
from chatcore.readers.exports.whatsapp_timestamps import Timestamp, is_out_of_order, parse_timestamp
from chatcore.readers.file_format import FileFormat, InputFile
from chatcore.readers.messages import MESSAGE_TOO_LONG, InvalidRowError, MessageBuffer, ReadResult
from chatcore.readers.sources import Source

_DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")
_SPACED_AUTHOR_PREFIX = re.compile(r"\s*+(\S.{0,99}?):(?:\s|$)")
# A colon with no following space also ends a name, unless it is part of a time, a URL or an emoticon.
_AUTHOR_PREFIX = re.compile(r"\s*+(\S.{0,99}?)(?::(?:\s|$)|(?<!\s)[:：](?!//|(?<=\d:)\d\d))")
_QUOTES = '"“”„«»「」'
# "<This message was edited>": a word for "message" and one for "edited", in any of WhatsApp's main languages.
_EDIT_MARKER = re.compile(
    r"""<
    (?=[^<>]*(?: messag | mensa | missatge | nachricht | bericht | mesaj | pesan | mesej | wiadomo | meddel
        | melding | besked | viesti | zpráv | správ | üzenet | tin\ nhắn | μήνυμα | сообщ | повідомл | رسالة
        | پیام | הודעה | मैसेज | संदेश | ข้อความ | 消息 | 訊息 | メッセージ | 메시지 ))
    (?=[^<>]*(?: edit | modifi | bearbeitet | bewerkt | düzenlen | edytowan | redig | muokat | uprav
        | szerkeszt | sửa | επεξεργ | измен | редакт | редаг | змінен | تعديل | ویرایش | נערכה | एडिट | बदलाव
        | แก้ไข | 编辑 | 編輯 | 編集 | 수정 | 편집 ))
    [^<>:]{5,45}>\s*$""",
    re.VERBOSE | re.IGNORECASE,
)
_NOTICE_WORDS = re.compile(
    r"\b(?:You|joined|left|added|removed|created|changed|deleted|pinned|turned|encrypt\w+|admin)\b|\+\d"
)
_NOTICE_REASON = "system line, with no author"


@dataclass(slots=True)
class _Entry:
    """A line that starts with a timestamp, and its continuation lines."""

    line_number: int
    timestamp: Timestamp
    lines: list[str]
    author: str
    text_offset: int  # In the first line.
    # An iPhone puts U+200E before text that it generates, and before an attachment's timestamp.
    has_system_mark: bool

    @property
    def text(self) -> str:
        return "\n".join(self.lines)[self.text_offset :]

    @property
    def is_one_line(self) -> bool:
        return not "".join(self.lines[1:]).strip()


def is_entry_start(line: str) -> bool:
    line = _DIRECTION_MARKS.sub("", line)
    timestamp = parse_timestamp(line)
    return timestamp is not None and (
        timestamp.layout.frame != "space" or bool(_match_author(line, timestamp))
    )


def is_whatsapp_export(source: Source) -> bool:
    head = source.read_raw_head().decode(source.encoding or "utf-8", "ignore").replace("\0", "")
    lines = head.strip().splitlines()
    # A table may quote an export in a cell, but not on its first line.
    return any(map(is_entry_start, lines[: 1 if source.filename.endswith((".csv", ".tsv")) else 10]))


def read_whatsapp(file: InputFile) -> ReadResult:
    source, messages = file.source, MessageBuffer()
    entries = list(_iter_entries(source, messages.skipped))
    _restore_colons_in_names(entries)
    message_entries = _remove_iphone_notices(
        _resolve_authorless_entries(entries, messages.skipped), messages.skipped
    )
    texts = [_EDIT_MARKER.sub("", text) if ">" in (text := entry.text) else text for entry in message_entries]
    times = [" ".join(entry.timestamp.text.split()) for entry in message_entries]
    try:
        messages.extend(
            [source.stem] * len(message_entries), [entry.author for entry in message_entries], texts, times
        )
    except InvalidRowError as error:
        raise source.build_error(str(error), message_entries[error.row].line_number) from None
    result = messages.finish(source, "WhatsApp")
    result.has_local_authors = result.has_local_conversations = True
    return result


def _match_author(line: str, timestamp: Timestamp) -> re.Match[str] | None:
    """Match the author prefix. A colon in quotes, as in `Ada set the subject "Lunch: Friday"`, ends none."""
    author_match = _AUTHOR_PREFIX.match(line, timestamp.end)
    return (
        None
        if author_match and _has_odd_quotes(author_match[1]) and _has_odd_quotes(line[author_match.end() :])
        else author_match
    )


@lru_cache(1024)  # Most calls repeat a few author names.
def _has_odd_quotes(text: str) -> bool:
    return sum(map(text.count, _QUOTES)) % 2 == 1


def _iter_entries(source: Source, skipped: Counter[str]) -> Iterator[_Entry]:
    """Yield the entries. The first message sets the timestamp layout; other layouts are message text."""
    entry, layout, text_length = None, None, 0
    for line_number, raw_line in source.iter_lines():
        line = raw_line if raw_line.isascii() else _DIRECTION_MARKS.sub("", raw_line)
        timestamp = parse_timestamp(line)
        if timestamp and layout in (None, timestamp.layout):
            if entry:
                yield entry
            author_match, text_length = _match_author(line, timestamp), 0
            if author_match:
                layout = timestamp.layout
                has_system_mark = (
                    ": \u200e" in raw_line
                    and layout.frame != "dash"
                    and _has_system_mark(raw_line, author_match.end())
                )
                entry = _Entry(
                    line_number,
                    timestamp,
                    [line],
                    author_match[1].strip(),
                    author_match.end(),
                    has_system_mark,
                )
            else:
                entry = _Entry(line_number, timestamp, [line], "", timestamp.end, False)
        elif entry:
            entry.lines.append(line)
            if (text_length := text_length + len(line) + 1) > limits.MAX_MESSAGE_CHARACTERS:
                raise source.build_error(MESSAGE_TOO_LONG, entry.line_number)
        elif line.strip():
            skipped["line before the first message"] += 1
    if entry:
        yield entry


def _has_system_mark(raw_line: str, text_offset: int) -> bool:
    """Return whether U+200E starts the text but not the line, where it would indicate an attachment."""
    prefix = raw_line[: raw_line.index(": \u200e") + len(": ")]
    return not raw_line.startswith("\u200e") and len(_DIRECTION_MARKS.sub("", prefix)) == text_offset


def _restore_colons_in_names(entries: list[_Entry]) -> None:
    """Use "Work:Ada" as the author if "Work" has several messages and all start with "Work:Ada: "."""
    by_author = defaultdict(list)
    for entry in entries:
        by_author[entry.author].append(entry)
    for author, author_entries in by_author.items():
        if (
            not author
            or len(author_entries) < 2
            or author_entries[0].lines[0][author_entries[0].text_offset - 1].isspace()
        ):
            continue
        names = [
            name
            for entry in author_entries
            if (name := _SPACED_AUTHOR_PREFIX.match(entry.lines[0], entry.timestamp.end))
        ]
        if len(names) == len(author_entries) and len({name[1] for name in names}) == 1:
            for entry, name in zip(author_entries, names, strict=True):
                entry.author, entry.text_offset = name[1].strip(), name.end()


def _resolve_authorless_entries(entries: list[_Entry], skipped: Counter[str]) -> list[_Entry]:
    """Skip each entry without an author as a notice, or append it to the previous message as text."""
    message_entries = [entry for entry in entries if entry.author]
    names, message_count = tuple({entry.author for entry in message_entries}), 0
    for entry in entries:
        if entry.author:
            message_count += 1
        elif not message_count:
            skipped[_NOTICE_REASON] += 1
            skipped.update("line before the first message" for line in entry.lines[1:] if line.strip())
        elif _is_notice(
            entry,
            message_entries[message_count - 1],
            message_entries[message_count] if message_count < len(message_entries) else None,
            names,
        ):
            skipped[_NOTICE_REASON] += 1
        else:
            message_entries[message_count - 1].lines += entry.lines
    return message_entries


def _is_notice(entry: _Entry, previous: _Entry, following: _Entry | None, names: tuple[str, ...]) -> bool:
    """Return whether `entry` is a notice: one line, in chronological order with its neighbours.

    Unless it starts with one of `names` or matches `_NOTICE_WORDS`, it must not resemble an appointment.
    """
    text = entry.text.lstrip()
    if not entry.is_one_line or is_out_of_order(
        previous.timestamp, entry.timestamp, following.timestamp if following else None
    ):
        return False
    if text.startswith(names) or _NOTICE_WORDS.search(text):
        return True
    is_appointment = entry.timestamp.is_round and entry.timestamp.text != previous.timestamp.text
    return not is_appointment and not text[:1].islower()


def _remove_iphone_notices(entries: list[_Entry], skipped: Counter[str]) -> list[_Entry]:
    """Remove an iPhone's notices, whose author is the group or the member that they refer to.

    U+200E alone is insufficient, because a location, a poll or typed text may have it too. A notice must also
    be the first entry, contain an author's name, or have an author with no other messages.
    """
    if not any(entry.has_system_mark for entry in entries):
        return entries
    active_authors = {entry.author for entry in entries if not entry.has_system_mark}
    names = "|".join(map(re.escape, {entry.author for entry in entries}))
    search_author_name = re.compile(rf"(?<!\w)(?:{names})(?!\w)").search

    def is_notice(entry: _Entry) -> bool:
        text = entry.text
        if not entry.is_one_line or (":" in text and not _has_odd_quotes(text.partition(":")[0])):
            return False  # Such as "Location: ..." or "<attached: ...>".
        return entry is entries[0] or entry.author not in active_authors or bool(search_author_name(text))

    message_entries = [entry for entry in entries if not (entry.has_system_mark and is_notice(entry))]
    skipped += Counter({"notice, such as who joined": len(entries) - len(message_entries)})
    return message_entries


FORMAT = FileFormat(lambda file: is_whatsapp_export(file.source), read_whatsapp)
