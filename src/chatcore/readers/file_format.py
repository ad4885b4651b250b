"""The interface of a file format. `formats.FORMATS` registers the implementations."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.json_decoding import Record, decode_document, decode_records
from chatcore.readers.messages import InvalidRowError, ReadResult
from chatcore.readers.nested_values import MAX_KEY_LENGTH
from chatcore.readers.options import ReadOptions
from chatcore.readers.sources import Source

SAMPLE_SIZE = 200  # The number of list items by which a JSON format is recognized.


@dataclass(frozen=True)
class InputFile:
    """A file and its read options. It caches the views of the file that formats are recognized by."""

    source: Source
    options: ReadOptions

    @cached_property
    def raw_head(self) -> bytes:
        """The first block, decompressed."""
        return self.source.read_raw_head()

    @cached_property
    def head(self) -> bytes:
        """The first block, in UTF-8."""
        return self.source.read_head() if self.source.needs_transcoding else self.raw_head

    @cached_property
    def start(self) -> str:
        """The first block as text. Invalid bytes are ignored here, and reported by the reader."""
        return self.head.decode("utf-8-sig", "ignore").replace("\0", "").lstrip()

    @cached_property
    def is_json_lines(self) -> bool:
        """Whether the first line is one record, and not the start or the whole of a document."""
        if not self.start.startswith("{"):
            return False
        if self.source.filename.endswith((".jsonl", ".ndjson")):
            return True
        first_line, *other_lines = self.start.encode().rstrip().splitlines()
        try:
            (record,) = decode_records([first_line])
        except InvalidRowError:
            return False
        if isinstance(record.get("messages", record.get("chats")), list | dict):
            return False
        return bool(other_lines) or "text" in self.options.matcher.match(record) or not find_tables(record)

    @cached_property
    def is_json_document(self) -> bool:
        return bool(re.match(r"\{|\[\s*[{\]]", self.start)) and not self.is_json_lines

    @cached_property
    def _json_text(self) -> str:
        return self.source.decode(b"".join(self.source.iter_chunks()))

    def decode_json[T](self, type: type[T]) -> T:
        """Return the whole JSON document as an instance of `type`."""
        return decode_document(self.source, self._json_text, type)

    @cached_property
    def _json_members(self) -> dict[str, Any]:
        """The document's members, undecoded where possible. A top-level list has the key ""."""
        if not self.is_json_document:
            return {}
        with suppress(msgspec.MsgspecError, RecursionError):
            if self.start.startswith("["):
                return {"": msgspec.json.decode(self._json_text, type=msgspec.Raw)}
            return msgspec.json.decode(self._json_text, type=dict[str, msgspec.Raw])
        document = self.decode_json(object)
        return document if isinstance(document, dict) else {"": document}

    def has_json_key(self, key: str) -> bool:
        """Return whether the file is a JSON object with the top-level `key`."""
        return key in self._json_members

    def get_json_keys(self, key: str) -> Collection[str]:
        """Return the keys of the object under the top-level `key`, or none if it is not an object."""
        value = self._json_members.get(key)
        if isinstance(value, msgspec.Raw):
            with suppress(msgspec.MsgspecError):
                return msgspec.json.decode(value, type=dict[str, msgspec.Raw])
        return value if isinstance(value, dict) else ()

    def sample_json_records(self, key: str) -> list[Record]:
        """Return the first objects of the list under the top-level `key`; "" is a top-level list."""
        items = self._json_members.get(key)
        if isinstance(items, msgspec.Raw):
            with suppress(msgspec.MsgspecError, InvalidRowError):
                raw_items = msgspec.json.decode(items, type=list[msgspec.Raw])
                return decode_records(list(map(bytes, raw_items[:SAMPLE_SIZE])))
        return [item for item in items[:SAMPLE_SIZE] if type(item) is dict] if type(items) is list else []


def find_tables(document: Record, max_depth: int = 3) -> dict[str, list[Record]]:
    """Return the non-empty lists of objects within `max_depth` levels of `document`, by dotted path."""
    tables = {}
    for key, value in document.items():
        if isinstance(value, list) and set(map(type, value)) == {dict}:
            tables[key] = value
        elif key == "messages" and isinstance(value, dict) and set(map(type, value.values())) == {dict}:
            tables[key] = [{"id": message_id} | record for message_id, record in value.items()]
        elif isinstance(value, dict) and max_depth > 1 and len(key) <= MAX_KEY_LENGTH:
            tables |= {f"{key}.{path}": table for path, table in find_tables(value, max_depth - 1).items()}
    return tables


type RowIterator = Iterator[tuple[str, Record]]  # Each row has its location, such as "line 3".


@dataclass(frozen=True)
class FileFormat:
    """How to recognize and read one format.

    Args:
        detect: Returns whether a file has this format.
        read: Returns the file's messages.
        iter_rows: For a tabular format, yields the rows under a header that has the given columns.
        find_metadata: Given the files of a directory or zip, returns those that accompany an export of this
            format and hold no messages.
    """

    detect: Callable[[InputFile], bool]
    read: Callable[[InputFile], ReadResult]
    iter_rows: Callable[[InputFile, ColumnMatcher], RowIterator] | None = None
    find_metadata: Callable[[Sequence[Source]], list[Source]] | None = None
