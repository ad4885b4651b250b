"""Read typed tables: pandas, Polars and Arrow."""

from typing import Any

from chatcore.readers.cell_formatting import format_cells
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.message_records import add_records
from chatcore.readers.messages import InvalidRowError, ReadResult
from chatcore.readers.sources import Source
from chatcore.readers.tables import TableBuilder

PARQUET_MAGIC = b"PAR1"
BATCH_SIZE = 2**16  # The number of rows that are held as Python objects at once.


def to_narwhals_frame(table: object) -> Any:
    """Return a Narwhals data frame for a supported library's table, or None for any other object."""
    if isinstance(table, list | tuple):
        return None
    import narwhals

    frame: Any = narwhals.from_native(table, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, narwhals.DataFrame) else None


def read_frame(source: Source, frame: Any, matcher: ColumnMatcher) -> ReadResult:
    """Return the messages of a Narwhals `frame`."""
    table = TableBuilder()
    for start in range(0, len(frame), BATCH_SIZE):
        add_frame(table, source, frame[start : start + BATCH_SIZE], matcher)
    return table.finish(source, "table")


def add_frame(table: TableBuilder, source: Source, frame: Any, matcher: ColumnMatcher) -> None:
    """Add the rows of a Narwhals `frame` to `table`."""
    import narwhals

    nested = {name for name, dtype in frame.schema.items() if dtype in (narwhals.Struct, narwhals.Object)}
    try:
        if needs_flattening(frame.columns, nested, matcher):
            add_records(table, frame.rows(named=True), matcher)
        else:
            table.columns = select_columns(source, frame.columns, matcher)
            _add_columns(table, frame)
    except InvalidRowError as error:
        raise source.build_error(f"in row {table.count + error.row + 1}, {error}") from None


def needs_flattening(names: list[Any], nested_names: set[str], matcher: ColumnMatcher) -> bool:
    """Return whether a field may lie inside one of the columns of objects in `nested_names`."""
    matches = matcher.match(name for name in names if isinstance(name, str))
    is_selected = any(name in nested_names for spellings in matches.values() for name in spellings)
    return is_selected or bool(nested_names and matcher.describe_missing(matches))


def select_columns(source: Source, names: list[Any], matcher: ColumnMatcher) -> dict[str, str]:
    """Return the column name of each field, or raise InputError if a required one is missing."""
    matches = matcher.match(name for name in names if isinstance(name, str))
    if error_message := matcher.describe_missing(matches) or matcher.describe_duplicate(matches):
        raise source.build_error(error_message)
    return {field: spellings[0] for field, spellings in matches.items() if len(spellings) == 1}


def _add_columns(table: TableBuilder, frame: Any) -> None:
    import narwhals

    columns, arrays = {}, {}
    for field, name in table.columns.items():
        series = frame[name]
        if isinstance(series.dtype, narwhals.Datetime):
            arrays[field] = _format_iso_times(series)
        elif (
            field in ("text", "time")
            and series.dtype == narwhals.String
            and frame.implementation.is_pyarrow()
        ):
            # The cast is needed because string_view does not support fill_null.
            arrays[field] = series.to_arrow().cast("large_string").fill_null("")
        else:
            columns[field] = format_cells(field, series.to_list())
    table.add_arrays(columns, arrays)


def _format_iso_times(series: Any) -> Any:
    """Format times in Arrow, which is faster than a `datetime` per row and needs no time zone database."""
    import narwhals
    import pyarrow.compute as pc

    microseconds = series.dt.timestamp("us").fill_null(0).cast(narwhals.Int64).to_arrow()
    times = pc.binary_replace_slice(microseconds.cast("timestamp[us]").cast("string"), 10, 11, "T")
    times = pc.if_else(pc.ends_with(times, ".000000"), pc.binary_replace_slice(times, 19, 26, ""), times)
    if series.dtype.time_zone:
        times = pc.binary_join_element_wise(times, "+00:00", "")
    return pc.if_else(series.is_null().to_arrow(), "", times)
