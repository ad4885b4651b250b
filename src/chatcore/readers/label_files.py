"""PAN12's label files: one author id per line, or one conversation id and line number per line."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from chatcore.corpus.corpus import Corpus, LineKey, clean_text
from chatcore.errors import InputError
from chatcore.readers.sources import Source

_LINE_KEY = re.compile(r"(.*[^ ,;]) ?[ ,;] ?(-?[0-9]{1,18})")


def read_authors(path: Path) -> frozenset[str]:
    """Return the ids in a file with one author id per line."""
    return frozenset(parse_author_file(Source.from_path(path)))


def read_lines(path: Path) -> frozenset[LineKey]:
    """Return the keys in a file with one conversation id and line number per line."""
    return frozenset(_parse_line_file(Source.from_path(path)))


def load_corpus_authors(
    authors: Source | str | PathLike[str] | Iterable[str | int], corpus: Corpus, option: str = "--authors"
) -> frozenset[str]:
    """Return the ids in `authors`, a file or an iterable. All must be in `corpus`."""
    if isinstance(authors, Source | str | PathLike):
        source = authors if isinstance(authors, Source) else Source.from_path(Path(authors))
        location, entries = f"{source.name}, line", parse_author_file(source)
    else:
        location, entries = (
            f"{option}, item",
            {clean_text(str(entry)): number for number, entry in enumerate(authors, 1)},
        )
    _reject_unknown_entries(location, "author", entries, entries.keys() - corpus.authors)
    return frozenset(entries)


def load_corpus_lines(
    lines: Source | str | PathLike[str] | Iterable[LineKey], corpus: Corpus
) -> frozenset[LineKey]:
    """Return the keys in `lines`, a file or an iterable. All must be in `corpus`."""
    if isinstance(lines, Source | str | PathLike):
        source = lines if isinstance(lines, Source) else Source.from_path(Path(lines))
        location, entries = f"{source.name}, line", _parse_line_file(source)
    else:
        try:
            keys = [(clean_text(str(conversation)), int(line)) for conversation, line in lines]
        except TypeError, ValueError:
            raise InputError("Give the lines as (conversation, line number) pairs, or as a file.") from None
        location, entries = "--lines, item", {key: number for number, key in enumerate(keys, 1)}
    conversations = {conversation for conversation, _ in entries}
    message_mask = np.array([conversation in conversations for conversation in corpus.conversations])[
        corpus.conversation
    ]
    _reject_unknown_entries(location, "line", entries, entries.keys() - corpus.keys(message_mask))
    return frozenset(entries)


def _reject_unknown_entries(
    location: str, kind: str, entry_numbers: Mapping[Any, int], unknown_entries: set[Any]
) -> None:
    """Raise InputError for unknown entries. None is quoted, as the file may be a chat log by mistake."""
    if unknown_entries:
        raise InputError(
            f"{location} {min(map(entry_numbers.__getitem__, unknown_entries))}: "
            f"this {kind} is not in the corpus "
            f"({len(unknown_entries):,} of the {len(entry_numbers):,} listed are not)."
        )


def parse_author_file(source: Source) -> dict[str, int]:
    """Map each author id to a line number at which it occurs."""
    reject_pan12_diff(source)
    return {author: number for number, line in source.iter_lines() if (author := clean_text(line))}


def _parse_line_file(source: Source) -> dict[LineKey, int]:
    """Map each line key to a line number at which it occurs."""
    reject_pan12_diff(source)
    keys = {}
    for number, line in source.iter_lines():
        conversation, tab, rest = line.strip().partition("\t")
        if tab and re.fullmatch(r"\s*-?[0-9]{1,18}", rest):
            keys[clean_text(conversation), int(rest)] = number
        elif match := _LINE_KEY.fullmatch(clean_text(line)):
            keys[match[1], int(match[2])] = number
        elif line.strip():
            raise source.build_error("expected a conversation id, a tab and a line number", number)
    return keys


def reject_pan12_diff(source: Source) -> None:
    """Raise InputError if `source` is PAN12's diff.txt, which resembles a label file."""
    if source.filename == "diff.txt" or source.filename.endswith("-diff.txt"):
        raise source.build_error(
            "PAN12's diff.txt lists the lines whose text was edited, and holds no labels; "
            "those are in groundtruth-problem1.txt and groundtruth-problem2.txt"
        )
