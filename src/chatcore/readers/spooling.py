"""Read tables that are too large for memory into partitions on disk.

The regular readers validate each row, and the rows are then spooled. Steps that need a complete conversation,
such as sorting, run when its partition is loaded.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chatcore.corpus.corpus import Corpus, Origin, clean_messages
from chatcore.corpus.partitions import (
    Partition,
    PartitionedCorpus,
    build_age_table,
    encode_arrow_categories,
    to_string_array,
)
from chatcore.corpus.spool import ShuffleSpool, TableSpool
from chatcore.errors import InputError
from chatcore.readers import limits, read_files
from chatcore.readers.directory_discovery import ALL_TEXTS_EMPTY_MESSAGE
from chatcore.readers.merging import merge_results
from chatcore.readers.messages import MESSAGE_TOO_LONG, InvalidRowError, ReadResult
from chatcore.readers.quotes import apply_quote_rule
from chatcore.readers.sources import Source
from chatcore.readers.tables import TableBuilder


@contextmanager
def spool_files(
    paths: Sequence[Path], partition_size: int, **options: Any
) -> Iterator[PartitionedCorpus | None]:
    """Yield partitions of about `partition_size` messages.

    Yields None unless all `paths` are CSV, TSV, JSONL or Parquet.
    """
    with closing(ShuffleSpool()) as rows, closing(TableSpool()) as ages:
        files: dict[int, _FileMetadata] = {}  # By table index in `rows`, for files that were read completely.
        result = read_files(
            paths, table_factory=partial(_SpoolingTableBuilder, rows, ages, files, partition_size), **options
        )
        if len(result.corpus) or any(part.has_local_conversations for part in result.parts or [result]):
            yield None
            return
        texts = (rows[table_index]["text"] for table_index in files)
        if not any(pc.max(pc.binary_length(column)).as_py() for column in texts):
            raise InputError(f"{result.name}: {ALL_TEXTS_EMPTY_MESSAGE}.")
        partition_slices = (
            [
                (files[table_index], table_slice)
                for table_index, table_slice in slices.items()
                if table_index in files
            ]
            for slices in rows.partitions(partition_size)
        )
        loaders = (partial(_read_partition, result.name, slices) for slices in partition_slices if slices)
        yield PartitionedCorpus(result.name, rows.rows, partition_size, loaders, ages)


@dataclass(eq=False)
class _FileMetadata:
    """The state of a file's `TableBuilder`, without its rows."""

    name: str = ""
    format: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    paired: bool = False
    rewrites: list[Callable[[str], str]] = field(default_factory=list)


class _SpoolingTableBuilder(TableBuilder):
    def __init__(
        self, rows: ShuffleSpool, ages: TableSpool, files: dict[int, _FileMetadata], partition_size: int
    ) -> None:
        super().__init__()
        self._rows, self._spooled_ages, self._files, self._partition_size = rows, ages, files, partition_size
        self._file, self._table_indexes = _FileMetadata(), list[int]()
        self._flushed_count = self._numbered_count = 0
        self._arrays: dict[str, list[pa.Array]] = defaultdict(list)  # The rows since the last flush.

    @property
    def count(self) -> int:
        return self._flushed_count + len(self.text)

    def add_batch(self, columns: Mapping[str, Sequence[str]]) -> None:
        super().add_batch(columns)
        if len(self.text) >= self._partition_size:
            self._flush_rows()

    def add_arrays(self, columns: Mapping[str, Sequence[str]], arrays: Mapping[str, Any]) -> None:
        """Add a batch. Texts and times, most of a table's bytes, are spooled without becoming objects."""
        unconverted = {field: arrays[field] for field in ("text", "time") if field in arrays}
        if "text" in unconverted:
            if (
                row := pc.index(
                    pc.greater(pc.utf8_length(unconverted["text"]), limits.MAX_MESSAGE_CHARACTERS), True
                ).as_py()
            ) >= 0:
                raise InvalidRowError(row, MESSAGE_TOO_LONG)
            columns = {**columns, "text": [""] * len(unconverted["text"])}
        if self.has_ages(columns.keys() | arrays.keys()):
            unconverted.pop("time", None)  # Age records need their times.
        for name, array in unconverted.items():
            self._arrays[name].append(array.cast(pa.large_string()))
        super().add_arrays(
            columns, {field: array for field, array in arrays.items() if field not in unconverted}
        )

    def _flush_rows(self) -> None:
        if not self.text:
            return
        conversations, conversation_index = self.conversation.get_categories()
        authors, author = self.author.get_categories()
        columns = {
            "conversation": to_string_array(conversations).take(conversation_index),
            "author": to_string_array(authors).take(author),
        }
        for name in ("text", "time", "id", "recipient"):
            if name in self._arrays:
                columns[name] = pa.chunked_array(self._arrays.pop(name))
            elif name == "text" or any(getattr(self, name)):
                columns[name] = to_string_array(getattr(self, name))
        if len(self.line) == len(self.text):
            columns["line"] = np.asarray(self.line)
        self._table_indexes.append(len(self._rows))
        self._rows.add(columns, conversations, conversation_index)
        self._spooled_ages.append(build_age_table(self.build_age_records()))
        self._flushed_count, self._numbered_count = self.count, self._numbered_count + len(self.line)
        self.clear()

    def iter_texts(self) -> Iterator[str]:
        self._flush_rows()
        for table_index in self._table_indexes:
            yield from self._rows[table_index]["text"].to_pylist()

    def transform_texts(self, transform: Callable[[str], str]) -> None:
        self._file.rewrites.append(transform)

    def finish(self, source: Source, format: str, origin: Origin = "") -> ReadResult:
        """Return a result with an empty corpus, because the messages are on disk."""
        self._flush_rows()
        self.validate_counts(source, {"line number": self._numbered_count})
        file = self._file
        file.name, file.format, file.columns, file.paired = source.name, format, self.columns, self.is_paired
        self._files.update(dict.fromkeys(self._table_indexes, file))
        return ReadResult(source.name, format, Corpus.from_columns([], [], []), self.skipped)


def _get_strings(rows: pa.Table, column: str) -> list[str]:
    return rows[column].fill_null("").to_pylist() if column in rows.column_names else []


def _read_partition(name: str, slices: list[tuple[_FileMetadata, pa.Table]]) -> Partition:
    results, first_rows = [], dict[str, int]()
    for file, file_slices in groupby(slices, lambda table_slice: table_slice[0]):
        rows = pa.concat_tables([table_slice for _, table_slice in file_slices], promote_options="default")
        # Group first, so that a conversation's strings are adjacent in memory for later passes.
        conversations, conversation_index = encode_arrow_categories(rows["conversation"])
        rows, conversation_index = (
            rows.take(order := np.argsort(conversation_index, kind="stable")),
            conversation_index[order],
        )
        time, ids, recipient, text = (
            _get_strings(rows, name) for name in ("time", "id", "recipient", "text")
        )
        for transform in file.rewrites:
            text = list(map(transform, text))
        corpus = Corpus.from_codes(
            (conversations, conversation_index),
            encode_arrow_categories(rows["author"]),
            clean_messages(text),
            line=rows["line"].to_numpy() if (has_line_numbers := "line" in rows.column_names) else None,
            time=time if any(time) else None,
            message_id=ids or None,
            recipient=recipient or None,
        )
        start_rows = rows["row"].to_numpy()[corpus.offsets[:-1]].tolist()
        first_rows = dict(zip(conversations, start_rows, strict=True)) | first_rows
        table = TableBuilder()
        table.columns, table.is_paired = file.columns, file.paired
        results.append(table.build_result(Source.from_name(file.name), file.format, corpus, has_line_numbers))
    merged = apply_quote_rule(merge_results(results, name))
    conversation_keys = np.array(
        [first_rows[conversation_id] for conversation_id in merged.corpus.conversations]
    )
    return Partition(merged.corpus, conversation_keys, Counter(merged.skipped))
