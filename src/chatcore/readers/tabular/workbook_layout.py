"""Bounds the memory that calamine needs for a workbook.

Calamine holds a sheet as a full rectangle, and copies a shared string into every cell that refers to it.
"""

import io
import re
import zipfile
from collections.abc import Sequence
from typing import IO, NamedTuple

from chatcore.readers import limits
from chatcore.readers.sources import Source

MIN_CHECKED_CELLS = 2**18  # A sheet with fewer cells may have any sparsity.
MAX_CELLS_PER_VALUE = 50

_CELL_START = re.compile(rb"<(?:\w+:)?c(?:>|\s[^<>]*+(?<!/)>)")
_CELL = re.compile(
    rb"""(<(?:\w+:)?c\s(?:[^<>]*?\s)??r\s*=\s*["'])([A-Za-z]{1,7})(\d{1,10})(?=["'][^<>]*+(?<!/)>)"""
)
_ROW = re.compile(rb"""<(?:\w+:)?row(?=[\s/>])(?:[^<>]*?\sr\s*=\s*["'](\d{1,10}))?""")
_ANY_CELL = re.compile(rb"<(?:\w+:)?c[\s/>]")
_VALUE_END = re.compile(rb"</(?:\w+:)?(?:v|is)>")
_SHARED_STRING_START = re.compile(rb"<(?:\w+:)?si[\s/>]")
_SHARED_STRING_INDEX = re.compile(rb"""\st\s*=\s*["']s["'][^<>]*+>\s*<(?:\w+:)?v[^<>]*+>\s*(\d{1,10})""")


class PreparedWorkbook(NamedTuple):
    stream: IO[bytes]
    row_numbers: Sequence[int]  # The original number of each row, in every sheet.


def prepare_workbook(source: Source) -> PreparedWorkbook:
    """Return the workbook, without empty rows and columns if a sheet is sparse. Raises InputError."""
    content = b"".join(source.iter_raw_chunks())
    parts = source.unpack_zip(content)
    sheets = {name: data for name, data in parts.items() if b"sheetData" in data}
    _check_shared_strings(source, parts, list(sheets.values()))
    if not any(map(_is_oversized, sheets.values())):
        return PreparedWorkbook(io.BytesIO(content), range(1, 2**32))
    row_numbers = sorted({int(row) for data in sheets.values() for _, _, row in _CELL.findall(data)})
    new_rows = {number: index for index, number in enumerate(row_numbers, 1)}
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in parts.items():
            if name in sheets and (
                _has_implicit_cells(data) or _is_oversized(data := _compact_sheet(data, new_rows))
            ):
                raise source.build_error(
                    f"a sheet spans more than the limit of {limits.MAX_SHEET_CELLS:,} cells, "
                    f"or of {MAX_CELLS_PER_VALUE} cells for each filled one; save it as CSV"
                )
            archive.writestr(name, data)
    stream.seek(0)
    return PreparedWorkbook(stream, row_numbers)


def _check_shared_strings(source: Source, parts: dict[str, bytes], sheets: list[bytes]) -> None:
    stored_size = source.get_stored_size()
    for name, data in parts.items():
        if name.lower().endswith("sharedstrings.xml"):
            sizes = list(map(len, _SHARED_STRING_START.split(data)[1:]))
            max_size = max(sizes, default=0) * sum(sheet.count(b"v>") for sheet in sheets)
            if max_size <= limits.compute_max_expanded_size(stored_size):
                continue
            indices = (int(index) for sheet in sheets for index in _SHARED_STRING_INDEX.findall(sheet))
            source.check_decoded_size(sum(sizes[i] for i in indices if i < len(sizes)), stored_size)


def _has_implicit_cells(sheet: bytes) -> bool:
    """Return whether a filled cell has no reference, and so follows the cell before it."""
    return len(_CELL_START.findall(sheet)) > len(_CELL.findall(sheet))


def _is_narrow(sheet: bytes) -> bool:
    """Return whether all cells lie in columns A to Z and few enough rows. Faster than measuring the sheet."""
    value_count = sheet.count(b"</v>") + sheet.count(b"</is>")
    max_rows = min(limits.MAX_SHEET_CELLS, max(MIN_CHECKED_CELLS, MAX_CELLS_PER_VALUE * value_count)) // 26
    digit_count = len(str(max_rows)) - 1
    other_cell = rb'<c(?! r="[A-Z]\d{0,%d}")[\s>/]' % digit_count
    return not re.search(other_cell, sheet) and not re.search(rb":c[\s>/]", sheet)


def _is_oversized(sheet: bytes) -> bool:
    if _is_narrow(sheet):
        return False
    references = _CELL.findall(sheet)
    width = max(map(_parse_column, {column for _, column, _ in references}), default=0)
    height = max(map(int, {row for _, _, row in references}), default=0)
    if len(_CELL_START.findall(sheet)) > len(references):
        segments = _ROW.split(sheet)  # Row numbers, where given, alternate with the rows' content.
        width += max(len(_ANY_CELL.findall(row)) for row in segments[::2])
        height += max((int(number or 0) for number in segments[1::2]), default=0) + segments[1::2].count(None)
    cell_count = width * height
    return cell_count > limits.MAX_SHEET_CELLS or (
        cell_count > MIN_CHECKED_CELLS and cell_count > MAX_CELLS_PER_VALUE * len(_VALUE_END.findall(sheet))
    )


def _compact_sheet(sheet: bytes, new_rows: dict[int, int]) -> bytes:
    """Return `sheet` with its filled columns made adjacent, and its rows renumbered by `new_rows`."""
    columns = sorted({_parse_column(column) for _, column, _ in _CELL.findall(sheet)})
    new_columns = {number: _format_column(index) for index, number in enumerate(columns, 1)}
    return _CELL.sub(
        lambda cell: b"%s%s%d" % (cell[1], new_columns[_parse_column(cell[2])], new_rows[int(cell[3])]), sheet
    )


def _parse_column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**index for index, letter in enumerate(letters.upper()[::-1]))


def _format_column(number: int) -> bytes:
    return _format_column((number - 1) // 26) + bytes([ord("A") + (number - 1) % 26]) if number else b""
