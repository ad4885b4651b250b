"""Messages given as records: JSON objects, Python dicts, or rows with nested columns."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

from chatcore.corpus.corpus import Origin
from chatcore.readers.cell_formatting import format_cells
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.json_decoding import Record
from chatcore.readers.messages import InvalidRowError, ReadResult
from chatcore.readers.nested_values import flatten_record
from chatcore.readers.sources import Source
from chatcore.readers.tables import TableBuilder

_BATCH_SIZE = 1000


def read_records(source: Source, records: list[Record], matcher: ColumnMatcher) -> ReadResult:
    """Return the messages in `records`."""
    table = TableBuilder()
    table.constants = matcher.constants
    for start in range(0, len(records), _BATCH_SIZE):
        try:
            add_records(table, records[start : start + _BATCH_SIZE], matcher)
        except InvalidRowError as error:
            raise source.build_error(f"in item {start + error.row + 1}, {error}") from None
    return finish_records(table, source, matcher, "JSON list")


def finish_records(
    table: TableBuilder, source: Source, matcher: ColumnMatcher, format: str, origin: Origin = ""
) -> ReadResult:
    """Return the result of a `table` that `add_records` filled."""
    if table.count and (error_message := matcher.describe_missing(table.columns)):
        raise source.build_error(error_message)
    return table.finish(source, format, origin)


def add_records(
    table: TableBuilder, records: list[Record], matcher: ColumnMatcher, segmented: bool = False
) -> None:
    """Add `records` to `table`. A null or missing text is empty, as many exporters omit null values."""
    if not records:
        return
    if any("." in key for key in table.columns.values()):
        records = list(map(flatten_record, records))
    try:
        names, cells = _extract_columns(records, matcher, table.columns.values(), segmented)
    except InvalidRowError:
        # Flattening is slow, so it is tried only for records that cannot be read without it.
        if not any(isinstance(value, dict) for record in records for value in record.values()):
            raise
        records = list(map(flatten_record, records))
        names, cells = _extract_columns(records, matcher, table.columns.values(), segmented)
    table.add_batch(cells)
    table.columns |= {field: spellings[0] for field, spellings in names.items()}


def _extract_columns(
    records: list[Record], matcher: ColumnMatcher, known_keys: Iterable[str], segmented: bool
) -> tuple[dict[str, list[str]], dict[str, list[Any]]]:
    """Return each field's keys and each field's values. `known_keys` are those of earlier batches."""
    keys = sorted(key for key in set(known_keys).union(*records) if isinstance(key, str))
    names = matcher.match(keys)
    # Until a text key has been seen, an unknown key may be the text's.
    is_text_omitted = "text" not in names and len(keys) == sum(map(len, names.values()))
    if error_message := matcher.describe_missing([*names, "text"] if is_text_omitted else names):
        raise InvalidRowError(0, error_message)
    if segmented:
        names["segment"] = ["segment"]
    # A record that lacks the preferred text key may have another candidate.
    sources = names | {"text": matcher.list_candidates("text", keys)}
    return names, {field: _extract_column(records, field, spellings) for field, spellings in sources.items()}


def _extract_column(records: list[Record], field: str, keys: list[str]) -> list[Any]:
    """Return each record's value under the first of `keys` that it has."""
    values: list[Any] = [None] * len(records)
    for parent, dot, _ in (key.rpartition(".") for key in keys):
        if dot and field in ("conversation", "author", "recipient"):
            # A reference that some records expand to an object is a plain id in the others.
            values = [None if isinstance(value := record.get(parent), dict) else value for record in records]
    for key in reversed(keys):
        values = list(map(dict.get, records, repeat(key), values))
    return format_cells(field, values)
