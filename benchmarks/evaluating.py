"""Time `evaluate` on ten runs of 500,000 windows, with intervals. The target is ten seconds."""

import tempfile
from itertools import compress
from pathlib import Path

import numpy as np
from detection import read_split
from timing import run_cli

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.writers import write_jsonl
from chatcore.evaluation.run_files import write_authors, write_lines, write_run
from chatcore.evaluation.runs import RunData, RunInfo
from chatcore.readers import read_corpus

RUN_COUNT, WINDOW_COUNT, TARGET_SECONDS = 10, 500_000, 10


def build_large_corpus():
    """Return both splits of persuasion, cut after the conversation that reaches 500,000 windows."""
    halves = [read_split("persuasion", part) for part in ("train", "test")]
    corpus = Corpus.from_columns(
        [half.conversations[c] for half, _ in halves for c in half.conversation],
        [half.authors[a] for half, _ in halves for a in half.author],
        [text for half, _ in halves for text in half.text],
    )
    corpus = corpus.select(corpus.nonempty_messages.offsets[:-1] < WINDOW_COUNT)
    targets = (halves[0][1].authors | halves[1][1].authors) & set(corpus.authors)
    return corpus, Labels(targets)


def generate_run(corpus, labels, seed):
    """Return the labels plus noise, for all three tasks. No window is skipped, so every sweep is computed."""
    rng, nonempty = np.random.default_rng(seed), corpus.nonempty_messages
    windows = (
        0.6 * rng.random(len(nonempty))
        + 0.3 * labels.mark_positive_conversations(corpus)[nonempty.conversation]
    )
    scores = rng.normal(3.5 * labels.mark_target_authors(corpus))
    return RunData(
        "noisy",
        RunInfo(corpus=corpus.fingerprint),
        authors=frozenset(compress(corpus.authors, scores > 3)),
        lines=corpus.keys((scores > 3)[corpus.author]),
        windows=dict(zip(corpus.conversations, np.split(windows, nonempty.offsets[1:-1]), strict=True)),
        author_scores=dict(zip(corpus.authors, scores.tolist(), strict=True)),
    )


def main(work_directory):
    corpus, labels = build_large_corpus()
    write_jsonl(work_directory / "corpus.jsonl", corpus)
    corpus = read_corpus(work_directory / "corpus.jsonl")  # Unlike the XML reader, this removes quotes.
    write_authors(work_directory / "authors.txt", labels.authors)
    write_lines(
        work_directory / "lines.txt",
        corpus.keys(labels.mark_target_authors(corpus)[corpus.author] & (corpus.line > 8)),
    )
    runs = [work_directory / f"run{seed}" for seed in range(RUN_COUNT)]
    for seed, run_directory in enumerate(runs):
        run_directory.mkdir()
        write_run(run_directory, generate_run(corpus, labels, seed))
    files = [f"--{name}={work_directory / name}.txt" for name in ("authors", "lines")]
    for format in ("table", "html"):
        seconds, _ = run_cli(
            "evaluate", *runs, "--corpus", work_directory / "corpus.jsonl", *files, "--format", format
        )
        status = "met" if seconds < TARGET_SECONDS else "MISSED"
        print(
            f"evaluate --format {format}, {RUN_COUNT} runs of {len(corpus.nonempty_messages):,} windows, "
            f"with intervals: {seconds:.3g} s (target {TARGET_SECONDS} s, {status})."
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_directory:
        main(Path(work_directory))
