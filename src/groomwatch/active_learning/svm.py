"""The weighted linear SVM that all rankers use."""

import numpy as np
from scipy.sparse import csr_array

from chatcore.arrays import Bools, Floats
from chatcore.linear_models import fit_linear_svm


def fit_svm(
    vectors: Floats | csr_array, confirmed: Bools, reviewed: Bools, cost: float, max_unreviewed_weight: float
) -> Floats:
    """Fit a linear SVM with C = `cost`, and return its weights.

    Unreviewed rows are presumed negative. Some are not, so their total weight is at most
    `max_unreviewed_weight`, where a cleared row weighs 1. The confirmed rows weigh as much as all the others.
    """
    weights = np.where(
        reviewed, 1, max_unreviewed_weight / max(int(np.sum(~reviewed)), max_unreviewed_weight)
    )
    weights[confirmed] = weights[~confirmed].sum() / confirmed.sum()
    return fit_linear_svm(vectors, confirmed, cost, sample_weights=weights).astype(np.float32)


def compute_mean_and_std(scores: Floats) -> tuple[float, float]:
    """Return the mean and the standard deviation of `scores`, or 1 for a deviation of 0."""
    return float(scores.mean()), float(scores.std()) or 1.0
