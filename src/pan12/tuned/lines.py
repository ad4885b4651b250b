"""Select a flagged author's lines with a classifier that is weakly supervised by the lexicon.

An SVM separates the targets' lines with a lexicon hit from their other lines, and so generalizes to similar
lines that no entry matches.
"""

from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Bools, Floats, Ints
from chatcore.linear_models import cross_fit_svm
from chatcore.text.hashing import HashedLinearModel, build_idf_vectors, compute_idf
from chatcore.text.lexicon import MAX_UNMATCHED_FRACTION
from chatcore.text.sparse_sets import SparseSets

_MIN_HIT_RATE_RATIO = 3  # The targets' hit rate must be this multiple of other authors'.
_SVM_COST = 0.1  # C is low, so that the SVM generalizes beyond the lexicon's words.
_HIT_RECALL = 0.95  # The fraction of held-out hits that reach the threshold.


@dataclass(frozen=True)
class LineSvm:
    """A linear classifier of single messages."""

    words: HashedLinearModel
    threshold: float

    def compute_margins(self, words: SparseSets) -> Floats:
        """Return each message's decision value minus the threshold."""
        return self.words.compute_scores(words)[:, 0] - self.threshold


def fit_line_svm(
    words: SparseSets, hits: Bools, author: Ints, by_target: Bools, fold: Ints, seed: int
) -> LineSvm | None:
    """Fit the line classifier. Each argument except `seed` has one entry per message.

    Return None unless nearly every target has a lexicon hit, and targets hit far more often than other
    authors.
    """
    target_count, hit_target_count = (len(np.unique(author[mask])) for mask in (by_target, by_target & hits))
    if (
        not target_count
        or hit_target_count < (1 - MAX_UNMATCHED_FRACTION) * target_count
        or hits[by_target].all()
    ):
        return None
    if hits[by_target].mean() < _MIN_HIT_RATE_RATIO * hits[~by_target].mean():
        return None
    rows, idf = np.flatnonzero(by_target), np.sqrt(compute_idf(words))
    vectors = build_idf_vectors(words.take(rows), idf)
    weights, decisions = cross_fit_svm(
        vectors, hits[rows], np.ones(len(rows), bool), fold[rows], _SVM_COST, seed
    )
    return LineSvm(
        HashedLinearModel(idf, weights), float(np.quantile(decisions[hits[rows]], 1 - _HIT_RECALL))
    )
