"""Read auxiliary tables, such as verdicts and ages, from a tabular file, dicts or a data frame."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from chatcore.corpus.corpus import clean_text
from chatcore.errors import InputError
from chatcore.readers.cell_formatting import format_cells
from chatcore.readers.columns import ColumnMatcher, normalize_column_name
from chatcore.readers.data_frames import to_narwhals_frame
from chatcore.readers.formats import iter_rows
from chatcore.readers.messages import InvalidRowError
from chatcore.readers.sources import Source

RecordSource = str | PathLike[str] | Iterable[Mapping[str, Any]]
ColumnNames = Mapping[str, list[str]]  # Each field's normalized column names, in order of preference.


class RecordRow(NamedTuple):
    location: str  # For error messages, such as "verdicts.csv, line 3".
    cells: dict[str, str]  # By field. A missing value is an empty string.


class _KeyColumnMatcher(ColumnMatcher):
    """Recognizes a header row by the first field of `names`."""

    def __init__(self, names: ColumnNames) -> None:
        super().__init__()
        field = next(iter(names))
        self._accepted_keys, self.no_table_message = (
            {field: names[field]},
            f"there is no column for the {field}",
        )

    def describe_missing(self, fields: Collection[str]) -> str | None:
        return None if fields else self.no_table_message


def iter_records(source: RecordSource | Source, names: ColumnNames, description: str) -> Iterator[RecordRow]:
    """Yield the rows of `source`, with one cleaned string per field.

    Args:
        source: A file, a data frame, or an iterable of mappings.
        names: Each field's column names. The first field is required, and identifies the header row.
        description: The name of an in-memory source in error messages.
    """
    records: Iterator[tuple[str, object]]
    if isinstance(source, str | PathLike):
        source = Source.from_path(Path(source))
    if isinstance(source, Source):
        file_name = source.name
        records = (
            (f"{file_name}, {location}", row) for location, row in iter_rows(source, _KeyColumnMatcher(names))
        )
    else:
        frame = to_narwhals_frame(source)
        source = source if frame is None else frame.rows(named=True)
        records = ((f"{description}, item {number}", record) for number, record in enumerate(source, 1))
    (required_field, keys), columns = next(iter(names.items())), set[str]()
    for location, record in records:
        if not isinstance(record, Mapping):
            raise InputError(f"{location}: expected a record with the keys {', '.join(names)}.")
        cells = {normalize_column_name(str(name)): value for name, value in record.items()}
        columns.update(cells)
        values = {field: next((cells[k] for k in keys if k in cells), None) for field, keys in names.items()}
        yield RecordRow(
            location, {field: _clean_cell(location, field, value) for field, value in values.items()}
        )
    if columns and columns.isdisjoint(keys):
        raise InputError(f"{location}: there is no column for the {required_field}.")


def _clean_cell(location: str, field: str, value: object) -> str:
    try:
        return clean_text(format_cells(field, [value])[0])
    except InvalidRowError as error:
        raise InputError(f"{location}: {error}.") from None
