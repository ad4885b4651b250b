"""Assemble PANC (Vogt, Leser and Akbik 2021) from PAN12 and ChatCoder2."""

import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.warning_units import MAX_SEGMENT_MESSAGES, MIN_UNIT_MESSAGES, find_warning_units
from chatcore.errors import InputError
from chatcore.readers import log_skipped, read_files
from chatcore.readers.directory_discovery import read_path
from chatcore.readers.merging import merge_results
from chatcore.readers.messages import ReadResult
from chatcore.readers.options import ReadOptions, SplitName

SPLIT_SEED = 10
TRAIN_FRACTION = 0.6


class PancCounts(NamedTuple):
    positive_chats: int | None
    positive_segments: int
    negative_segments: int


PUBLISHED_COUNTS = {"train": PancCounts(298, 1_753, 17_598), "test": PancCounts(None, 1_426, 11_733)}


def assemble_panc(pan12: Path, chatcoder: Path) -> Iterator[tuple[SplitName, Corpus, Labels]]:
    """Yield PANC's train and test splits.

    Positive conversations are kept complete, because the evaluator excludes segments by their length.
    """
    positives = read_files([chatcoder])
    if positives.format != "ChatCoder2 XML" or (labels := positives.labels()) is None:
        raise InputError(f"{chatcoder} is not ChatCoder2; name its AllChatLogs.xml.")
    negatives = merge_results([_read_negatives(pan12, "train"), _read_negatives(pan12, "test")], str(pan12))

    rng, train_ids = random.Random(SPLIT_SEED), set()
    for names in (
        [*positives.corpus.conversations, *positives.excluded_positives],
        negatives.corpus.conversations,
    ):
        shuffled = sorted(names)
        rng.shuffle(shuffled)
        train_ids.update(shuffled[: int(TRAIN_FRACTION * len(shuffled))])

    combined = replace(
        merge_results([positives, negatives], f"{chatcoder} and {pan12}").corpus, origin="panc"
    )
    is_train = np.array([name in train_ids for name in combined.conversations])
    yield "train", combined.select(is_train), labels
    yield "test", combined.select(~is_train), labels


def _read_negatives(pan12: Path, part: SplitName) -> ReadResult:
    """Read the conversations that have no predator, two authors, and a valid segment length."""
    result = read_path(pan12, ReadOptions(part=part, expects_other_part=True))
    log_skipped(result)
    corpus = result.corpus
    if corpus.origin != f"pan12-{part}" or (labels := result.labels()) is None:
        raise InputError(
            f"{pan12} lacks PAN12's {part} corpus or its predators; pass the complete zip or directory."
        )
    message_counts = np.diff(corpus.nonempty_messages.offsets)
    pairs = np.unique(corpus.conversation * len(corpus.authors) + corpus.author)
    has_two_authors = np.bincount(pairs // len(corpus.authors)) == 2
    mask = (
        has_two_authors
        & (message_counts >= MIN_UNIT_MESSAGES)
        & (message_counts <= MAX_SEGMENT_MESSAGES)
        & ~labels.mark_positive_conversations(corpus)
    )
    if not mask.any():
        raise InputError(f"{result.name} has no conversation that PANC would take as a negative.")
    return ReadResult(result.name, result.format, corpus.select(mask), has_line_numbers=True)


def count_segments(corpus: Corpus, labels: Labels) -> PancCounts:
    """Count the positive conversations, and the segments whose length qualifies them for scoring."""
    nonempty_messages, positive = corpus.nonempty_messages, labels.mark_positive_conversations(corpus)
    starts, _ = find_warning_units(nonempty_messages)
    is_positive_segment = positive[nonempty_messages.conversation[starts]]
    return PancCounts(int(positive.sum()), int(is_positive_segment.sum()), int((~is_positive_segment).sum()))
