"""Decode JSON with msgspec. Invalid JSON that real exporters write falls back to the standard library."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from chatcore.readers.messages import InvalidRowError
from chatcore.readers.sources import Source, decode_utf8

Record = dict[str, Any]

_decode_record = msgspec.json.Decoder(Record, float_hook=str).decode  # Floats keep their exact digits.
_DECODE_ERRORS = (msgspec.MsgspecError, RecursionError, UnicodeDecodeError)
_HEX_ESCAPE = re.compile(r"(\\\\)|\\x([01][0-9A-Fa-f])")  # Older Telegram versions' control character escape.


def decode_records(lines: Sequence[bytes]) -> list[Record]:
    """Decode one JSON object per line. Raises `InvalidRowError` with the index of an invalid line."""
    records: list[Record] = []
    remaining_lines = iter(lines)
    while len(records) < len(lines):
        try:
            records.extend(map(_decode_record, remaining_lines))
        except _DECODE_ERRORS as error:
            try:
                records.append(msgspec.convert(_decode_leniently(decode_utf8(lines[len(records)])), Record))
            except (ValueError, *_DECODE_ERRORS):
                raise InvalidRowError(
                    len(records), _describe_error(error, lines[len(records)].lstrip()[:2])
                ) from None
    return records


def split_json_list(data: bytes) -> list[bytes]:
    """Return the encoded items of a JSON list. Raises ValueError."""
    try:
        return list(map(bytes, msgspec.json.decode(data, type=list[msgspec.Raw])))
    except _DECODE_ERRORS as error:
        with suppress(ValueError, *_DECODE_ERRORS):
            if isinstance(items := _decode_leniently(decode_utf8(data)), list):
                return [json.dumps(item).encode() for item in items]
        raise ValueError(_describe_error(error, b"")) from None


def decode_document[T](source: Source, text: str, type: type[T]) -> T:
    """Decode `text` as `type`. Raises InputError with the name of `source` and the line number."""
    try:
        try:
            return msgspec.json.Decoder(type, float_hook=str).decode(text)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            with suppress(json.JSONDecodeError):
                return msgspec.convert(_decode_leniently(text), type)
            raise
    except (ValueError, *_DECODE_ERRORS) as error:
        offset_match = re.search(r"\(byte (\d+)\)$", str(error))
        offset, data = int(offset_match[1]) if offset_match else 0, text.encode()
        line = data.count(b"\n", 0, offset) + 1 if offset_match else None
        raise source.build_error(_describe_error(error, data[offset : offset + 2]), line) from None


def _decode_leniently(text: str) -> Any:
    """Decode JSON that may have lone surrogates, unescaped control characters, or NaN for null."""
    text = _HEX_ESCAPE.sub(lambda match: match[1] or rf"\u00{match[2]}", text)
    return json.loads(text, strict=False, parse_float=str, parse_constant=lambda _: None)


def _describe_error(error: Exception, start: bytes) -> str:
    """Return an error message. msgspec's messages contain an offset and a type, never chat text."""
    if isinstance(error, RecursionError):
        return "the JSON is nested deeper than Python's recursion limit"
    if isinstance(error, UnicodeDecodeError):
        return "this is not UTF-8 text; name its encoding with --encoding"
    if start.startswith((b"//", b"/*", b"#", b"--")):
        return "this is a comment, which JSON does not allow; remove it"
    return f"the JSON cannot be read ({str(error).removeprefix('JSON is malformed: ')})"
