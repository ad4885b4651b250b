"""Reads an uploaded file, and describes how it would be imported."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from chatcore.errors import InputError
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.directory_discovery import read_path
from chatcore.readers.messages import ReadResult
from chatcore.readers.options import ReadOptions
from groomwatch.service.error_messages import rewrite_import_advice

SAMPLE_MESSAGE_COUNT = 5
MAX_HEADER_COUNT, MAX_CELL_CHARACTERS = 500, 200
_MIN_TABLE_WIDTH = 3  # A conversation or recipient, an author, and a text.


@dataclass(frozen=True)
class SampleMessage:
    conversation: str
    author: str
    time: str
    text: str


@dataclass(frozen=True)
class ImportPreview:
    headers: list[str]  # Empty if the file is not a table.
    columns: dict[str, str]  # The header that is used for each field.
    error: str | None = None  # Why the file cannot be imported with these options.
    format: str | None = None
    conversations: int = 0
    messages: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    sample: list[SampleMessage] = field(default_factory=list)


def read_upload(path: Path, columns: Sequence[str], encoding: str | None) -> ReadResult:
    """Read the file without logging, since its name may hold a person's name."""
    try:
        return read_path(path, ReadOptions(columns, encoding=encoding))
    except InputError as error:
        raise InputError(_format_error(error, path)) from None


def preview_upload(path: Path, columns: Sequence[str], encoding: str | None) -> ImportPreview:
    """Read the file as an import would. If that fails, still report the headers that were found."""
    matchers: list[_RecordingMatcher] = []

    class RecordingOptions(ReadOptions):  # The readers copy the options for each file of a zip.
        @cached_property
        def matcher(self) -> ColumnMatcher:
            matchers.append(_RecordingMatcher(self.columns, self.partition))
            return matchers[-1]

    def get_header_row() -> _HeaderRow:
        return max(
            (matcher.header_row for matcher in matchers), key=_HeaderRow.get_rank, default=_HeaderRow()
        )

    try:
        result = read_path(path, RecordingOptions(columns, encoding=encoding))
    except InputError as error:
        row = get_header_row()
        return ImportPreview(row.names, row.columns, error=_format_error(error, path))
    corpus = result.corpus
    sample = [
        SampleMessage(
            corpus.conversations[corpus.conversation[index]],
            corpus.authors[corpus.author[index]],
            corpus.time[index] if corpus.time else "",
            text[:MAX_CELL_CHARACTERS],
        )
        for index, text in enumerate(corpus.text[:SAMPLE_MESSAGE_COUNT])
    ]
    return ImportPreview(
        headers=get_header_row().names if result.columns else [],
        columns=dict(result.columns),
        format=result.format,
        conversations=len(corpus.conversations),
        messages=len(corpus),
        skipped=dict(result.skipped),
        sample=sample,
    )


def _format_error(error: InputError, path: Path) -> str:
    return rewrite_import_advice(str(error).replace(f"{path.parent}{os.sep}", ""))


@dataclass(frozen=True)
class _HeaderRow:
    names: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)

    def get_rank(self) -> tuple[int, int]:
        """Rank by matched fields, then by width. One match is ignored, since a cell of data can be "user"."""
        return max(len(self.columns), 1), min(len(self.names), _MIN_TABLE_WIDTH)


class _RecordingMatcher(ColumnMatcher):
    """Keeps the likeliest header row among those that a reader tries, whatever the file's format."""

    header_row = _HeaderRow()

    def match(self, names: Iterable[str]) -> dict[str, list[str]]:
        matches = super().match(all_names := list(names))
        distinct_names = dict.fromkeys(name.strip() for name in all_names[:MAX_HEADER_COUNT])
        row = _HeaderRow(
            [name for name in distinct_names if 0 < len(name) <= MAX_CELL_CHARACTERS],
            {field: spellings[0].strip() for field, spellings in matches.items()},
        )
        if len(row.names) > 1:
            self.header_row = max(self.header_row, row, key=_HeaderRow.get_rank)
        return matches
