import pytest

from chatcore.escaping import escape_for_spreadsheet, escape_for_terminal


def test_escape_for_terminal_escapes_control_characters():
    assert escape_for_terminal("é\x1b[2J\u202e\n") == "é\\x1b[2J\\u202e\\n"


@pytest.mark.parametrize(("cell", "expected"), [("=1+1", "'=1+1"), (" @x", "' @x"), ("a-b", "a-b")])
def test_escape_for_spreadsheet_quotes_only_formulas(cell, expected):
    assert escape_for_spreadsheet(cell) == expected
