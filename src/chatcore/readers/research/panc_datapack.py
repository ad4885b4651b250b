"""A prebuilt PANC datapack."""

import re
from collections import Counter
from typing import Literal

import msgspec

from chatcore.corpus.corpus import clean_text
from chatcore.readers.file_format import FileFormat, InputFile
from chatcore.readers.messages import ReadResult
from chatcore.readers.research.labelled_lines import LabelledLine, build_labelled_result


class _DatapackItem(msgspec.Struct, rename="camel", gc=False):
    type: str
    author: str | None = None
    body: str | None = None
    time: int | float | str | None = None
    is_from_predator: bool | None = None
    line_num: int | str | None = None


class _DatapackChat(msgspec.Struct, rename="camel"):
    class_name: Literal["predator", "non-predator"]
    content: list[_DatapackItem | None]


class Datapack(msgspec.Struct):
    chats: dict[str, _DatapackChat]


def read_datapack(file: InputFile) -> ReadResult:
    source, datapack = file.source, file.decode_json(Datapack)
    conversations: dict[str, list[LabelledLine]] = {}
    skipped: Counter[str] = Counter()
    positive_ids = {name for name, chat in datapack.chats.items() if chat.class_name == "predator"}
    for name, chat in datapack.chats.items():
        conversations[name], segment = [], 0
        for item in chat.content:
            if item is not None and item.type == "separator":
                segment += 1
            elif item is None or item.type != "message":
                skipped["entry that is null, or not a message"] += 1
            elif not (author := clean_text(item.author or "")):
                skipped["message with no author"] += 1
            else:
                number_match = re.fullmatch(r"[0-9]{1,18}", str(item.line_num))
                number = int(number_match[0]) if number_match else len(conversations[name]) + 1
                time, is_target = "" if item.time is None else str(item.time), bool(item.is_from_predator)
                conversations[name].append(
                    LabelledLine(
                        number, author, item.body or "", time, segment, is_target and name in positive_ids
                    )
                )
    return build_labelled_result(source, "PANC datapack", "panc", conversations, positive_ids, skipped)


FORMAT = FileFormat(lambda file: bool(file.get_json_keys("chats")), read_datapack)
