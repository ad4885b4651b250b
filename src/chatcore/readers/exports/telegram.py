"""Telegram Desktop's JSON, of one chat or of a whole account."""

import builtins
from collections import Counter
from typing import Any

import msgspec

from chatcore.readers.file_format import FileFormat, InputFile
from chatcore.readers.messages import MessageBuffer, ReadResult

_OptionalId = str | int | None
_TELEGRAM_KEYS = {"from_id", "actor_id", "date_unixtime", "text_entities"}
_OLDEST_KEYS = {"id", "type", "date", "edited", "from", "text"}  # An early export has none of the above.
# The keys of a `rich_message` that hold text or further blocks, from tdesktop's export_output_json.cpp.
_RICH_KEYS = {
    *("text", "title", "caption", "credit", "author", "description", "formula", "source"),
    *("blocks", "block", "items", "rows", "cells", "buttons", "articles"),
}


class _TextEntity(msgspec.Struct):
    text: str = ""
    type: str = ""


class _TelegramMessage(msgspec.Struct, rename={"name": "from"}):
    id: _OptionalId = None
    type: str = "message"
    from_id: _OptionalId = None
    name: str | None = None
    text: str | list[str | _TextEntity] | None = None
    rich_message: Any = None
    date: str | None = None
    date_unixtime: _OptionalId = None

    @property
    def author(self) -> str:
        return str(self.from_id or self.name or "")

    @property
    def plain_text(self) -> str:
        text = _join_entities(self.text or "")
        rich = "" if self.rich_message is None else _extract_rich_text(self.rich_message)
        return rich if text in rich else f"{text} {rich}".rstrip()


class TelegramChat(msgspec.Struct):
    messages: list[_TelegramMessage] = []
    id: _OptionalId = None
    name: str | None = None


class _TelegramChats(msgspec.Struct):
    list: builtins.list[TelegramChat] = []


class TelegramAccount(msgspec.Struct):
    chats: _TelegramChats
    left_chats: _TelegramChats = msgspec.field(default_factory=_TelegramChats)


def is_telegram(file: InputFile) -> bool:
    return "list" in file.get_json_keys("chats") or any(
        "rich_message" in message
        or (message.get("type") in ("message", "service") and not _TELEGRAM_KEYS.isdisjoint(message))
        or ("from" in message and message.keys() <= _OLDEST_KEYS)
        for message in file.sample_json_records("messages")
    )


def read_telegram(file: InputFile) -> ReadResult:
    source = file.source
    if file.has_json_key("messages"):
        chats = [file.decode_json(TelegramChat)]
    else:
        account = file.decode_json(TelegramAccount)
        chats = account.chats.list + account.left_chats.list
    messages, name_counts, has_display_names = MessageBuffer(), Counter[str](), False
    for chat in chats:
        name = str(chat.id or chat.name or source.stem)
        name_counts[name] += 1
        name += f" ({name_counts[name]})" if name_counts[name] > 1 else ""
        user_messages = [
            entry
            for entry in chat.messages
            if entry.type == "message" or (entry.type != "service" and entry.author)
        ]
        messages.skipped += Counter({"service entry": len(chat.messages) - len(user_messages)})
        has_display_names |= not all(entry.from_id for entry in user_messages)
        times = [str(entry.date or entry.date_unixtime or "") for entry in user_messages]
        ids = ["" if entry.id is None else str(entry.id) for entry in user_messages]
        try:
            texts = [entry.plain_text for entry in user_messages]
        except RecursionError:
            raise source.build_error(
                "a rich message is nested deeper than the limit of about 300 levels"
            ) from None
        messages.add_conversation(
            source, name, [entry.author for entry in user_messages], texts, times, id=ids
        )
    result = messages.finish(source, "Telegram")
    # A private chat's id is the other user's id, so it recurs in the exports of all their contacts.
    result.has_local_authors, result.has_local_conversations = has_display_names, True
    return result


def _join_entities(entities: str | list[str | _TextEntity]) -> str:
    """Join text entities with no separator, as formatting may change within a word. A link gets a space."""
    if isinstance(entities, str):
        return entities
    parts = []
    for previous, entity in zip(["", *entities], entities, strict=False):
        if isinstance(entity, str):
            parts.append(entity)
        else:
            parts.append(
                f" {entity.text}"
                if entity.type == "link" and isinstance(previous, _TextEntity)
                else entity.text
            )
    return "".join(parts)


def _extract_rich_text(node: Any) -> str:
    """Return the text of a `rich_message`, with a space between blocks and none between text entities."""
    if isinstance(node, list):
        return " ".join(map(_extract_rich_text, node))
    if not isinstance(node, dict):
        return node if isinstance(node, str) else ""
    return " ".join(
        "".join(map(_extract_rich_text, value))
        if key == "text" and isinstance(value, list)
        else _extract_rich_text(value)
        for key, value in node.items()
        if key in _RICH_KEYS
    )


FORMAT = FileFormat(is_telegram, read_telegram)
