"""Read conversations and labels from files or memory. Heavy imports are deferred until the first read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chatcore.errors import InputError

if TYPE_CHECKING:
    from chatcore.corpus.corpus import Corpus, Labels
    from chatcore.readers.ages import MinorsSource
    from chatcore.readers.auxiliary_tables import RecordSource
    from chatcore.readers.loaded_corpus import ReadCorpus
    from chatcore.readers.messages import ReadResult
    from chatcore.readers.options import SplitName

AnyPath = str | PathLike[str]


def read(
    source: Any,
    *,
    columns: Sequence[str] | Mapping[str, str] = (),
    part: "SplitName" = "test",
    encoding: str | None = None,
    minors: "MinorsSource | None" = None,
) -> "ReadCorpus":
    """Read messages as a corpus. Its `skipped` counts skipped input, and `labels` has the source's labels.

    Args:
        source: A path to a file, a directory or a zip; a list of paths; a list with one dict per message; a
            pandas, Polars or Arrow table; or a corpus, which is used unchanged.
        columns: Column names that differ from the defaults, as `{"text": "said"}` or `["text=said"]`. An
            empty name disables an optional column.
        part: The split to read, "train" or "test", from a directory or zip that has both.
        encoding: The encoding of text files, such as "cp1252". The default is UTF-8.
        minors: Age records in addition to the table's columns: the ids of minors, a mapping from id to age,
            or a file of either.

    Raises:
        InputError: The source cannot be read. The message gives the location and the cause.
    """
    from chatcore.corpus.corpus import Corpus
    from chatcore.readers.loaded_corpus import ReadCorpus
    from chatcore.readers.messages import ReadResult

    if isinstance(source, ReadCorpus):
        corpus = source
    elif isinstance(source, Corpus):
        corpus = ReadCorpus.from_result(ReadResult("The corpus", "corpus", source))
    else:
        corpus = ReadCorpus.from_result(_read_messages(source, columns=columns, part=part, encoding=encoding))
    return corpus if minors is None else corpus.with_minors(minors)


def _read_messages(source: Any, **options: Any) -> ReadResult:
    from chatcore.readers import log_skipped, read_files
    from chatcore.readers.data_frames import read_frame, to_narwhals_frame
    from chatcore.readers.message_records import read_records
    from chatcore.readers.options import ReadOptions
    from chatcore.readers.quotes import apply_quote_rule
    from chatcore.readers.sources import Source

    matcher = ReadOptions(**options).matcher
    if isinstance(source, str | PathLike):
        return read_files([Path(source)], **options)
    if (frame := to_narwhals_frame(source)) is not None:
        result = read_frame(Source.from_name("The table"), frame, matcher)
    else:
        items = list(source) if isinstance(source, Iterable) and not isinstance(source, Mapping) else []
        if items and all(isinstance(item, str | PathLike) for item in items):
            return read_files(list(map(Path, items)), **options)
        if not items or not all(isinstance(item, Mapping) for item in items):
            raise InputError("Give a path, a list of paths, a list of dicts, or a table of messages.")
        result = read_records(Source.from_name("The list"), list(map(dict, items)), matcher)
    log_skipped(result)
    return apply_quote_rule(result)


def resolve_labels(
    corpus: Corpus,
    authors: AnyPath | Iterable[str | int] | Labels | None = None,
    lines: AnyPath | Iterable[tuple[str, int]] | None = None,
    verdicts: RecordSource | None = None,
    *,
    option: str = "--authors",
) -> Labels:
    """Return the labels that the arguments give or, if there are none, the corpus's own labels.

    Args:
        corpus: The result of `read`.
        authors: The target authors: their ids, or a file with one id per line. Each must write in the corpus.
        lines: The target lines: (conversation, line) pairs, or a file with one pair per line.
        verdicts: Reviewers' verdicts, instead of `authors`: a CSV or JSONL file, or a list of dicts.
        option: The name of the `authors` option in error messages.
    """
    from chatcore.corpus.corpus import Labels
    from chatcore.readers.label_files import load_corpus_authors, load_corpus_lines
    from chatcore.readers.loaded_corpus import ReadCorpus
    from chatcore.readers.verdicts import build_verdict_labels, read_verdicts

    if verdicts is not None and authors is not None:
        raise InputError(f"Give {option} or --verdicts, not both.")
    if verdicts is not None:
        labels = build_verdict_labels(read_verdicts(verdicts), corpus)
    elif isinstance(authors, Labels):
        labels = authors
    elif authors is not None:
        labels = Labels(load_corpus_authors(authors, corpus, option))
    elif isinstance(corpus, ReadCorpus) and corpus.labels is not None:
        labels = corpus.labels
    else:
        name = corpus.name if isinstance(corpus, ReadCorpus) else "The corpus"
        raise InputError(f"{name} carries no labels; name the target authors with {option}.")
    return labels if lines is None else replace(labels, lines=load_corpus_lines(lines, corpus))
