"""Parquet files. Their encodings can expand without bound, so sizes are checked before decoding."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Any

from chatcore.readers import limits
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.data_frames import (
    BATCH_SIZE,
    PARQUET_MAGIC,
    add_frame,
    needs_flattening,
    select_columns,
    to_narwhals_frame,
)
from chatcore.readers.file_format import FileFormat, InputFile, RowIterator
from chatcore.readers.messages import ReadResult
from chatcore.readers.sources import Source

BYTES_PER_VALUE = 16  # Counted toward the expansion limit for each value, even a null.
MAX_BATCH_BYTES = 2**25  # If every value of a batch were its column's longest.
PREFIX_ENCODED_BATCH_SIZE = 256  # Rows. DELTA_BYTE_ARRAY does not state the length of its values.


def read_parquet(file: InputFile) -> ReadResult:
    source, matcher, table = file.source, file.options.matcher, file.options.create_table()

    def select_names(schema: Any) -> list[str]:
        from pyarrow.types import is_struct

        if needs_flattening(schema.names, {field.name for field in schema if is_struct(field.type)}, matcher):
            return list(schema.names)
        return sorted(set(select_columns(source, schema.names, matcher).values()))

    for frame in _iter_frames(source, select_names):
        add_frame(table, source, frame, matcher)
    return table.finish(source, "Parquet")


def iter_parquet_rows(file: InputFile, _: ColumnMatcher) -> RowIterator:
    frames = _iter_frames(file.source, lambda schema: schema.names)
    rows = (row for frame in frames for row in frame.rows(named=True))
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _iter_frames(source: Source, select_names: Callable[[Any], list[str]]) -> Iterator[Any]:
    """Yield the rows in batches, with the columns that `select_names` returns for the Arrow schema."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    stored_size, decoded_size = source.get_stored_size(), 0
    try:
        with source.open_seekable() as stream:
            file = ParquetFile(stream)
            if not file.metadata.num_rows:
                return
            names = select_names(file.schema_arrow)
            chunks = list(_iter_chunks(file.metadata, names))
            declared_size = sum(
                max(chunk.total_uncompressed_size, BYTES_PER_VALUE * chunk.num_values) for _, chunk in chunks
            )
            source.check_decoded_size(declared_size, stored_size)
            for batch in file.iter_batches(_choose_batch_size(stream, chunks), columns=names):
                batch.validate(full=True)
                for column in batch.columns:
                    decoded_size += _measure_array(column)
                source.check_decoded_size(decoded_size, stored_size)
                yield to_narwhals_frame(pyarrow.Table.from_batches([batch]))
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        raise source.build_error("the Parquet file is truncated, damaged or encrypted") from None


def _iter_chunks(metadata: Any, names: list[str]) -> Iterator[tuple[int, Any]]:
    """Yield the row group index and metadata of each column chunk under the top-level columns `names`."""
    prefixes = tuple(f"{name}." for name in names)
    for group_index in range(metadata.num_row_groups):
        for chunk in map(metadata.row_group(group_index).column, range(metadata.num_columns)):
            if f"{chunk.path_in_schema}.".startswith(prefixes):
                yield group_index, chunk


def _choose_batch_size(stream: IO[bytes], chunks: list[tuple[int, Any]]) -> int:
    """Return a row count at which one batch stays small, even if it repeats a dictionary's longest value."""
    from pyarrow.parquet import ParquetFile

    large_chunks = [
        (group_index, chunk)
        for group_index, chunk in chunks
        if chunk.physical_type.endswith("BYTE_ARRAY")
        and chunk.total_uncompressed_size * chunk.num_values > limits.MIN_RATIO_CHECKED_BYTES // len(chunks)
    ]
    paths = sorted({chunk.path_in_schema for _, chunk in large_chunks})
    file, batch_size = ParquetFile(stream, read_dictionary=paths), BATCH_SIZE
    for group_index, chunk in large_chunks:
        if "DELTA_BYTE_ARRAY" in chunk.encodings:
            batch_size = min(batch_size, PREFIX_ENCODED_BATCH_SIZE)
        elif chunk.has_dictionary_page:
            # The first row comes with the whole dictionary.
            for batch in islice(file.iter_batches(1, [group_index], [chunk.path_in_schema]), 1):
                max_length = max(map(_measure_longest_value, batch.columns), default=0)
                batch_size = min(batch_size, max(1, MAX_BATCH_BYTES // max(max_length, 1)))
    return batch_size


def _measure_longest_value(array: Any) -> int:
    import pyarrow
    import pyarrow.compute as pc

    if pyarrow.types.is_struct(array.type):
        return max(map(_measure_longest_value, array.flatten()), default=0)
    if pyarrow.types.is_dictionary(array.type):
        return int(pc.max(pc.binary_length(array.dictionary.cast("large_binary"))).as_py() or 0)
    if pyarrow.types.is_nested(array.type):
        return _measure_longest_value(array.values)
    return int(array.nbytes)


def _measure_array(array: Any) -> int:
    """Return the bytes that `array` takes once each of its values is a separate object."""
    import pyarrow
    import pyarrow.compute as pc

    if pyarrow.types.is_struct(array.type):
        return sum(map(_measure_array, array.flatten()))
    if pyarrow.types.is_dictionary(array.type):
        lengths = pc.binary_length(array.dictionary.cast("large_binary"))
        return int(pc.sum(lengths.take(array.indices)).as_py() or 0)
    return int(array.nbytes)


FORMAT = FileFormat(lambda file: file.raw_head.startswith(PARQUET_MAGIC), read_parquet, iter_parquet_rows)
