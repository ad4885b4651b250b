"""Pool the runs of cross-validation folds into one run on the complete corpus."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from chatcore.corpus.corpus import Corpus
from chatcore.errors import InputError
from chatcore.evaluation.runs import RunData, add_scoring_context, find_weakest_guarantee


def pool_folds(name: str, corpus: Corpus, folds: Sequence[tuple[RunData, Corpus]]) -> RunData:
    """Return one run on `corpus` in which each conversation has its fold's predictions and thresholds.

    Counts are pooled before any metric is computed, because a mean of per-fold F-scores is biased.

    Args:
        name: The name of the pooled run.
        corpus: The union of the folds.
        folds: Each fold's run, with the held-out corpus that it was predicted on.
    """
    runs, fold_corpora = [run for run, _ in folds], [fold_corpus for _, fold_corpus in folds]
    with add_scoring_context(f"Run {name}"):
        for run, fold_corpus in folds:
            run.check_corpus(fold_corpus)
        if sorted(
            conversation_id for fold_corpus in fold_corpora for conversation_id in fold_corpus.conversations
        ) != sorted(corpus.conversations):
            raise InputError("its folds do not contain each of the corpus's conversations exactly once")
        if sum(len(fold_corpus.authors) for fold_corpus in fold_corpora) != len(corpus.authors):
            raise InputError("an author writes in more than one of its folds")
    first_run = runs[0]
    timings = {
        key: (np.mean if key == "train" else np.sum)([run.info.timings.get(key, 0) for run in runs]).item()
        for key in first_run.info.timings
    }
    return RunData(
        name,
        replace(
            first_run.info, corpus=corpus.fingerprint, privacy=find_weakest_guarantee(runs), timings=timings
        ),
        authors=_merge_sets([run.authors for run in runs]),
        lines=_merge_sets([run.lines for run in runs]),
        windows=_merge_mappings([run.windows for run in runs]),
        segment_windows=_merge_mappings([run.segment_windows for run in runs]),
        author_scores=_merge_mappings([run.author_scores for run in runs]),
        steps={
            step: flagged
            for step in first_run.steps
            if (flagged := _merge_sets([run.steps.get(step) for run in runs])) is not None
        },
        folds=runs,
    )


def _merge_sets[T](predictions: Sequence[frozenset[T] | None]) -> frozenset[T] | None:
    """Return the union of `predictions`, or None if any fold has none for the task."""
    if any(prediction is None for prediction in predictions):
        return None
    return frozenset(item for prediction in predictions for item in prediction or ())


def _merge_mappings[T](predictions: Sequence[Mapping[str, T] | None]) -> dict[str, T] | None:
    if any(prediction is None for prediction in predictions):
        return None
    return {key: value for prediction in predictions for key, value in (prediction or {}).items()}
