"""The detector protocol, and window scoring over a corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from msgspec import structs

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus
from chatcore.detection.model_files import ModelInfo, Thresholds
from chatcore.detection.truncation import count_truncated_windows, log_truncation
from chatcore.detection.warning_rule import score_decisive_windows
from chatcore.detection.windows import (
    apply_length_penalty,
    compute_length_increments,
    compute_length_penalties,
    compute_window_positions,
    compute_window_starts,
)


@dataclass(frozen=True)
class AuthorPredictions:
    """The result of `Detector.score_authors`."""

    scores: Floats  # [authors], from 0 to 1
    flagged: Bools  # [authors]
    line_scores: Floats  # [messages]: the strength of the evidence for flagging the message's author
    flagged_lines: Bools  # [messages]
    attributed_authors: Ints  # [conversations]: the attributed author's index, or -1 for none
    ratings: Floats  # [authors, k]: statistics with which any partition of the corpus reproduces `scores`
    steps: Mapping[str, Bools] = field(default_factory=dict)  # Flagged authors after each pipeline stage.
    windows: Floats | None = None  # The result of `compute_window_scores`, if it was a by-product.


def find_sole_flagged_authors(corpus: Corpus, flagged: Bools) -> Ints:
    """Return the index of each conversation's only flagged author, or -1 if there are none or several."""
    min_author = np.full(len(corpus.conversations), len(flagged))
    max_author = np.full(len(corpus.conversations), -1)
    is_flagged_message = flagged[corpus.author]
    np.minimum.at(min_author, corpus.conversation[is_flagged_message], corpus.author[is_flagged_message])
    np.maximum.at(max_author, corpus.conversation[is_flagged_message], corpus.author[is_flagged_message])
    return np.where(min_author == max_author, max_author, -1)


class Detector(Protocol):
    """A trained model that scores authors and message windows.

    Windows are scored in two steps, `digest_messages` and `score_windows`, so that files and live streams
    share one code path.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]  # Implementations are frozen dataclasses.

    @property
    def info(self) -> ModelInfo:
        """The model's metadata and thresholds, as stored in `model.json`."""

    @property
    def has_costly_windows(self) -> bool:
        """Whether scoring is expensive enough to skip the windows that cannot change a warning."""

    @property
    def rates_whole_authors(self) -> bool:
        """Whether an author's rating pools all their messages, instead of taking their top conversation."""

    def score_authors(self, corpus: Corpus, ratings: Floats | None = None) -> AuthorPredictions:
        """Score and flag the authors and lines of a corpus.

        Args:
            corpus: The conversations to score, including empty messages.
            ratings: If `corpus` is a partition of a larger corpus, its authors' `AuthorPredictions.ratings`
                in the larger one. None computes them from `corpus`.
        """

    def digest_messages(self, texts: Sequence[str]) -> Sequence[bytes]:
        """Return the compact representation of each message that `score_windows` takes.

        Args:
            texts: Non-empty message texts. Each digest depends on its own text only.
        """

    def score_windows(
        self,
        digests: Sequence[bytes],
        speakers: Ints,
        starts: Ints,
        ends: Ints,
        penalties: Floats | float = 0.0,
    ) -> Floats:
        """Return a score from 0 to 1 for each window, which depends on that window's messages only.

        Args:
            digests: The result of `digest_messages` for each message.
            speakers: A non-negative author code for each message. Codes are only compared for equality.
            starts: The index of each window's first message.
            ends: The index after each window's last message.
            penalties: The length penalty that the caller will subtract from each window's logit. A detector
                that approximates scores needs it to determine which are near the threshold.
        """

    def save(self, directory: Path, /) -> None:
        """Write the model's files.

        Args:
            directory: An existing, empty directory.
        """


def replace_thresholds[D: Detector](detector: D, thresholds: Thresholds) -> D:
    """Return a copy of `detector` that uses `thresholds`."""
    return replace(detector, info=structs.replace(detector.info, thresholds=thresholds))


def compute_window_scores(
    detector: Detector,
    corpus: Corpus,
    *,
    skip: bool = False,
    by_segment: bool = False,
    predictions: AuthorPredictions | None = None,
) -> Floats:
    """Return the length-penalized score of the window that ends at each non-empty message.

    Args:
        detector: The model to score with.
        corpus: The conversations to score.
        skip: Leave NaN for the windows that cannot change a warning.
        by_segment: Restart the window at each segment instead of each conversation.
        predictions: The result of `score_authors` on `corpus`, whose window scores are reused if present.
    """
    if predictions is not None and predictions.windows is not None and not by_segment:
        return predictions.windows
    messages = corpus.nonempty_messages
    offsets = messages.segment_offsets if by_segment else messages.offsets
    digests, starts = detector.digest_messages(messages.text), compute_window_starts(offsets)
    log_truncation(
        count_truncated_windows(detector, digests, starts, np.arange(1, len(starts) + 1)), len(starts)
    )
    thresholds, positions = (
        detector.info.thresholds,
        compute_window_positions(offsets, compute_length_increments(messages.text)),
    )

    def score_selected_windows(window_indices: Ints) -> Floats:
        penalties = compute_length_penalties(positions[window_indices], thresholds)
        scores = detector.score_windows(
            digests, messages.author, starts[window_indices], window_indices + 1, penalties
        )
        return apply_length_penalty(scores, positions[window_indices], thresholds)

    if skip:
        return score_decisive_windows(
            score_selected_windows, offsets, thresholds.window, thresholds.skepticism
        )
    return score_selected_windows(np.arange(len(messages)))
