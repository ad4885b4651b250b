"""Nested records, and the typed wrappers in which document databases export plain values."""

from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

MAX_PATH_DEPTH = 6  # The number of keys in a dotted path.
MAX_KEY_LENGTH = 200  # A longer key is not followed, because every path under it would copy it.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ENVELOPES = ("fields", "Item", "_source")  # Firestore, DynamoDB and Elasticsearch put a record in these.


def format_unix_time(seconds: float = 0, milliseconds: float = 0) -> str:
    """Return a Unix time in ISO 8601. Raises OverflowError outside the years 1 to 9999."""
    return (_EPOCH + timedelta(seconds=seconds, milliseconds=milliseconds)).isoformat()


def _unwrap_date(value: Any) -> Any:
    if isinstance(value, str) and not value.lstrip("-").replace(".", "", 1).isdecimal():
        return value
    return format_unix_time(milliseconds=float(value["$numberLong"] if isinstance(value, dict) else value))


def _unwrap_binary(value: Any) -> str:
    data = b64decode(value["base64"])
    return str(UUID(bytes=data)) if int(value["subType"], 16) in (3, 4) else data.hex()


# By the only key of a wrapper object.
_UNWRAPPERS: dict[str, Callable[[Any], Any]] = {
    # MongoDB Extended JSON
    **dict.fromkeys(("$oid", "$uuid", "$numberLong", "$numberInt", "$numberDouble", "$numberDecimal"), str),
    "$date": _unwrap_date,
    "$binary": _unwrap_binary,
    "$timestamp": lambda value: format_unix_time(int(value["t"])),
    # Firestore
    **dict.fromkeys(("stringValue", "integerValue", "doubleValue", "booleanValue", "timestampValue"), str),
    **dict.fromkeys(("referenceValue", "__ref__", "__time__"), str),
    "mapValue": lambda value: dict(value.get("fields", {})),
    "nullValue": lambda _: None,
    # DynamoDB
    **dict.fromkeys(("S", "N", "BOOL"), str),
    "M": dict,
    "NULL": lambda _: None,
}
_SECONDS_KEYS = {"seconds", "_seconds"}
_NANOSECONDS_KEYS = {"nanoseconds", "_nanoseconds", "nanos"}


def unwrap_value(value: dict[str, Any]) -> Any:
    """Return the plain value that `value` wraps, or `value` itself if it is no known wrapper."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        if len(value) == 1 and (key := next(iter(value))) in _UNWRAPPERS:
            if _UNWRAPPERS[key] is str and isinstance(value[key], dict | list | None):
                return value
            return _UNWRAPPERS[key](value[key])
        if value.keys() - _NANOSECONDS_KEYS - {"type"} in ({key} for key in _SECONDS_KEYS):
            seconds = int(value.get("seconds", value.get("_seconds")))  # type: ignore[arg-type]
            return format_unix_time(seconds, sum(int(value.get(key, 0)) for key in _NANOSECONDS_KEYS) / 1e6)
        for marker, key in (("$ref", "$id"), ("__datatype__", "value")):
            if marker in value:
                return unwrap_value(value[key]) if isinstance(value[key], dict) else value[key]
    return value


def flatten_record(record: dict[str, Any], max_depth: int = MAX_PATH_DEPTH) -> dict[str, Any]:
    """Return `record` with wrappers unwrapped, and with each nested value also under its dotted path."""
    flat = dict(record)
    for key, value in record.items():
        if isinstance(value, dict):
            flat[key] = value = unwrap_value(value)
        if isinstance(value, dict) and max_depth > 1 and len(str(key)) <= MAX_KEY_LENGTH:
            for path, nested in flatten_record(value, max_depth - 1).items():
                flat.setdefault(f"{key}.{path}", nested)
                if key in _ENVELOPES:
                    flat.setdefault(path, nested)
    return flat
