"""A trained model's predictions for each conversation."""

import numpy as np

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import AuthorPredictions, Detector, compute_window_scores
from chatcore.detection.warning_rule import compute_warning_latencies


def compute_early_warnings(
    detector: Detector, corpus: Corpus, verdicts: AuthorPredictions | None
) -> tuple[Floats, Ints]:
    """Return the window scores, and each conversation's warning latency, which is 0 without a warning."""
    thresholds = detector.info.thresholds
    scores = compute_window_scores(detector, corpus, skip=detector.has_costly_windows, predictions=verdicts)
    return scores, compute_warning_latencies(
        scores, corpus.nonempty_messages.offsets, thresholds.window, thresholds.skepticism
    )


def compute_max_window_scores(corpus: Corpus, scores: Floats) -> Floats:
    """Return each conversation's highest window score."""
    max_scores = np.zeros(len(corpus.conversations))
    np.fmax.at(max_scores, corpus.nonempty_messages.conversation, scores)
    return max_scores


def select_flagged_by_any_step(verdicts: AuthorPredictions) -> Bools:
    """Select the authors whom any step of the model flags, even if a later step does not."""
    return np.any([verdicts.flagged, *verdicts.steps.values()], axis=0)


class ModelPredictions:
    """A detector's predictions on a corpus. All attributes but `verdicts` have a value per conversation.

    Attributes:
        verdicts: The detector's predictions for authors and lines.
        latencies: The number of non-empty messages up to the warning, or 0 without one.
        warning_rows: The corpus row of the message that raises the warning, or -1 without one.
        scores: The score of the attributed author or, without one, the highest author score.
        author_flagged: Whether the conversation holds the evidence on a flagged author.
        flagged: Whether it has a warning, or `author_flagged` is true.
        shortlisted: Whether it is not flagged, but an intermediate step of the model selects it.
    """

    def __init__(self, detector: Detector, corpus: Corpus, ratings: Floats | None = None) -> None:
        self._detector, self._corpus = detector, corpus
        self.verdicts = verdicts = detector.score_authors(corpus, ratings)
        self._window_scores, self.latencies = compute_early_warnings(detector, corpus, verdicts)
        has_warning = self.latencies > 0
        positions = (corpus.nonempty_messages.offsets[:-1] + self.latencies - 1)[has_warning]
        self.warning_rows = np.full(len(has_warning), -1)
        self.warning_rows[has_warning] = np.flatnonzero(corpus.is_nonempty)[positions]

        is_attributed = verdicts.attributed_authors >= 0
        max_author_scores = np.maximum.reduceat(verdicts.scores[corpus.author], corpus.offsets[:-1])
        self.scores = np.where(is_attributed, verdicts.scores[verdicts.attributed_authors], max_author_scores)
        # Only the conversations that hold the evidence on a flagged author are flagged.
        self.author_flagged = is_attributed & verdicts.flagged[verdicts.attributed_authors]
        self.author_flagged |= self._select_top_conversations(verdicts.flagged)
        self.flagged = has_warning | self.author_flagged
        self.shortlisted = (
            self._select_top_conversations(select_flagged_by_any_step(verdicts)) & ~self.flagged
        )

    def _select_top_conversations(self, author_mask: Bools) -> Bools:
        """Select the conversation of each masked author's top line, preferring those attributed to them."""
        corpus = self._corpus
        rows = np.flatnonzero(author_mask[corpus.author])
        is_attributed = self.verdicts.attributed_authors[corpus.conversation[rows]] == corpus.author[rows]
        rows = rows[np.lexsort([-self.verdicts.line_scores[rows], ~is_attributed])]
        _, first_indices = np.unique(corpus.author[rows], return_index=True)
        return np.isin(np.arange(len(corpus.conversations)), corpus.conversation[rows[first_indices]])

    def compute_nearness(self) -> Floats:
        """Return each conversation's proximity to a flag: its author score plus its highest window score."""
        return self.scores + compute_max_window_scores(self._corpus, self._window_scores)

    def compute_timelines(self, conversation_mask: Bools) -> Floats:
        """Return each non-empty message's window score, with none skipped in the masked conversations."""
        scores = self._window_scores.copy()
        if self._detector.has_costly_windows and conversation_mask.any():
            complete_scores = compute_window_scores(self._detector, self._corpus.select(conversation_mask))
            scores[conversation_mask[self._corpus.nonempty_messages.conversation]] = complete_scores
        return scores
