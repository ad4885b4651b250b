"""Metric formulas, vectorized so that one call scores every bootstrap resample."""

import math

import numpy as np
from numpy.typing import ArrayLike

from chatcore.arrays import Bools, Floats, Ints

HALF_PENALTY_LATENCY = 90  # messages
MAX_CURVE_POINTS = 200  # Exceeds the resolution of a plot.
BETAS = {"f05": 0.5, "f1": 1.0, "f3": 3.0}


def divide_safely(numerator: ArrayLike, denominator: ArrayLike, undefined: float = 0.0) -> Floats:
    """Divide elementwise, giving `undefined` where `denominator` is not positive."""
    numerator, denominator = np.broadcast_arrays(numerator, denominator)
    return np.divide(numerator, denominator, out=np.full(numerator.shape, undefined), where=denominator > 0)


def compute_f_score(precision: Floats, recall: Floats, beta: float = 1) -> Floats:
    return divide_safely((1 + beta**2) * precision * recall, beta**2 * precision + recall)


def compute_set_metrics(
    true_positives: Floats, false_positives: Floats, target_count: Floats, *extra_f_scores: str
) -> dict[str, Floats]:
    """Return the counts, precision, recall, F1, and the `BETAS` entries named in `extra_f_scores`."""
    precision, recall = (
        divide_safely(true_positives, true_positives + false_positives),
        divide_safely(true_positives, target_count, np.nan),
    )
    f_scores = {name: compute_f_score(precision, recall, BETAS[name]) for name in ("f1", *extra_f_scores)}
    return {
        "precision": precision,
        "recall": recall,
        **f_scores,
        "tp": true_positives,
        "fp": false_positives,
        "fn": target_count - true_positives,
    }


def compute_latency_penalty(latency: ArrayLike) -> Floats:
    """Return Sadeque et al.'s penalty for a warning at the one-based message index `latency`."""
    return -1 + 2 / (1 + np.exp(-math.log(3) / (HALF_PENALTY_LATENCY - 1) * (np.asarray(latency) - 1)))


def compute_weighted_quantile(values: Floats | Ints, weights: Ints, level: float) -> Floats:
    """Return `np.quantile` of `values` for each column of multiplicities in `weights`; NaN if all are 0."""
    if not len(values):
        return np.full(weights.shape[1], np.nan)
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order], axis=0, dtype=np.int32)
    rank = level * (cumulative_weights[-1] - 1)
    low, high = (
        values[order][np.argmax(cumulative_weights > rounding(rank), axis=0)]
        for rounding in (np.floor, np.ceil)
    )
    return np.where(cumulative_weights[-1] > 0, low + (high - low) * (rank % 1), np.nan)


def compute_precision_at_prevalence(prevalence: float, recall: Floats, fpr: Floats) -> Floats:
    """Return the precision implied by `recall` and `fpr` at the positive rate `prevalence`."""
    return divide_safely(prevalence * recall, prevalence * recall + (1 - prevalence) * fpr, np.nan)


def compute_rate_upper_bound(events: ArrayLike, trials: ArrayLike) -> Floats:
    """Return the one-sided 95% Clopper-Pearson upper bound of a rate. It is positive even for 0 events."""
    from scipy.special import betaincinv

    events, trials = np.asarray(events), np.asarray(trials)
    return np.where(events < trials, betaincinv(events + 1, trials - events, 0.95), 1.0)


def compute_precision_recall_curve(scores: Floats, positive: Bools) -> list[tuple[float, float]]:
    """Return (recall, precision) at each threshold that adds a true positive, downsampled for plotting."""
    positive_scores = np.sort(scores[positive])
    thresholds = np.unique(positive_scores[positive_scores > -np.inf])[::-1]
    if len(thresholds) > MAX_CURVE_POINTS:
        thresholds = thresholds[np.linspace(0, len(thresholds) - 1, MAX_CURVE_POINTS).astype(int)]
    if len(thresholds):  # Add the minimum score, so that every operating point is on the curve.
        thresholds = np.append(thresholds, scores[scores > -np.inf].min())
    true_positives = len(positive_scores) - np.searchsorted(positive_scores, thresholds)
    flagged_counts = len(scores) - np.searchsorted(np.sort(scores), thresholds)
    return list(
        zip(
            divide_safely(true_positives, len(positive_scores)).tolist(),
            divide_safely(true_positives, flagged_counts).tolist(),
            strict=True,
        )
    )
