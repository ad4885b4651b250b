"""Peersman et al.'s statistics on their validation splits: Table 1, post-level scores and filter rates."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle

import numpy as np

from chatcore.arrays import Bools
from chatcore.evaluation.corpus_statistics import compute_mean
from chatcore.evaluation.metrics import compute_set_metrics
from chatcore.evaluation.reports import Statistic, StatisticsTable
from chatcore.text.lexicon import Lexicon
from chatcore.text.sparse_sets import SparseSets
from chatcore.text.tokenization import tokenize
from groomwatch.benchmark.data import Fold, LabelledCorpus
from pan12.paper.detector import PaperDetector
from pan12.paper.stages import mark_lexicon_hits

PUBLISHED_SPLIT_COUNT = 2
_POST_THRESHOLD = 0.5

# Each statistic's published values, in split 1 and in split 2.
_SPLIT_STATISTICS = {
    "training conversations": ("86.83%", "86.84%"),
    "training targets": ("113", "110"),
    "training targets, of its authors": ("0.14%", "0.13%"),
    "validation conversations": ("13.17%", "13.16%"),
    "validation targets": ("29", "32"),
    "validation targets, of its authors": ("0.18%", "0.20%"),
}
_POST_STATISTICS = {
    "accuracy": ("64.6%", "76.9%"),
    "precision": ("0.14", "0.23"),
    "recall": ("0.77", "0.67"),
    "F1": ("0.23", "0.34"),
}
_FILTER_STATISTICS = {
    "training targets kept": ("111", "107"),
    "training targets kept, of all": ("98.2%", "97.3%"),
    "other training authors kept": ("39,453", "39,500"),
    "other training authors kept, of all": ("48.4%", "46.7%"),
}


def build_split_table(folds: Sequence[Fold]) -> StatisticsTable:
    """Return the sizes of each fold's training and validation set."""

    def compute_values(fold: Fold) -> Iterator[float | None]:
        total_count = len(fold.train.corpus.conversations) + len(fold.test.corpus.conversations)
        for side in (fold.train, fold.test):
            is_target = side.labels.mark_target_authors(side.corpus)
            yield len(side.corpus.conversations) / total_count
            yield int(is_target.sum())
            yield compute_mean(is_target)

    return StatisticsTable(
        "Validation splits, as in Peersman et al.'s Table 1",
        "No author is on both sides of a split, or in two validation sets. The splits are random, and are "
        "not the paper's own.",
        _build_split_rows(_SPLIT_STATISTICS, map(compute_values, folds)),
    )


def build_post_table(name: str, folds: Sequence[Fold], detectors: Sequence[PaperDetector]) -> StatisticsTable:
    """Return the post classifier's scores on each fold's validation set. `name` is the system's."""
    split_values, totals = [], np.zeros(3)
    for fold, detector in zip(folds, detectors, strict=True):
        posts = fold.test.corpus.nonempty_messages
        flagged = detector.score_authors(posts).line_scores >= _POST_THRESHOLD
        by_target = fold.test.labels.mark_target_authors(posts)[posts.author]
        counts = np.array([np.sum(flagged & by_target), np.sum(flagged & ~by_target), by_target.sum()])
        metrics, totals = compute_set_metrics(*counts), totals + counts
        rates = [
            None if np.isnan(metrics[key]) else float(metrics[key]) for key in ("precision", "recall", "f1")
        ]
        split_values.append([compute_mean(flagged == by_target), *rates])
    true_positives, false_positives, target_post_count = totals.tolist()
    return StatisticsTable(
        "Post-level scores, as in Peersman et al.'s section 3.1",
        f"The post classifier of {name}, at a probability of {_POST_THRESHOLD}. A post is positive if a "
        "target wrote it.",
        [
            *_build_split_rows(_POST_STATISTICS, split_values),
            Statistic("All validation sets: targets' posts", target_post_count, "15,702"),
            Statistic("All validation sets: true positives", true_positives, "11,153"),
            Statistic("All validation sets: false positives", false_positives, "53,563"),
        ],
    )


def build_filter_table(name: str, folds: Sequence[Fold], lexicon: Lexicon) -> StatisticsTable:
    """Return how many authors the lexicon admits to the user classifier. `name` is the system's."""

    def apply_filter(data: LabelledCorpus) -> tuple[Bools, Bools]:
        """Return whether each target, and whether each other author, passes the filter."""
        hits = mark_lexicon_hits(tokenize(data.corpus.text), lexicon)
        passes = SparseSets.from_author_messages(data.corpus).any(hits)
        is_target = data.labels.mark_target_authors(data.corpus)
        return passes[is_target], passes[~is_target]

    split_values = [
        [value for passes in apply_filter(fold.train) for value in (int(passes.sum()), compute_mean(passes))]
        for fold in folds
    ]
    targets, others = map(np.concatenate, zip(*(apply_filter(fold.test) for fold in folds), strict=True))
    is_excluded = ~np.append(targets, others)
    return StatisticsTable(
        "Filter rates, as in Peersman et al.'s section 3.2",
        f"The authors that the lexicon of {name} admits to the user classifier.",
        [
            *_build_split_rows(_FILTER_STATISTICS, split_values),
            Statistic("All validation sets: authors excluded", int(is_excluded.sum()), "7,891"),
            Statistic("All validation sets: authors excluded, of all", compute_mean(is_excluded), "24.6%"),
            Statistic("All validation sets: targets excluded", int(np.sum(~targets)), "1"),
        ],
    )


def _build_split_rows(
    published: dict[str, tuple[str, str]], split_values: Iterable[Iterable[float | None]]
) -> list[Statistic]:
    """Return each split's statistics. Beyond the paper's two splits, published values only set the format."""
    return [
        Statistic(f"Split {number}: {name}", value, published[name][published_index])
        for number, (values, published_index) in enumerate(
            zip(split_values, cycle(range(PUBLISHED_SPLIT_COUNT))), 1
        )
        for name, value in zip(published, values, strict=True)
    ]
