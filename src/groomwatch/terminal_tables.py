"""Fixed-width tables. Cells can be untrusted text, so they are escaped, and measured as displayed."""

from collections.abc import Collection, Iterable, Sequence

from chatcore.escaping import escape_for_terminal


def format_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    right_aligned: Collection[int] = (),
    max_column_width: int | None = None,
    rule: bool = True,
) -> list[str]:
    """Return the lines of a table.

    Args:
        header: The column titles.
        rows: The cells of each row.
        right_aligned: The indices of the columns to align right.
        max_column_width: A wider cell is shown in full, but does not widen its column.
        rule: Whether a horizontal rule follows the header.
    """
    escaped = [list(map(escape_for_terminal, row)) for row in (header, *rows)]
    lines = pad_cells(escaped, right_aligned=right_aligned, max_column_width=max_column_width)
    if rule:
        lines.insert(1, ["─" * get_display_width(title) for title in lines[0]])
    return ["  ".join(line).rstrip() for line in lines]


def pad_cells(
    rows: Sequence[Sequence[str]], *, right_aligned: Collection[int] = (), max_column_width: int | None = None
) -> list[list[str]]:
    """Pad each cell with spaces to its column's width. The options are those of `format_table`."""
    columns = []
    for column_index, column in enumerate(zip(*rows, strict=True)):
        widths = list(map(get_display_width, column))
        column_width = max(widths) if max_column_width is None else min(max(widths), max_column_width)
        paddings = [" " * (column_width - cell_width) for cell_width in widths]
        pieces = (paddings, column) if column_index in right_aligned else (column, paddings)
        columns.append([first + second for first, second in zip(*pieces, strict=True)])
    return [list(row) for row in zip(*columns, strict=True)]


def get_display_width(text: str) -> int:
    """Return the width in terminal cells: 2 for a wide character or an emoji, 0 for a combining mark."""
    if text.isascii():
        return len(text)
    from wcwidth import width as measure_width  # Imported late: most tables are ASCII.

    return measure_width(text)
