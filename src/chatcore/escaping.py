"""Escaping of user-written text, ids included, for terminals and spreadsheets."""

import re

# Control characters, line separators, and bidirectional overrides and isolates.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_for_terminal(text: str) -> str:
    """Return `text` with control characters replaced by backslash escapes."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_for_spreadsheet(text: str) -> str:
    """Return `text` as a cell that is not parsed as a formula, and is also safe to print on a terminal."""
    text = escape_for_terminal(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
