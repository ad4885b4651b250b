"""The user's answers to warnings, and a JSONL stream in which they are interleaved with messages."""

from collections.abc import Iterator
from typing import IO, Any, Literal, NamedTuple

from chatcore.corpus.corpus import clean_text
from chatcore.errors import InputError
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.json_decoding import Record, decode_records
from chatcore.readers.messages import InvalidRowError, MessageBuffer, describe_invalid_id
from chatcore.readers.nested_values import flatten_record
from chatcore.readers.stream import ErrorCallback, iter_line_groups, iter_message_batches


class Answer(NamedTuple):
    kind: Literal["report", "dismiss"]
    conversation: str
    author: str | None  # The contact, or None for the whole conversation.
    id: str | None  # An answer that repeats an earlier one and its id is ignored.


def parse_id(name: str, value: object) -> str:
    """Return `value` as the readers would, or raise an `InputError` that names the parameter `name`."""
    if value is not None and type(value) is not int and not isinstance(value, str):
        raise InputError(f"{name} must be a string or an integer, but is a {type(value).__name__}.")
    identifier = "" if value is None else clean_text(str(value))
    if cause := describe_invalid_id(identifier):
        raise InputError(f"{name} {cause}.")
    return identifier


def parse_answer(kind: Any, conversation: object, author: object = None, id: object = None) -> Answer:
    """Return a validated answer, or raise an `InputError`."""
    if kind not in ("report", "dismiss"):
        raise InputError('answer must be "report" or "dismiss".')
    return Answer(
        kind,
        parse_id("conversation", conversation),
        None if author is None else parse_id("author", author),
        None if id is None else parse_id("id", id),
    )


def read_messages_and_answers(
    stream: IO[bytes], columns: ColumnMatcher, report_error: ErrorCallback, encoding: str | None = None
) -> Iterator[MessageBuffer | tuple[int, Record]]:
    """Yield batches of messages as `read_stream` does, and each answer's line number and record."""
    text_key: dict[str, str] = {}
    for numbered_lines in iter_line_groups(stream, report_error, encoding):
        start = 0
        for index, (line_number, line) in enumerate(numbered_lines):
            if record := _decode_answer(line, columns):
                yield from iter_message_batches(numbered_lines[start:index], columns, report_error, text_key)
                yield line_number, record
                start = index + 1
        yield from iter_message_batches(numbered_lines[start:], columns, report_error, text_key)


def _decode_answer(line: bytes, columns: ColumnMatcher) -> Record | None:
    """Return the record of an answer. A line with text is a message, so that a contact cannot answer."""
    if b'"answer"' not in line:
        return None
    try:
        [record] = decode_records([line])
    except InvalidRowError:
        return None  # The message reader reports it.
    fields = columns.match(flatten_record(record))
    return record if "answer" in record and "text" not in fields else None
