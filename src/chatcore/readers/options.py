"""The read options `--column`, `--part` and `--encoding`."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from chatcore.errors import InputError
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.tables import TableBuilder

SplitName = Literal["train", "test"]


@dataclass(frozen=True)
class ReadOptions:
    columns: Sequence[str] | Mapping[str, str] = ()  # ["text=body"] or {"text": "body"}
    part: SplitName = "test"  # For a directory or zip that has both splits.
    expects_other_part: bool = False  # The caller handles the other split, so it is not reported as skipped.
    encoding: str | None = None  # For text files. None means UTF-8.
    # Creates the buffer for a CSV, TSV, JSONL or Parquet file.
    table_factory: Callable[[], TableBuilder] = TableBuilder
    partition: Mapping[str, str] = field(default_factory=dict)  # `Source.partition` of the current file.

    def __post_init__(self) -> None:
        if self.part not in get_args(SplitName):
            raise InputError(f"--part is train or test, not {self.part}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError, ValueError:
            raise InputError(f"--encoding {self.encoding} is no known encoding, such as cp1252.") from None

    @cached_property
    def matcher(self) -> ColumnMatcher:
        return ColumnMatcher(self.columns, self.partition)

    def create_table(self) -> TableBuilder:
        """Return an empty table, whose rows get the values of the partition's columns."""
        table = self.table_factory()
        table.constants = self.matcher.constants
        return table
