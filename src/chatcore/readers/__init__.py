"""Read a corpus from files, directories and zips in any supported format."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from chatcore.corpus.corpus import Corpus
from chatcore.escaping import escape_for_terminal
from chatcore.readers.directory_discovery import read_path
from chatcore.readers.merging import merge_results
from chatcore.readers.messages import ReadResult, format_file_names, format_skipped_counts
from chatcore.readers.options import ReadOptions
from chatcore.readers.quotes import apply_quote_rule

log = logging.getLogger(__name__)


def read_files(paths: Sequence[Path], **options: Any) -> ReadResult:
    """Read `paths` as one corpus and log the skipped input. `options` are fields of `ReadOptions`."""
    read_options = ReadOptions(**options)
    results = [read_path(path, read_options) for path in paths]
    for result in results:
        log_skipped(result)
    merged = merge_results(results, ", ".join(result.name for result in results))
    skipped_by_merge = merged.skipped - sum((result.skipped for result in results), Counter[str]())
    log_skipped(replace(merged, skipped=skipped_by_merge, skipped_files=()))
    return apply_quote_rule(merged)


def log_skipped(result: ReadResult) -> None:
    """Log a warning for the rows and files that `result` skipped."""
    if result.skipped:
        log.warning(
            escape_for_terminal(f"{result.name}: skipped {'; '.join(format_skipped_counts(result.skipped))}.")
        )
    if result.skipped_files:
        log.warning(
            escape_for_terminal(
                f"{result.name}: skipped the files {format_file_names(result.skipped_files)}."
            )
        )


def read_corpus(path: Path, **options: Any) -> Corpus:
    """Return the corpus at `path`. `options` are fields of `ReadOptions`."""
    return read_files([path], **options).corpus
