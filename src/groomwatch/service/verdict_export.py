"""Exports the current verdicts."""

import csv
import io

from chatcore.escaping import escape_for_spreadsheet
from groomwatch.database.repositories import (
    verdicts,
)
from groomwatch.database.store import Connection

_COLUMNS = ("conversation", "verdict", "author", "messages", "note", "reviewer", "time")


def format_verdicts_csv(connection: Connection) -> str:
    """Return the current verdicts, oldest first, in the CSV format that `--verdicts` reads."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for row in reversed(verdicts.list_current_records(connection)):
        cells = (row[column] for column in _COLUMNS)
        writer.writerow(escape_for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in cells)
    return output.getvalue()
