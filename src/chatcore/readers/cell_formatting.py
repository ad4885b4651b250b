"""Convert typed cells from JSON, a data frame or a workbook to the text that a CSV would hold."""

from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from chatcore.readers.messages import InvalidRowError
from chatcore.readers.nested_values import unwrap_value

_MAX_EXACT_FLOAT = 10**15  # A spreadsheet keeps 15 digits, and a float about 16.
_ID_FIELDS = ("conversation", "author", "recipient")
_UUID_BYTES = 16
GROUP_RECIPIENT = "\0group"  # A placeholder for a list of several recipients, which `TableBuilder` resolves.


def format_cells(field: str, values: list[Any]) -> list[Any]:
    """Return `values` as strings. Integer line and segment numbers may stay integers."""
    types = set(map(type, values))
    if types == {str} or (types == {int} and field in ("line", "segment")):
        return values
    if types <= {str, int, bool}:
        return list(map(str, values))
    return [
        value if type(value) is str else _format_cell(field, value, row) for row, value in enumerate(values)
    ]


def _format_cell(field: str, value: Any, row: int) -> str:
    if isinstance(value, dict):
        value = unwrap_value(value)
        if isinstance(value, dict):
            remedy = f"name the key that holds it with a dotted path, as in --column {field}=COLUMN.KEY"
            raise InvalidRowError(row, f"the {field} is a list or an object, not a string; {remedy}")
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        if field != "recipient":
            raise InvalidRowError(row, f"the {field} is a list or an object, not a string")
        if len(value) > 1:
            return GROUP_RECIPIENT
        return _format_cell(field, value[0], row) if len(value) else ""
    # NaN and NaT are unequal to themselves. Comparing pandas' NA gives NA, which has no truth value.
    if value is None or (value == value) is False or type(value).__name__ == "NAType":
        return ""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        is_uuid = field != "text" and len(value) == _UUID_BYTES and not value.isascii()
        return str(UUID(bytes=value)) if is_uuid else value.decode(errors="backslashreplace")
    if isinstance(value, Decimal):
        return str(int(value)) if value.is_finite() and value == int(value) else str(value)
    if isinstance(value, float):
        return _format_float(field, value, row)
    return str(value)


def _format_float(field: str, value: float, row: int) -> str:
    """Format a float. Integer columns become floats in a workbook, and in pandas if they have a null."""
    if value != value or (field == "id" and abs(value) >= _MAX_EXACT_FLOAT):
        return ""
    if field in _ID_FIELDS and abs(value) >= _MAX_EXACT_FLOAT:
        raise InvalidRowError(row, f"the {field} is an id that was rounded as a number; export ids as text")
    return str(int(value)) if value.is_integer() else str(value)
