"""CSV and TSV with a header row, including DiscordChatExporter's CSV."""

import csv
import logging
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Literal

from chatcore.corpus.corpus import clean_message
from chatcore.errors import InputError
from chatcore.readers import limits
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.exports import discord
from chatcore.readers.file_format import FileFormat, InputFile, RowIterator
from chatcore.readers.messages import InvalidRowError, NoMessagesError, ReadResult
from chatcore.readers.sources import Source
from chatcore.readers.tables import TableBuilder
from chatcore.readers.tabular.headers import HeaderNotFoundError, TableHeader, find_header

log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
_MAX_HEADER_CHARACTERS = 20_000
_BATCH_SIZE = 512
_MYSQL_ESCAPE_HINT = (
    "the row has a backslash escape, as MySQL writes by default; "
    """export it with a quote written as "" and nothing else escaped, or as JSONL"""
)
# The output of `mysql --batch` and PostgreSQL's COPY.
_ESCAPED_TEXT = re.compile(r"\\N|(?:[^\\]|\\[\\ntr0])*+")
_ESCAPED_BREAK = re.compile(r"^\\N$|^(?:[^\\]|\\\\)*+(?<!\b[A-Za-z]:)\\[ntr]")  # Does not match C:\new.
_ESCAPED_CHARACTERS = {"\\": "\\", "n": "\n", "r": "\n"}  # Any other escape becomes a space.
_ESCAPE = re.compile(r"\\(.)")


class _QuotingError(InputError):
    pass


def read_delimited(file: InputFile) -> ReadResult:
    source, create_table = file.source, file.options.create_table
    if not file.start:
        raise NoMessagesError(source.build_error("it holds no messages"))
    header = read_header(source, file.options.matcher, discord.CSV_COLUMNS)
    try:
        return _read_table(source, header, csv.QUOTE_MINIMAL, create_table())
    except _QuotingError:
        if DELIMITERS[header.delimiter_index] != "\t":
            raise
    # Databases write TSV in which quotes have no special meaning.
    return _read_table(source, header, csv.QUOTE_NONE, create_table())


def iter_delimited_rows(file: InputFile, matcher: ColumnMatcher) -> RowIterator:
    if not file.start:
        return
    header = read_header(file.source, matcher)
    for line_number, rows in _iter_batches(file.source, header, csv.QUOTE_MINIMAL):
        for row in rows:
            if "".join(row).strip() and row != header.names:
                yield f"line {line_number}", dict(zip(header.names, row, strict=False))
            line_number += _count_lines([row])


def read_header(
    source: Source, matcher: ColumnMatcher, single_conversation_columns: Collection[str] = ()
) -> TableHeader:
    """Return the header that `find_header` finds in `source`, or raise InputError."""
    csv.field_size_limit(limits.MAX_LINE_BYTES)
    try:
        return find_header(
            (_split_line(line) for _, line in source.iter_lines()), matcher, single_conversation_columns
        )
    except HeaderNotFoundError as error:
        raise source.build_error(str(error), error.line) from None


def _split_line(line: str) -> list[list[str]]:
    """Return the cells of `line` for each of `DELIMITERS`."""
    start = [line[:_MAX_HEADER_CHARACTERS]]
    return [next(csv.reader(start, delimiter=delimiter, skipinitialspace=True)) for delimiter in DELIMITERS]


def _read_table(
    source: Source, header: TableHeader, quoting: Literal[0, 3], table: TableBuilder
) -> ReadResult:
    table.columns = header.columns
    table.skipped += header.skipped
    is_discord = {*header.column_indexes, *table.constants}.isdisjoint(("conversation", "recipient"))
    for first_line_number, rows in _iter_batches(source, header, quoting):
        data_rows = rows
        if set(map(len, rows)) != {len(header.names)} or not all(map(any, rows)) or header.names in rows:
            data_rows = [row for row in rows if "".join(row).strip() and row != header.names]
            table.skipped.update("repeated header" for row in rows if row == header.names)
        if is_discord:
            column_index = header.column_indexes["text"]
            message_rows = [
                row
                for row in data_rows
                if not (column_index < len(row) and discord.is_csv_notice(row[column_index]))
            ]
            table.skipped.update([discord.NOTICE] * (len(data_rows) - len(message_rows)))
            data_rows = message_rows
        try:
            if data_rows:
                conversation_column = {"conversation": (source.stem,) * len(data_rows)} if is_discord else {}
                table.add_batch(conversation_column | _extract_columns(header, data_rows))
        except InvalidRowError as error:
            index = next(index for index, row in enumerate(rows) if row is data_rows[error.row])
            raise _build_row_error(
                source, str(error), first_line_number + _count_lines(rows[:index])
            ) from None
    if DELIMITERS[header.delimiter_index] == "\t":
        _unescape_table(table)
    format = "Discord CSV" if is_discord else "TSV" if DELIMITERS[header.delimiter_index] == "\t" else "CSV"
    result = table.finish(source, format)
    result.has_local_conversations = is_discord
    return result


def _build_row_error(source: Source, cause: str, line_number: int) -> InputError:
    """Return an InputError, with a hint if this or the previous line has a MySQL backslash escape."""
    for _, line in islice(source.iter_lines(), max(line_number - 2, 0), line_number):
        if re.search(r"""\\["',;\t]|\\$""", line):
            return source.build_error(f"{cause}; {_MYSQL_ESCAPE_HINT}", line_number)
    return source.build_error(cause, line_number)


def _unescape_table(table: TableBuilder) -> None:
    """Unescape the texts if every backslash is a database escape, and one encodes a break or a null."""
    escape_matches = (_ESCAPED_BREAK.search(text) for text in table.iter_texts() if "\\" in text)
    if any(escape_matches) and all(
        _ESCAPED_TEXT.fullmatch(text) for text in table.iter_texts() if "\\" in text
    ):
        log.warning(r"In a TSV file, read \n, \t and \N as a database's backslash escapes.")
        table.transform_texts(_unescape_text)


def _unescape_text(text: str) -> str:
    if "\\" not in text:
        return text
    return clean_message(_ESCAPE.sub(lambda match: _ESCAPED_CHARACTERS.get(match[1], " "), text))


def _iter_batches(
    source: Source, header: TableHeader, quoting: Literal[0, 3]
) -> Iterator[tuple[int, list[list[str]]]]:
    """Yield batches of rows, each after the line number of its first row."""
    delimiter = DELIMITERS[header.delimiter_index]
    lines = islice(chain.from_iterable(lines for _, lines in source.iter_text_blocks()), header.line, None)
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    while True:
        first_line_number, rows = header.line + reader.line_num + 1, list[list[str]]()
        try:
            rows.extend(islice(reader, _BATCH_SIZE))
        except csv.Error:
            cause = "a quoted cell is not closed properly, or the file is truncated"
            raise _QuotingError(
                _build_row_error(source, cause, first_line_number + _count_lines(rows))
            ) from None
        if not rows:
            return
        has_multiline_cell = header.line + reader.line_num >= first_line_number + len(rows)
        if has_multiline_cell and delimiter == "\t" and _has_merged_rows(rows, len(header.names)):
            raise _QuotingError
        yield first_line_number, rows


def _has_merged_rows(rows: list[list[str]], column_count: int) -> bool:
    """Return whether an opening quote in one row and a closing quote in a later row formed one cell."""
    return any("\n" in cell and cell.count("\t") >= column_count - 1 for cell in chain(*rows))


def _count_lines(rows: list[list[str]]) -> int:
    return len(rows) + sum(cell.count("\n") for cell in chain(*rows))


def _extract_columns(header: TableHeader, rows: list[list[str]]) -> dict[str, tuple[str, ...]]:
    if set(map(len, rows)) != {len(header.names)}:
        named_count = max(index for index, name in enumerate(header.names) if name.strip()) + 1
        for index, row in enumerate(rows):
            if len(row) < named_count or "".join(row[len(header.names) :]).strip():
                raise InvalidRowError(
                    index, f"the row has {len(row)} cells, and the header has {named_count}"
                )
    cells = list(zip(*rows, strict=False))
    return {field: cells[column_index] for field, column_index in header.column_indexes.items()}


FORMAT = FileFormat(lambda _: True, read_delimited, iter_delimited_rows)
