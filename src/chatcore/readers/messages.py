"""The message buffer that every reader fills, and the result that it returns."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from operator import is_
from typing import Any

import numpy as np

from chatcore.arrays import Ints
from chatcore.corpus.corpus import (
    Corpus,
    Labels,
    Origin,
    clean_messages,
    clean_text,
    clean_texts,
    encode_categories,
)
from chatcore.corpus.duplicates import find_duplicates
from chatcore.errors import InputError
from chatcore.readers import limits
from chatcore.readers.cell_parsing import parse_integer
from chatcore.readers.sources import Source

MESSAGE_TOO_LONG = f"the message is longer than the limit of {limits.MAX_MESSAGE_CHARACTERS:,} characters"
_MAX_LISTED_NAMES = 20
_ROUNDED_ID = re.compile(r"[0-9](?:[.,][0-9]+)?E\+[0-9]+")
# An ASCII id without these needs no cleaning and no validation.
_SPECIAL_ID_CHARACTER = re.compile(r"[ +\\]")


class NoMessagesError(InputError):
    """A valid file has no messages. In a directory, it is skipped and reported."""


class InvalidRowError(ValueError):
    """The message at index `row` of a batch is invalid. The caller adds its location in the file."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


def get_no_labels() -> None:
    return None


@dataclass
class ReadResult:
    """A corpus, with metadata about its source and the input that was skipped."""

    name: str
    format: str
    corpus: Corpus
    skipped: Counter[str] = field(default_factory=Counter)  # Counts by reason.
    # Labels are read lazily, so that invalid labels fail only the callers that need them.
    labels: Callable[[], Labels | None] = get_no_labels
    columns: Mapping[str, str] = field(default_factory=dict)  # The column name that was used for each field.
    has_line_numbers: bool = False  # The file provides the line numbers.
    has_local_authors: bool = False  # Authors are display names, which are valid only within this file.
    has_local_conversations: bool = False  # The file has no stable conversation ids.
    excluded_positives: Sequence[
        str
    ] = ()  # Positive conversations whose target author could not be identified.
    is_time_ordered: bool = False  # Messages are sorted by time, so those of other files may be interleaved.
    export_name: str = ""  # The group of files that share local ids, if there is more than this one.
    parts: Sequence[ReadResult] = ()  # The results that were merged into this one.
    skipped_files: Sequence[str] = ()  # The files of its directory or zip that were not read.


class _IdColumn:
    """A dictionary-encoded column of ids. Each distinct id is validated once."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._index: defaultdict[str, int] = defaultdict()
        self._index.default_factory = self._index.__len__
        self.names: list[str] = []  # The cleaned id for each key of `_index`.
        self.codes = array("q")

    def __iter__(self) -> Iterator[str]:
        return map(self.names.__getitem__, self.codes)

    def encode(self, column: Sequence[str]) -> list[int]:
        codes = list(map(self._index.__getitem__, column))
        if new_ids := list(islice(reversed(self._index), len(self._index) - len(self.names)))[::-1]:
            joined = "".join(new_ids)
            is_clean = joined.isascii() and joined.isprintable() and not _SPECIAL_ID_CHARACTER.search(joined)
            if is_clean and all(new_ids) and max(map(len, new_ids)) <= limits.MAX_ID_CHARACTERS:
                self.names += new_ids
                return codes
            for raw_id in new_ids:
                if cause := describe_invalid_id(name := clean_text(raw_id)):
                    while len(self._index) > len(self.names):
                        self._index.popitem()
                    raise InvalidRowError(column.index(raw_id), f"the {self._kind} {cause}")
                self.names.append(name)
        return codes

    def get_categories(self) -> tuple[list[str], Ints]:
        if all(map(is_, self.names, self._index, strict=True)):
            return self.names, np.asarray(self.codes)
        names, merged = encode_categories(self.names)  # Ids that differ only in white space are merged.
        return names, merged[np.asarray(self.codes)]


def describe_invalid_id(name: str) -> str | None:
    """Return why the id `name` is invalid, or None if it is valid."""
    if not name:
        return "is missing"
    if name == "\\N":
        return r"is \N, a database's mark for NULL; give those rows an id, or leave them out"
    if len(name) > limits.MAX_ID_CHARACTERS:
        return f"is longer than the limit of {limits.MAX_ID_CHARACTERS:,} characters"
    if _ROUNDED_ID.fullmatch(name):
        return f"{name} is an id that a spreadsheet has rounded; export ids as text"
    return None


@lru_cache(2**12)  # The same few line numbers recur.
def _to_integer(value: str | int) -> int:
    return value if isinstance(value, int) else parse_integer(value)


def _parse_integers(column: Sequence[str | int], kind: str) -> array[int]:
    with suppress(ValueError, OverflowError):
        return array("q", list(map(_to_integer, column)))
    numbers = array("q")
    with suppress(ValueError, OverflowError):
        numbers.extend(map(_to_integer, column))  # Stops at the invalid value.
    raise InvalidRowError(len(numbers), f"the {kind} is not a whole number")


class MessageBuffer:
    """Validated message columns, which grow in batches. Repeated values are stored once."""

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self.clear()

    def clear(self) -> None:
        """Remove all buffered messages."""
        self.conversation, self.author = _IdColumn("conversation"), _IdColumn("author")
        self.text: list[str] = []  # Cleaned.
        self.time: list[str] = []
        self.id: list[str] = []  # Empty if no message has an id. Otherwise "" marks a missing one.
        self.recipient: list[str] = []  # Filled like `id`.
        self.is_minor: dict[str, bool] = {}
        self.line = array("q")
        self.segment = array("q")

    @property
    def count(self) -> int:
        return len(self.text)

    def extend(
        self,
        conversation: Sequence[str],
        author: Sequence[str],
        text: Sequence[str],
        time: Sequence[str] = (),
        line: Sequence[str | int] = (),
        segment: Sequence[str | int] = (),
        id: Sequence[str] = (),
        recipient: Sequence[str] = (),
    ) -> None:
        """Add a batch. After `InvalidRowError`, the buffer can only be used to reproduce that error."""
        if max(map(len, text), default=0) > limits.MAX_MESSAGE_CHARACTERS:
            row = next(
                row
                for row, message_text in enumerate(text)
                if len(message_text) > limits.MAX_MESSAGE_CHARACTERS
            )
            raise InvalidRowError(row, MESSAGE_TOO_LONG)
        conversations, authors = self.conversation.encode(conversation), self.author.encode(author)
        lines, segments = _parse_integers(line, "line number"), _parse_integers(segment, "segment")
        self.conversation.codes.fromlist(conversations)
        self.author.codes.fromlist(authors)
        for column, values in ((self.id, id), (self.recipient, recipient)):
            if column or any(values):
                column += [""] * (len(self.text) - len(column))
                column += clean_texts(values) if values else [""] * len(text)
        self.text += clean_messages(text)
        times: dict[str, str] = {}
        self.time += map(times.setdefault, time, time, strict=True) if time else [""] * len(text)
        self.line += lines
        self.segment += segments

    def add_conversation(
        self, source: Source, name: str, author: Sequence[str], *columns: Any, **named_columns: Any
    ) -> None:
        """Add the conversation `name`. An error gives the position of the invalid message within it."""
        try:
            self.extend([name] * len(author), author, *columns, **named_columns)
        except InvalidRowError as error:
            raise source.build_error(f"in message {error.row + 1} of chat {name[:100]}, {error}") from None

    def validate_counts(self, source: Source, number_counts: Mapping[str, int]) -> None:
        """Raise InputError if there are no messages, or if only some have a number in `number_counts`."""
        if not self.count:
            cause = "it holds no messages" + "".join(
                f"; skipped {entry}" for entry in format_skipped_counts(self.skipped)
            )
            raise NoMessagesError(source.build_error(cause))
        for kind, count in number_counts.items():
            if 0 < count < self.count:
                raise source.build_error(f"some messages have a {kind} and others have none")

    def finish(self, source: Source, format: str, origin: Origin = "") -> ReadResult:
        """Validate the buffered messages, and return them as a corpus."""
        self.validate_counts(source, {"line number": len(self.line), "segment": len(self.segment)})
        if all(name.startswith("demo-") for name in self.conversation.names):
            origin = "demo"
        corpus = Corpus.from_codes(
            self.conversation.get_categories(),
            self.author.get_categories(),
            self.text,
            line=self.line or None,
            time=self.time if any(self.time) else None,
            segment=self.segment or None,
            origin=origin,
            message_id=self.id or None,
            recipient=self.recipient or None,
            is_minor=self.is_minor,
        )
        return self.build_result(source, format, corpus, has_line_numbers=bool(self.line))

    def build_result(self, source: Source, format: str, corpus: Corpus, has_line_numbers: bool) -> ReadResult:
        result = ReadResult(source.name, format, corpus, self.skipped, has_line_numbers=has_line_numbers)
        drop_duplicates(result)
        if error_message := describe_duplicate_line(result.corpus):
            raise source.build_error(error_message)
        return result


def drop_duplicates(result: ReadResult) -> None:
    """Remove the messages that repeat another's id and content from `result`, and count them as skipped."""
    corpus = result.corpus
    if (is_duplicate := find_duplicates(corpus)).any():
        rows = np.flatnonzero(~is_duplicate)
        deduplicated = corpus.take_and_renumber(rows)
        result.corpus = (
            replace(deduplicated, line=corpus.line[rows]) if result.has_line_numbers else deduplicated
        )
        result.skipped += Counter({"row that repeats a message and its id": len(corpus) - len(rows)})


def format_skipped_counts(skipped: Counter[str]) -> list[str]:
    return [f"{count:,} × {reason}" for reason, count in skipped.most_common()]


def format_file_names(names: Sequence[str]) -> str:
    """Join the first few `names`, because an export may have thousands of media files."""
    shown = ", ".join(names[:_MAX_LISTED_NAMES])
    return (
        shown if len(names) <= _MAX_LISTED_NAMES else f"{shown} and {len(names) - _MAX_LISTED_NAMES:,} more"
    )


def describe_duplicate_line(corpus: Corpus) -> str | None:
    """Return an error message if two messages of a conversation have the same line number."""
    for row in np.flatnonzero((np.diff(corpus.line) == 0) & (np.diff(corpus.conversation) == 0)):
        name = corpus.conversations[corpus.conversation[row]]
        return f"conversation {name} has two messages numbered {corpus.line[row]}"
    return None
