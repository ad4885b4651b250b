"""`data`: check, convert, assemble and split corpora."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chatcore.escaping import escape_for_terminal
from groomwatch.cli import options
from groomwatch.reading import read, resolve_labels

if TYPE_CHECKING:
    from chatcore.corpus.corpus import Corpus, Labels
    from chatcore.readers.messages import ReadResult
    from chatcore.readers.options import SplitName

files = click.argument("files", nargs=-1, required=True, type=options.INPUT_PATH)


@click.group("data")
def command() -> None:
    """Check, convert, assemble and split corpora."""


@command.command()
@files
@options.authors
@options.verdicts
@options.minors
@options.columns
@options.encoding
@options.part
@click.option(
    "--statistics", is_flag=True, help="Also print the papers' corpus statistics, beside the published ones."
)
def check(
    files: tuple[Path, ...],
    authors: Path | None,
    verdicts: Path | None,
    minors: Path | None,
    statistics: bool,
    **read_options: Any,
) -> None:
    """Show what is read from FILES, and what is skipped and why."""
    from chatcore.readers.directory_discovery import read_path
    from chatcore.readers.loaded_corpus import ReadCorpus
    from chatcore.readers.merging import merge_results
    from chatcore.readers.options import ReadOptions

    results = [read_path(file, ReadOptions(**read_options)) for file in files]
    merged = merge_results(results, "All files")
    corpus = read(ReadCorpus.from_result(merged), minors=minors)
    labels = resolve_labels(corpus, authors, verdicts=verdicts) if authors or verdicts else corpus.labels
    lines = [line for result in results for line in _describe_read_result(result)] if len(results) > 1 else []
    lines += [
        *_describe_read_result(merged),
        *_describe_ages(corpus),
        f"  languages      {_describe_languages(corpus)}",
    ]
    lines.append(f"  labels         {_describe_labels(corpus, labels)}")
    click.echo("\n".join(map(escape_for_terminal, lines)))
    if statistics:
        _print_statistics(corpus, labels, [result.name for result in results])


def _print_statistics(corpus: Corpus, labels: Labels | None, filenames: list[str]) -> None:
    from chatcore.evaluation.corpus_statistics import build_author_statistics, build_segment_statistics
    from groomwatch.reporting.published import build_statistics_table
    from groomwatch.reporting.text import render_terminal_table

    if corpus.origin == "panc" and labels is not None:
        # --part does not apply to a single file, so the file's name determines the split.
        parts: dict[str, SplitName] = {"train": "train", "test": "test"}
        part = parts.get(Path(filenames[0]).stem.rpartition("-")[2]) if len(filenames) == 1 else None
        table = build_segment_statistics(corpus, labels, part)
    else:
        table = build_author_statistics(corpus, labels)
    click.echo(f"\n{render_terminal_table(build_statistics_table(table))}".encode())
    if corpus.origin == "pan12-test":
        options.print_status("The published statistics are of PAN12's training set; pass --part train.")


def _describe_read_result(result: ReadResult) -> Iterator[str]:
    from chatcore.readers.messages import format_file_names, format_skipped_counts

    corpus = result.corpus
    yield f"{result.name}: {result.format}"
    if result.columns:
        yield "  columns        " + ", ".join(f"{field}={name}" for field, name in result.columns.items())
    yield f"  conversations  {len(corpus.conversations):,}"
    yield f"  authors        {len(corpus.authors):,}"
    yield f"  messages       {len(corpus):,} ({len(corpus) - corpus.is_nonempty.sum():,} empty)"
    if result.is_time_ordered:
        yield "  order          by time"
    yield from (
        f"  skipped        {reason}" for reason in format_skipped_counts(result.skipped) or ["nothing"]
    )
    if result.skipped_files:
        yield f"  files left out {format_file_names(result.skipped_files)}"


def _describe_ages(corpus: Corpus) -> Iterator[str]:
    if corpus.is_minor:
        user_ids = corpus.is_minor.keys() & {*corpus.authors, *(corpus.recipient or ())}
        minor_count = sum(corpus.is_minor[user_id] for user_id in user_ids)
        yield f"  ages           known minors: {minor_count:,}, known adults: {len(user_ids) - minor_count:,}"


def _describe_languages(corpus: Corpus) -> str:
    from chatcore.text.languages import estimate_language_fractions, format_language_note

    fractions = estimate_language_fractions(corpus)
    if not fractions:
        return "too little text to tell"
    note = format_language_note(fractions)
    return f"{note} The default encoder and the word lists know only English." if note else "English"


def _describe_labels(corpus: Corpus, labels: Labels | None) -> str:
    if labels is None:
        return "none"
    positive, negative = (
        labels.mark_positive_conversations(corpus).sum(),
        labels.mark_negative_conversations(corpus).sum(),
    )
    if labels.cleared is not None:
        unreviewed = len(corpus.conversations) - positive - negative
        return f"confirmed: {positive:,}, cleared: {negative:,}, unreviewed: {unreviewed:,}"
    lines = "" if labels.lines is None else f", target lines: {len(labels.lines):,}"
    return f"target authors: {len(labels.authors):,}, their conversations: {positive:,}{lines}"


@command.command()
@files
@click.option("-o", "--output", required=True, type=options.OUTPUT_PATH, help="The JSONL file to write.")
@options.authors
@options.minors
@options.columns
@options.encoding
@options.part
@options.force
def convert(
    files: tuple[Path, ...],
    output: Path,
    authors: Path | None,
    minors: Path | None,
    force: bool,
    **read_options: Any,
) -> None:
    """Write FILES as one native JSONL file, with their labels."""
    from chatcore.corpus.writers import write_jsonl
    from chatcore.storage.outputs import write_file_atomically

    with write_file_atomically(output, force) as temporary_path:
        corpus = read(files, minors=minors, **read_options)
        write_jsonl(temporary_path, corpus, resolve_labels(corpus, authors) if authors else corpus.labels)
    options.print_status(escape_for_terminal(f"Wrote {len(corpus):,} messages to {output}"))


@command.command()
@click.option(
    "--pan12", required=True, type=options.INPUT_PATH, help="PAN12's zip, or its unpacked directory."
)
@click.option(
    "--chatcoder", required=True, type=options.INPUT_PATH, help="AllChatLogs.xml, or its container."
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=options.OUTPUT_PATH,
    help="The directory for train.jsonl and test.jsonl.",
)
@options.force
def panc(pan12: Path, chatcoder: Path, output: Path, force: bool) -> None:
    """Assemble PANC, and print its counts beside the published ones."""
    from chatcore.corpus.writers import write_jsonl
    from chatcore.readers.panc_assembly import PUBLISHED_COUNTS, assemble_panc, count_segments
    from chatcore.storage.outputs import write_directory_atomically

    rows = [f"{'':24}{'here':>8}{'published':>11}"]
    with write_directory_atomically(output, "train.jsonl", force) as directory:
        for part, corpus, labels in assemble_panc(pan12, chatcoder):
            write_jsonl(directory / f"{part}.jsonl", corpus, labels)
            for name, actual in count_segments(corpus, labels)._asdict().items():
                published = getattr(PUBLISHED_COUNTS[part], name)
                published_text = f"{published:,}" if published else "-"
                rows.append(f"{part:6}{name.replace('_', ' '):18}{actual:8,}{published_text:>11}")
    click.echo("\n".join(rows))
    options.print_status("PANC's negatives come from both PAN12 sets, so it overlaps PAN12's test set.")


@command.command()
@click.argument("corpus_path", metavar="CORPUS", type=options.INPUT_PATH)
@options.authors
@click.option(
    "--nodes", required=True, type=click.IntRange(min=1), help="How many node directories to write."
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=options.OUTPUT_PATH,
    help="The directory for node-000, node-001, ...",
)
@click.option(
    "--public-share", type=options.RATE, help="Declare this fraction public, and put it in DIR/public."
)
@options.seed
@options.columns
@options.encoding
@options.force
def shard(
    corpus_path: Path,
    authors: Path | None,
    nodes: int,
    public_share: float | None,
    output: Path,
    seed: int,
    force: bool,
    **read_options: Any,
) -> None:
    """Partition CORPUS into node directories, each with chats.jsonl and authors.txt.

    The conversations that a user opens stay on one node, chosen by a hash of --seed and their id.
    """
    from chatcore.corpus.shards import CONVERSATIONS_FILE, iter_shards, write_shard
    from chatcore.storage.outputs import write_directory_atomically

    with write_directory_atomically(output, f"node-000/{CONVERSATIONS_FILE}", force) as directory:
        corpus = read(corpus_path, part="train", **read_options)
        labels = resolve_labels(corpus, authors)
        rows = []
        for name, shard_corpus in iter_shards(corpus, labels, nodes, public_share, seed):
            write_shard(directory / name, shard_corpus, labels)
            positive = labels.isolate_conversations().mark_positive_conversations(shard_corpus).sum()
            conversation_count = len(shard_corpus.conversations)
            rows.append(f"{name:10}conversations: {conversation_count:,} ({positive:,} positive)")
    click.echo("\n".join(rows))
