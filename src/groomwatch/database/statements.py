"""Statement helpers that the repositories share."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from operator import itemgetter
from typing import Any

from sqlalchemy import JSON, Connection, Table, bindparam
from sqlalchemy.dialects import postgresql, sqlite

MAX_PARAMETERS = 10_000  # In one statement. SQLite's limit is 32,766.
_MIN_BULK_ROW_COUNT = 100  # For fewer rows, compiling a statement costs more than binding them.


def upsert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert `rows`, updating those whose primary key exists."""
    if not rows:
        return
    insert: Any = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    changes = {name: insert.excluded[name] for name in rows[0] if name not in table.primary_key.columns}
    if changes:
        statement = insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
    else:
        statement = insert.on_conflict_do_nothing()
    _execute_many(connection, statement, rows)


def insert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        _execute_many(connection, table.insert(), rows)


def update_rows(connection: Connection, key_column: Any, rows: Sequence[Mapping[str, Any]]) -> None:
    """Apply each of `rows` to the row whose `key_column` equals its "target_key" entry."""
    if rows:
        statement = key_column.table.update().where(key_column == bindparam("target_key"))
        _execute_many(connection, statement, rows)


def _execute_many(connection: Connection, statement: Any, rows: Sequence[Mapping[str, Any]]) -> None:
    """Run `statement` for each of `rows`, which hold built-in types under the same keys.

    SQLAlchemy's conversion of parameters costs as much as SQLite's work. Where it converts nothing, large
    batches go straight to the driver.
    """
    if (
        len(rows) < _MIN_BULK_ROW_COUNT
        or connection.dialect.name != "sqlite"
        or any(column.default or isinstance(column.type, JSON) for column in statement.table.c)
    ):
        connection.execute(statement, rows)
    else:
        compiled = statement.compile(connection, column_keys=list(rows[0]))
        connection.exec_driver_sql(compiled.string, list(map(itemgetter(*compiled.positiontup), rows)))


def select_in(connection: Connection, query: Any, column: Any, values: Iterable[Any]) -> list[Any]:
    """Return the rows of `query` whose `column` is in `values`, which may exceed MAX_PARAMETERS."""
    batches = batched(values, MAX_PARAMETERS, strict=False)
    return [row for batch in batches for row in connection.execute(query.where(column.in_(batch))).all()]


def select_scalars_in(connection: Connection, query: Any, column: Any, values: Iterable[Any]) -> list[Any]:
    """Return the values of a single-column `select_in`."""
    return [value for (value,) in select_in(connection, query, column, values)]


def execute_in(connection: Connection, statement: Any, column: Any, values: Iterable[Any]) -> int:
    """Run an UPDATE or DELETE on the rows whose `column` is in `values`, and return the row count."""
    batches = batched(values, MAX_PARAMETERS, strict=False)
    return sum(connection.execute(statement.where(column.in_(batch))).rowcount for batch in batches)


def delete_in(connection: Connection, column: Any, values: Iterable[Any]) -> None:
    execute_in(connection, column.table.delete(), column, values)
