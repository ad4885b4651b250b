"""The training and test data of a plan, each read once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from chatcore.arrays import Bools, Ints
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.splits import compute_author_clusters, split_by_author
from chatcore.errors import InputError
from chatcore.readers import read_files
from chatcore.readers.label_files import read_authors
from chatcore.readers.loaded_corpus import ReadCorpus
from chatcore.readers.options import SplitName
from groomwatch.benchmark.plan import DataSection, Plan, SampleSize
from groomwatch.demo_corpus import generate_demo_corpus
from groomwatch.reading import resolve_labels


@dataclass(frozen=True)
class LabelledCorpus:
    corpus: Corpus
    labels: Labels

    def select(self, mask: Bools) -> LabelledCorpus:
        corpus = self.corpus.select(mask)
        authors = frozenset(compress(corpus.authors, self.labels.mark_target_authors(corpus)))
        return LabelledCorpus(corpus, replace(self.labels, authors=authors))

    def select_union(self, subsets: Sequence[LabelledCorpus]) -> LabelledCorpus:
        """Return the conversations that are in any of `subsets`, in their original order."""
        ids = {conversation_id for subset in subsets for conversation_id in subset.corpus.conversations}
        return self.select(np.array([name in ids for name in self.corpus.conversations]))

    def draw_sample(self, size: SampleSize) -> LabelledCorpus:
        """Return a random sample of conversations that is the same for every system, seed and run."""
        positive = self.labels.mark_positive_conversations(self.corpus)
        rng, mask = np.random.default_rng(0), np.zeros(len(positive), bool)
        for class_mask, max_count in ((positive, size.positive), (~positive, size.negative)):
            mask[rng.permutation(np.flatnonzero(class_mask))[:max_count]] = True
        return self.select(mask)

    @cached_property
    def identity(self) -> list[object]:
        """The corpus fingerprint and labels: everything that a trained model depends on."""
        return [self.corpus.fingerprint, sorted(self.labels.authors), *sorted(self.labels.speakers or ())]

    def __str__(self) -> str:
        positive = self.labels.mark_positive_conversations(self.corpus)
        return f"{positive.sum():,} positive and {(~positive).sum():,} negative conversations"


@dataclass(frozen=True)
class Fold:
    train: LabelledCorpus
    test: LabelledCorpus


@dataclass(frozen=True)
class PlanData:
    source: LabelledCorpus | None  # The training set before splitting and sampling.
    train: LabelledCorpus | None  # The union of the folds' training sets.
    scored: LabelledCorpus
    folds: list[Fold]  # One per holdout set or cross-validation fold, else one; none without training.
    slices: dict[str, frozenset[str]]
    author_slices: dict[str, frozenset[str]]
    notes: list[str]  # Notes for the report.


def read_plan_data(plan: Plan) -> PlanData:
    source, test = _read_splits(plan.data, with_test=not plan.folds)
    if source and test and source.corpus.fingerprint == test.corpus.fingerprint:
        raise InputError(
            "The training and test sets are the same corpus. Name a directory with both, such as train.jsonl "
            "and test.jsonl, or use a plan with `holdout` or `folds`."
        )
    full_data = test or source
    assert full_data is not None  # a plan names one of them
    notes = []

    def apply_sample(data: LabelledCorpus, side: SplitName) -> LabelledCorpus:
        if side not in plan.sample:
            return data
        sample = data.draw_sample(plan.sample[side])
        notes.append(f"The {side} set is a random sample: {sample}, out of {data}.")
        return sample

    train: LabelledCorpus | None
    if plan.data and (holdout := plan.data.holdout):
        holdout_count = plan.data.holdout_count
        notes.append(_describe_holdout(holdout, holdout_count))
        folds = [
            Fold(apply_sample(fold.train, "train"), apply_sample(fold.test, "test"))
            for fold in _split_holdouts(full_data, holdout, holdout_count)
        ]
        train = full_data.select_union([fold.train for fold in folds])
        scored = full_data.select_union([fold.test for fold in folds])
    elif plan.folds:
        train = scored = apply_sample(full_data, "train")
        folds = _split_folds(train, plan.folds)
        notes.append(
            f"Scored on the training set, in {plan.folds} folds that share no author. Each fold is scored "
            "by a model of the others, at that model's own thresholds, and the predictions are pooled."
        )
    else:
        train, scored = source and apply_sample(source, "train"), apply_sample(full_data, "test")
        folds = [] if train is None else [Fold(train, scored)]
    if ("train" if plan.folds else "test") in plan.sample:
        notes.append(
            "Precision and the F-scores depend on the positive rate, so they hold for this sample only."
        )
    slices = _read_slices(plan.slices, full_data.corpus.conversations, scored.corpus.conversations)
    author_slices = _read_slices(plan.author_slices, full_data.corpus.authors, scored.corpus.authors)
    return PlanData(source, train, scored, folds, slices, author_slices, notes)


def _read_splits(
    data: DataSection | None, with_test: bool
) -> tuple[LabelledCorpus | None, LabelledCorpus | None]:
    if data is None:
        demo_test = LabelledCorpus(*generate_demo_corpus("test")) if with_test else None
        return LabelledCorpus(*generate_demo_corpus("train")), demo_test

    def read_split(
        part: SplitName, path: Path | None, authors: Path | None, lines: Path | None
    ) -> LabelledCorpus | None:
        if path is None:
            return None
        corpus = ReadCorpus.from_result(
            read_files(
                [path], columns=data.columns, part=part, encoding=data.encoding, expects_other_part=True
            )
        )
        if authors is None and corpus.labels is None:
            authors = _find_label_file(path, f"{part}-authors.txt")
            lines = lines or _find_label_file(path, f"{part}-lines.txt")
        return LabelledCorpus(corpus, resolve_labels(corpus, authors, lines, option=f"`{part}-authors`"))

    train = read_split("train", data.train, data.train_authors, None)
    return train, read_split("test", data.test, data.test_authors, data.test_lines) if with_test else None


def _find_label_file(directory: Path, filename: str) -> Path | None:
    return directory / filename if (directory / filename).is_file() else None


def _describe_holdout(fraction: float, count: int) -> str:
    percentage = f"{100 * fraction:.4g}%"
    if count == 1:
        return f"Scored on {percentage} of the training set, which shares no author with the rest."
    return (
        f"Scored on {count} disjoint validation sets, each {percentage} of the training set. Each shares no "
        "author with the rest, on which its model is trained. The predictions are pooled."
    )


def _split_holdouts(data: LabelledCorpus, fraction: float, count: int) -> list[Fold]:
    """Return `count` folds whose test sets are disjoint, and each about `fraction` of the conversations.

    An author cluster that exceeds `fraction`, as a public channel's can, is always used for training.
    """
    clusters = compute_author_clusters(data.corpus)
    is_eligible = np.bincount(clusters)[clusters] <= fraction * len(clusters)
    holdout_indices = np.zeros(len(clusters), np.int64)  # One-based; 0 is in no test set.
    if (remaining_fraction := is_eligible.mean() - count * fraction) >= 0:
        holdout_indices[is_eligible] = split_by_author(
            data.corpus.select(is_eligible), data.labels, [remaining_fraction, *[fraction] * count], seed=0
        )
    if not np.isin(np.arange(1, count + 1), holdout_indices).all():
        raise InputError(f"The training set has too few small author clusters for holdout = {fraction}.")
    return _build_folds(data, holdout_indices - 1, count)


def _split_folds(data: LabelledCorpus, fold_count: int) -> list[Fold]:
    fold_indices = split_by_author(data.corpus, data.labels, [1] * fold_count, seed=0)
    if len(np.unique(fold_indices)) < fold_count:
        raise InputError(f"The training set has too few author clusters for folds = {fold_count}.")
    return _build_folds(data, fold_indices, fold_count)


def _build_folds(data: LabelledCorpus, fold_indices: Ints, fold_count: int) -> list[Fold]:
    return [
        Fold(data.select(fold_indices != index), data.select(fold_indices == index))
        for index in range(fold_count)
    ]


def _read_slices(
    files: dict[str, Path], source_ids: Sequence[str], scored_ids: Sequence[str]
) -> dict[str, frozenset[str]]:
    """Read slices without the ids that sampling excluded. Unknown ids stay, for the evaluator to reject."""
    return {name: read_authors(file) - set(source_ids).difference(scored_ids) for name, file in files.items()}
