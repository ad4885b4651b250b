"""The partitions' summaries, in a DuckDB database in a private directory. It holds no message text."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from chatcore.errors import InputError

_SETTINGS = {
    "memory_limit": "400MB",
    "threads": "2",  # Each thread needs a part of `memory_limit`.
    "preserve_insertion_order": "false",
    "autoinstall_known_extensions": "false",  # Installation would use the network.
    "autoload_known_extensions": "false",
}


class SummaryDatabase:
    """A connection that takes and returns Arrow tables."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection, self._table_names = connection, set[str]()

    def append_rows(self, name: str, rows: pa.Table) -> None:
        """Append `rows` to the table `name`, which is created on first use."""
        statement = f"INSERT INTO {name}" if name in self._table_names else f"CREATE TABLE {name} AS"
        self.execute(f"{statement} FROM rows", rows=rows)
        self._table_names.add(name)

    def execute(self, sql: str, *parameters: Any, **tables: pa.Table) -> pa.Table:
        """Run `sql`, which can read `tables` by name. Only a SELECT returns a table."""
        for name, table in tables.items():
            self._connection.register(name, table)
        relation = self._connection.sql(sql, params=parameters)
        result = None if relation is None else relation.to_arrow_table()
        for name in tables:
            self._connection.unregister(name)
        return result

    def fetch_column(self, sql: str, *parameters: Any, **tables: pa.Table) -> list[Any]:
        """Run a SELECT as `execute` does, and return its first column."""
        return self.execute(sql, *parameters, **tables)[0].to_pylist()


@contextmanager
def open_summary_database() -> Iterator[SummaryDatabase]:
    """Yield an empty database, and delete it on exit."""
    with tempfile.TemporaryDirectory(prefix="groomwatch-") as directory:
        try:
            with closing(duckdb.connect(Path(directory, "summaries"), config=dict(_SETTINGS))) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield SummaryDatabase(connection)
        except duckdb.IOException as error:
            raise InputError(f"Cannot write temporary files ({error}); set TMPDIR to another disk.") from None
