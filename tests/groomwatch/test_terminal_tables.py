from groomwatch.terminal_tables import format_table


def test_format_table_with_wide_and_control_characters_aligns_columns():
    rows = [["日本", "1"], ["e\u0301", "100"], ["\x1b", "2"]]
    assert format_table(["Id", "n"], rows, right_aligned=[1]) == [
        "Id      n",
        "────  ───",
        "日本    1",
        "e\u0301     100",
        "\\x1b    2",
    ]


def test_format_table_with_long_cell_keeps_max_column_width():
    assert format_table(["a", "b"], [["x" * 9, "y"]], max_column_width=3, rule=False) == [
        "a    b",
        "xxxxxxxxx  y",
    ]


def test_format_table_with_joined_emoji_counts_two_cells():
    scientist = "\U0001f469\u200d\U0001f52c"
    assert format_table(["abc", "d"], [[scientist, "x"]], rule=False) == ["abc  d", f"{scientist}   x"]
