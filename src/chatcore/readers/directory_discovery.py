"""Find the corpus and its labels in a directory or a zip."""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.errors import InputError
from chatcore.readers.data_frames import PARQUET_MAGIC
from chatcore.readers.exports.whatsapp import is_whatsapp_export
from chatcore.readers.formats import find_metadata, read_source
from chatcore.readers.label_files import load_corpus_authors, load_corpus_lines
from chatcore.readers.merging import merge_results
from chatcore.readers.messages import NoMessagesError, ReadResult
from chatcore.readers.options import ReadOptions, SplitName
from chatcore.readers.research import is_research_corpus
from chatcore.readers.sources import Source, list_sources
from chatcore.readers.tabular.delimited import read_header

ALL_TEXTS_EMPTY_MESSAGE = (
    "the text of every message is empty; if another column holds it, pass --column text=NAME"
)
# The names of Spark, Hive, Athena and BigQuery part files, which have no suffix or a numbered one.
_PART_NAME = re.compile(r"[^_.][^.]*(?:\.c?\d+)?")
_LOG_SUFFIX = r"\.(xml|jsonl?|ndjson|[ct]sv|parquet|pq|xlsx)"
_PAN12_PREFIX = "pan12-sexual-predator-identification-"
_SPLIT_PATTERNS = {
    "train": rf"{_PAN12_PREFIX}training-corpus.*\.xml|datapack-.*-train\.json|train{_LOG_SUFFIX}",
    "test": rf"{_PAN12_PREFIX}test-corpus.*\.xml|datapack-.*-test\.json|test{_LOG_SUFFIX}",
}
_AUTHOR_FILE_PATTERNS = {
    "pan12-train": rf"{_PAN12_PREFIX}training-corpus-predators.*\.txt",
    "pan12-test": rf"{_PAN12_PREFIX}groundtruth-problem1\.txt",
}


def read_path(path: Path, options: ReadOptions) -> ReadResult:
    """Read a file, directory or zip. If it has a train and a test split, `options.part` selects one."""
    result = _read_sources(path, list_sources(path), options)
    if len(result.corpus) and not any(result.corpus.text) and not is_research_corpus(result):
        raise InputError(f"{result.name}: {ALL_TEXTS_EMPTY_MESSAGE}.")
    return result


def _read_sources(path: Path, files: Sequence[Source], options: ReadOptions) -> ReadResult:
    sources = [replace(file, encoding=options.encoding or "utf-8") for file in files]
    if len(sources) == 1:
        return read_source(sources[0], options)
    metadata = find_metadata(sources)
    logs = [source for source in sources if source.name not in metadata and _is_chat_log(source, options)]
    if selected := _select_corpus_file(logs, options.part):
        result = read_source(selected, options)
        if result.corpus.origin in _AUTHOR_FILE_PATTERNS and result.format == "PAN12 XML":
            result.labels = partial(_read_pan12_labels, files, result.corpus)
        skipped_logs = [log for log in logs if log.filename != selected.filename]
        if options.expects_other_part:
            other_pattern = _SPLIT_PATTERNS["test" if options.part == "train" else "train"]
            skipped_logs = [log for log in skipped_logs if not re.fullmatch(other_pattern, log.filename)]
        result.skipped_files = [_get_relative_name(path, log) for log in skipped_logs]
        result.skipped += Counter({"other chat log in its folder or zip": len(result.skipped_files)})
        return result
    results = []
    for source in logs:
        with suppress(NoMessagesError):
            results.append(read_source(source, options))
    if not results:
        raise InputError(f"{path} holds no chat log.")
    result, read_names = merge_results(results, str(path)), {file_result.name for file_result in results}
    result.skipped_files = [
        _get_relative_name(path, source) for source in sources if source.name not in read_names
    ]
    result.skipped += Counter({"file that is not a chat log": len(result.skipped_files)})
    return result


def _select_corpus_file(logs: Sequence[Source], part: SplitName) -> Source | None:
    """Return the single file to read: the `part` split if both exist, a research corpus, or None."""
    if all(any(re.fullmatch(pattern, log.filename) for log in logs) for pattern in _SPLIT_PATTERNS.values()):
        return _find_unique_file(logs, _SPLIT_PATTERNS[part])
    return _find_unique_file(logs, rf"allchatlogs\.xml|{_PAN12_PREFIX}(training|test)-corpus.*\.xml")


def _get_relative_name(path: Path, source: Source) -> str:
    return source.name.removeprefix(f"{path}/")


def _is_chat_log(source: Source, options: ReadOptions) -> bool:
    if source.filename.endswith(".txt"):
        return is_whatsapp_export(source)
    if _PART_NAME.fullmatch(source.filename):
        return _is_table(source, options)
    return bool(re.search(_LOG_SUFFIX + "$", source.filename))


def _is_table(source: Source, options: ReadOptions) -> bool:
    if source.read_raw_head().removeprefix(BOM_UTF8).lstrip().startswith((PARQUET_MAGIC, b"{", b"[{")):
        return True
    try:
        read_header(source, replace(options, partition=source.partition).matcher)
    except InputError:
        return False
    return True


def _find_unique_file(sources: Sequence[Source], pattern: str) -> Source | None:
    matches = [source for source in sources if re.fullmatch(pattern, source.filename)]
    # An extracted PAN12 directory often still contains the zips.
    are_pan12_copies = len({source.filename for source in matches}) == 1 and matches[0].filename.startswith(
        _PAN12_PREFIX
    )
    if len(matches) > 1 and not are_pan12_copies:
        raise InputError(f"{matches[0].name} and {matches[1].name} both match; pass the path of one of them.")
    return matches[0] if matches else None


def _read_pan12_labels(sources: Sequence[Source], corpus: Corpus) -> Labels | None:
    authors = _find_unique_file(sources, _AUTHOR_FILE_PATTERNS[corpus.origin])
    lines = (
        _find_unique_file(sources, rf"{_PAN12_PREFIX}groundtruth-problem2\.txt")
        if corpus.origin == "pan12-test"
        else None
    )
    if authors is None:
        return None
    return Labels(load_corpus_authors(authors, corpus), load_corpus_lines(lines, corpus) if lines else None)
