"""Arrow tables in an anonymous temporary file, which others cannot open and a crash cannot leave behind."""

import mmap
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from chatcore.arrays import Ints, compute_offsets

_BUCKET_COUNT = 2**16  # Keeps partitions at their requested size up to about ten billion rows.


class TableSpool:
    """An append-only list of tables. Reading maps a table, so only the accessed rows use memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._extents: list[tuple[int, int]] = []

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._extents)

    def append(self, table: pa.Table) -> None:
        start = self._file.seek(-self._file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)
        self._file.flush()
        self._extents.append((start, self._file.tell() - start))

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> pa.Table:
        start, size = self._extents[index]
        mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
        return pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()


class ShuffleSpool(TableSpool):
    """Takes rows in any order, and yields partitions that each have all rows of their keys."""

    def __init__(self) -> None:
        super().__init__()
        self._bucket_sizes = np.zeros(_BUCKET_COUNT, np.int64)
        self.rows = 0

    def add(self, columns: dict[str, Any], keys: Sequence[str], key_indexes: Ints) -> None:
        """Append `columns`, with a new column `row` that numbers the rows across all calls."""
        hashes = np.fromiter(map(zlib.crc32, map(str.encode, keys)), np.uint32, len(keys))
        buckets = (hashes % _BUCKET_COUNT).astype(np.uint16)[key_indexes]
        table = pa.table(columns | {"bucket": buckets, "row": self.rows + np.arange(len(buckets))})
        self.append(table.take(np.argsort(buckets, kind="stable")))
        self._bucket_sizes += np.bincount(buckets, minlength=_BUCKET_COUNT)
        self.rows += len(buckets)

    def partitions(self, size: int) -> Iterator[dict[int, pa.Table]]:
        """Yield partitions of about `size` rows, as slices by table index, in insertion order."""
        totals = compute_offsets(self._bucket_sizes)
        first_buckets = np.unique(totals[:-1] // size, return_index=True)[1]
        for bounds in pairwise([*first_buckets.tolist(), _BUCKET_COUNT]):
            slices = {}
            for index, table in enumerate(self):
                buckets = table["bucket"].to_numpy()
                start, end = np.searchsorted(buckets, np.array([bounds[0], bounds[1] - 1], np.uint16))
                end += np.searchsorted(buckets[end:], np.uint16(bounds[1] - 1), "right")
                if end > start:
                    slices[index] = table.slice(start, end - start).drop_columns("bucket").sort_by("row")
            if slices:
                yield slices
