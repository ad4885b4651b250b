"""JSON with one object on each line, which is also the native format."""

from collections.abc import Iterator
from itertools import filterfalse
from typing import Any, get_args

from chatcore.corpus.corpus import Origin
from chatcore.errors import InputError
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.file_format import FileFormat, InputFile, RowIterator
from chatcore.readers.json_decoding import Record, decode_records
from chatcore.readers.message_records import add_records, finish_records
from chatcore.readers.messages import InvalidRowError, ReadResult
from chatcore.readers.sources import Source

type _Block = tuple[int, list[bytes]]  # The first line's number, and the lines.


def read_json_lines(file: InputFile) -> ReadResult:
    source, matcher, table = file.source, file.options.matcher, file.options.create_table()
    first_record: Record = {}
    for block, records in _iter_batches(source):
        first_record = first_record or records[0]
        try:
            add_records(table, records, matcher, type(first_record.get("segment")) is int)
        except InvalidRowError as error:
            raise _locate_error(source, block, error) from None
    origin: Any = first_record.get("origin")
    return finish_records(table, source, matcher, "JSONL", origin if origin in get_args(Origin) else "")


def iter_json_lines(file: InputFile, _: ColumnMatcher) -> RowIterator:
    for block, records in _iter_batches(file.source):
        for (line_number, _line), record in zip(_enumerate_lines(block), records, strict=True):
            yield f"line {line_number}", record


def _iter_batches(source: Source) -> Iterator[tuple[_Block, list[Record]]]:
    for block in source.iter_blocks():
        try:
            records = decode_records(list(filterfalse(bytes.isspace, block[1])))
        except InvalidRowError as error:
            raise _locate_error(source, block, error) from None
        if records:
            yield block, records


def _enumerate_lines(block: _Block) -> list[tuple[int, bytes]]:
    return [(number, line) for number, line in enumerate(block[1], block[0]) if not line.isspace()]


def _locate_error(source: Source, block: _Block, error: InvalidRowError) -> InputError:
    line_number, line = _enumerate_lines(block)[error.row]
    # Raises for another encoding, which would be misreported as invalid JSON.
    source.decode(line, line_number)
    return source.build_error(str(error), line_number)


FORMAT = FileFormat(lambda file: file.is_json_lines, read_json_lines, iter_json_lines)
