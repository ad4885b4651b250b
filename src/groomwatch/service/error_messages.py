"""Adapts the readers' error messages, which advise command-line options, to HTTP clients."""

import re

_OPTION_CLAUSE = re.compile(r"; [^;]*(?<!\S)--(?:column|encoding)\b[^;]*?(?=\.?$|;)")
_ENCODING_CLAUSE = re.compile(r"; [^;]*(?<!\S)--encoding\b[^;]*?(?=\.?$|;)")
_COLUMN_OPTION = re.compile(r"(?<!\S)--column\b")


def remove_option_advice(message: str) -> str:
    """Return `message` without the clauses that advise `--column` or `--encoding`."""
    return _OPTION_CLAUSE.sub("", message)


def rewrite_import_advice(message: str) -> str:
    """Return `message` with the advice that applies to an import: its `Columns` and `Encoding` headers."""
    message = _ENCODING_CLAUSE.sub("; save the file as UTF-8, or choose its encoding", message)
    return _COLUMN_OPTION.sub("the Columns entry", message).replace("--encoding", "Encoding")
