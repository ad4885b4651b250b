"""Excel's xlsx. Each sheet with a message header row is read, and the others are reported as skipped."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from chatcore.readers.cell_formatting import format_cells
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.file_format import FileFormat, InputFile, RowIterator
from chatcore.readers.messages import InvalidRowError, ReadResult
from chatcore.readers.sources import ZIP_MAGIC, Source
from chatcore.readers.tables import TableBuilder
from chatcore.readers.tabular.headers import MAX_HEADER_LINE, HeaderNotFoundError, TableHeader, find_header
from chatcore.readers.tabular.workbook_layout import prepare_workbook

type _Rows = list[tuple[int, list[Any]]]  # The non-empty rows, with their numbers.


def read_workbook(file: InputFile) -> ReadResult:
    source, table, error_messages = file.source, TableBuilder(), []
    table.constants = file.options.matcher.constants
    for name, rows in _iter_sheets(source):
        try:
            header, body = _split_header(rows, file.options.matcher)
        except HeaderNotFoundError as error:
            if rows:
                error_messages.append(f"in sheet {name}, {error}")
                table.skipped[f"sheet with no table of messages ({name})"] += 1
            continue
        table.columns = header.columns
        table.skipped += header.skipped
        table.skipped.update("repeated header" for _, row in body if row == header.names)
        body = [(number, row) for number, row in body if row != header.names]
        row_count = len(body)
        get_cells = itemgetter(*(index for index, title in enumerate(header.names) if title.strip()))
        body = [(number, row) for number, row in body if _has_value(get_cells(row))]
        table.skipped.update(["row with cells only outside the table"] * (row_count - len(body)))
        try:
            cells = {field: [row[index] for _, row in body] for field, index in header.column_indexes.items()}
            table.add_batch({field: format_cells(field, column) for field, column in cells.items()})
        except InvalidRowError as error:
            raise source.build_error(f"in row {body[error.row][0]} of sheet {name}, {error}") from None
    if error_messages and not table.columns:
        raise source.build_error(error_messages[0])
    return table.finish(source, "xlsx")


def iter_workbook_rows(file: InputFile, matcher: ColumnMatcher) -> RowIterator:
    """Yield the rows of the first sheet whose header has `matcher`."""
    for name, rows in _iter_sheets(file.source):
        try:
            header, body = _split_header(rows, matcher)
        except HeaderNotFoundError:
            continue
        return ((f"{name}, row {number}", dict(zip(header.names, row, strict=True))) for number, row in body)
    raise file.source.build_error(matcher.no_table_message)


def _has_value(cells: Sequence[Any]) -> bool:
    return bool(str(cells[0]).strip() or "".join(map(str, cells)).strip())


def _split_header(rows: _Rows, matcher: ColumnMatcher) -> tuple[TableHeader, _Rows]:
    header = find_header(([list(map(str, row))] for _, row in rows[:MAX_HEADER_LINE]), matcher)
    return header, rows[header.line :]


def _iter_sheets(source: Source) -> Iterator[tuple[str, _Rows]]:
    from python_calamine import CalamineError, CalamineWorkbook

    stream, row_numbers = prepare_workbook(source)
    try:
        book = CalamineWorkbook.from_filelike(stream)
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            numbered_rows = zip(row_numbers, rows, strict=False)
            yield name, [(number, row) for number, row in numbered_rows if _has_value(row)]
    except CalamineError:
        raise source.build_error("the workbook is damaged") from None


FORMAT = FileFormat(lambda file: file.raw_head.startswith(ZIP_MAGIC), read_workbook, iter_workbook_rows)
