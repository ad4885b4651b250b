"""Find a table's header row, which may have titles above it."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple

from chatcore.readers.columns import ColumnMatcher

MAX_HEADER_LINE = 50


class TableHeader(NamedTuple):
    line: int
    delimiter_index: int  # Which of the line's candidate splits matched.
    names: list[str]
    column_indexes: dict[str, int]  # By field.
    skipped: Counter[str]

    @property
    def columns(self) -> dict[str, str]:
        return {field: self.names[index].strip() for field, index in self.column_indexes.items()}


class HeaderNotFoundError(ValueError):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


def find_header(
    lines: Iterable[list[list[str]]],
    matcher: ColumnMatcher,
    single_conversation_columns: Collection[str] = (),
) -> TableHeader:
    """Return the first line that has the required columns, or raise `HeaderNotFoundError`.

    Args:
        lines: For each line, its cells under each candidate delimiter.
        matcher: Matches column names to fields.
        single_conversation_columns: A table with all of these is one conversation, and needs no conversation
            column.
    """
    title_count, best_score = 0, (0, 0)
    error = HeaderNotFoundError(matcher.no_table_message)
    for line_number, splits in enumerate(islice(lines, MAX_HEADER_LINE), 1):
        for delimiter_index, names in enumerate(splits):
            matches = matcher.match(names)
            is_single_conversation = single_conversation_columns and {
                name.strip().lower() for name in names
            }.issuperset(single_conversation_columns)
            if cause := matcher.describe_missing(
                [*matches, "conversation"] if is_single_conversation else matches
            ):
                # If no name matches, the first line with several cells is the most likely header.
                if (score := (len(matches), int(len(names) > 2))) > best_score:
                    best_score, error = score, HeaderNotFoundError(cause, line_number)
            elif cause := matcher.describe_duplicate(matches):
                raise HeaderNotFoundError(cause, line_number)
            else:
                column_indexes = {
                    field: names.index(spellings[0])
                    for field, spellings in matches.items()
                    if len(spellings) == 1
                }
                return TableHeader(
                    line_number,
                    delimiter_index,
                    names,
                    column_indexes,
                    +Counter({"line above the header": title_count}),
                )
        title_count += all("".join(names).strip() for names in splits)
    raise error
