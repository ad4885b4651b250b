"""Build runs of an external detector from its scores or from a scoring function."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from chatcore.arrays import Floats, Ints
from chatcore.corpus.corpus import Corpus, Labels, LineKey
from chatcore.corpus.line_breaks import fold_lines
from chatcore.detection.calibration import calibrate_thresholds, select_calibration_negatives
from chatcore.detection.warning_rule import DEFAULT_SKEPTICISM, WARNING_HISTORY_SIZE
from chatcore.detection.windows import compute_window_starts
from chatcore.errors import InputError
from chatcore.evaluation.runs import (
    ASSUMED_THRESHOLDS,
    RunData,
    RunInfo,
    add_scoring_context,
    concatenate_window_scores,
    split_by_conversation,
)
from chatcore.progress import create_progress_bar


class WindowMessage(NamedTuple):
    author: str
    text: str


def build_run_from_scores(
    name: str,
    corpus: Corpus,
    *,
    windows: Mapping[str, ArrayLike] | ArrayLike | None = None,
    authors: Mapping[str, float] | Collection[str] | None = None,
    lines: Collection[LineKey] | None = None,
    threshold: float | None = None,
    skepticism: int = DEFAULT_SKEPTICISM,
    author_threshold: float | None = None,
) -> RunData:
    """Build a run from window, author or line predictions. Higher scores mean more likely positive.

    Args:
        name: The system's name in reports.
        corpus: The conversations that were scored.
        windows: By conversation id, one score per non-empty message, computed from that message and earlier
            ones; or one flat sequence in corpus order. NaN marks a skipped window.
        authors: The flagged author ids, or a score for each id.
        lines: The flagged messages, as (conversation id, line number).
        threshold: The minimum score of a positive window. The default, 0.5, applies only to scores in [0, 1];
            other scores need this argument or `calibrate_run`.
        skepticism: The number of positive windows among the last ten that raises a warning.
        author_threshold: The minimum score of a flagged author, with the same default.
    """
    run = RunData(name, _build_run_info(corpus, threshold, skepticism, author_threshold))
    with add_scoring_context(f"Run {name}"):
        if windows is None and authors is None and lines is None:
            raise InputError("it has no windows, authors or lines")
        if windows is not None:
            run.windows = split_by_conversation(_flatten_window_scores(windows, corpus), corpus)
        if isinstance(authors, str):
            raise InputError("`authors` is one string; pass a list of ids")
        if authors is not None and hasattr(authors, "items"):  # A dict or a pandas Series.
            scores = {str(author): score for author, score in authors.items()}
            run.author_scores = dict(zip(scores, _parse_scores(list(scores.values())).tolist(), strict=True))
            run.authors = _select_flagged_authors(run.author_scores, author_threshold)
        elif authors is not None:
            run.authors = frozenset(map(str, authors))
        if lines is not None:
            run.lines = frozenset((str(conversation_id), int(line)) for conversation_id, line in lines)
    return run


def build_run_from_function(
    name: str,
    corpus: Corpus,
    score: Callable[[Sequence[WindowMessage]], float],
    *,
    threshold: float | None = None,
    skepticism: int = DEFAULT_SKEPTICISM,
) -> RunData:
    """Build a run by calling `score` on each window: a non-empty message and up to 49 before it.

    `score` receives the window's messages, oldest first, each with an `author` and a `text`. The other
    arguments are those of `build_run_from_scores`.
    """
    nonempty = corpus.nonempty_messages
    authors = [nonempty.authors[author] for author in nonempty.author.tolist()]
    messages = list(map(WindowMessage, authors, map(fold_lines, nonempty.text), strict=True))

    def score_windows(offsets: Ints) -> dict[str, Floats]:
        scores = []
        with create_progress_bar("Scoring", total=len(messages), unit="windows") as bar:
            for end, start in enumerate(compute_window_starts(offsets).tolist(), 1):
                scores.append(score(messages[start:end]))
                bar.update()
        with add_scoring_context(f"Run {name}"):
            return split_by_conversation(_parse_scores(scores), corpus)

    run = RunData(name, _build_run_info(corpus, threshold, skepticism, None))
    run.windows = score_windows(nonempty.offsets)
    if corpus.segment is not None:
        run.segment_windows = score_windows(nonempty.segment_offsets)
    return run


def calibrate_run(
    run: RunData, validation: RunData, corpus: Corpus, labels: Labels, max_fpr: float
) -> RunData:
    """Return `run` with a threshold calibrated to `max_fpr` by the method used for built-in models.

    `validation` is the same detector's run on `corpus`, whose `labels` identify the negative conversations.
    The detector must not have been trained on `corpus`, and `run` must be on a different corpus.
    """
    if run.info.corpus == corpus.fingerprint:
        raise InputError(
            "Calibrating on the test data biases the run's metrics; use a separate validation corpus."
        )
    negatives = select_calibration_negatives(corpus, labels, max_fpr)
    if run.info.model is not None:
        raise InputError(f"Run {run.name} is from a Groomwatch model; calibrate the model and predict again.")
    with add_scoring_context(f"Run {validation.name}"):
        validation.check_corpus(corpus)
        if validation.windows is None:
            raise InputError("it has no window scores to calibrate on")
        negative_ids = set(negatives.conversations)
        scores = concatenate_window_scores(
            {
                conversation_id: values
                for conversation_id, values in validation.windows.items()
                if conversation_id in negative_ids
            },
            negatives,
        )
        if np.isnan(scores).any():
            raise InputError("it skipped windows, and calibration needs them all")
    thresholds = calibrate_thresholds(
        run.info.thresholds, scores, negatives.nonempty_messages.offsets, max_fpr
    )
    return replace(run, info=msgspec.structs.replace(run.info, thresholds=thresholds))


def _build_run_info(corpus: Corpus, window: float | None, skepticism: int, author: float | None) -> RunInfo:
    if skepticism not in range(1, WARNING_HISTORY_SIZE + 1):
        raise InputError(
            f"skepticism must be an integer from 1 to {WARNING_HISTORY_SIZE}, not {skepticism!r}."
        )
    if not all(np.isfinite(value) for value in (window, author) if value is not None):
        raise InputError("threshold and author_threshold must be finite.")
    thresholds = msgspec.structs.replace(ASSUMED_THRESHOLDS, skepticism=int(skepticism))
    if window is not None:
        thresholds = msgspec.structs.replace(thresholds, window=float(window), basis="fixed")
    if author is not None:
        thresholds = msgspec.structs.replace(thresholds, author=float(author))
    return RunInfo(thresholds=thresholds, corpus=corpus.fingerprint)


def _parse_scores(scores: ArrayLike) -> Floats:
    try:
        values = np.array(scores, float)
    except TypeError, ValueError:
        raise InputError("a score is not a number") from None
    if values.ndim != 1:
        raise InputError("its scores are not a flat list of numbers; pass only the positive class's scores")
    if np.isinf(values).any():
        raise InputError("a score is infinite")
    return values


def _flatten_window_scores(windows: Mapping[str, ArrayLike] | ArrayLike, corpus: Corpus) -> Floats:
    if isinstance(windows, Mapping):
        return concatenate_window_scores(
            {str(conversation_id): _parse_scores(scores) for conversation_id, scores in windows.items()},
            corpus,
        )
    scores = _parse_scores(windows)
    if len(scores) == len(corpus):
        return scores[corpus.is_nonempty]
    if len(scores) != len(corpus.nonempty_messages):
        raise InputError(
            f"it has {len(scores):,} scores for {len(corpus.nonempty_messages):,} non-empty messages"
        )
    return scores


def _select_flagged_authors(scores: Mapping[str, float], threshold: float | None) -> frozenset[str]:
    if any(map(np.isnan, scores.values())):
        raise InputError("an author's score is not a number")
    if threshold is None:
        if not all(0 <= score <= 1 for score in scores.values()):
            raise InputError("its authors' scores are outside [0, 1], so it needs an author_threshold")
        threshold = ASSUMED_THRESHOLDS.author
    return frozenset(author for author, score in scores.items() if score >= threshold)
