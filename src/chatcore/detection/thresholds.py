"""Threshold selection on validation data."""

import math

import numpy as np

from chatcore.arrays import Bools, Floats, sigmoid
from chatcore.errors import InputError
from chatcore.linear_models import fit_logistic

CONFIDENCE = 0.95
# The fraction of a target's probability that remains when their style is absent from the training data. Tuned
# on the stand-ins' training sets, holding out random conversations and whole topics.
DISTRIBUTION_SHIFT_FACTOR = 0.75
_MIN_PROBABILITY = 1e-15  # Keeps logits finite.


def count_required_negatives(max_fpr: float) -> int:
    """Return the minimum number of negatives that, with no false alarm, bound the rate by `max_fpr`."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - max_fpr))


def compute_attainable_fpr(negative_count: int) -> float:
    """Return the lowest false-positive rate that `negative_count` negatives can bound, rounded up."""
    return math.floor(1000 * (1 - (1 - CONFIDENCE) ** (1 / negative_count)) + 1) / 1000


def check_negative_count(
    negative_count: int, max_fpr: float, rate_name: str = "A false-positive rate", kind: str = "negative"
) -> None:
    """Raise `InputError`, naming `rate_name` and `kind`, if `negative_count` cannot bound `max_fpr`."""
    if negative_count < count_required_negatives(max_fpr):
        raise InputError(
            f"{rate_name} of {max_fpr:g} with {CONFIDENCE:.0%} confidence needs at least "
            f"{count_required_negatives(max_fpr):,} {kind} conversations, and the data has "
            f"{negative_count:,}."
        )


def select_fpr_threshold(negative_scores: Floats, max_fpr: float) -> float:
    """Return the lowest threshold that at most `max_fpr` of new negatives reach, with 95% confidence.

    This is the order-statistic (Clopper-Pearson) bound, which is distribution-free.
    """
    from scipy.special import bdtr

    check_negative_count(len(negative_scores), max_fpr)
    allowed_alarm_count = (
        np.count_nonzero(
            bdtr(np.arange(len(negative_scores)), len(negative_scores), max_fpr) <= 1 - CONFIDENCE
        )
        - 1
    )
    max_unflagged_score = np.sort(negative_scores)[-1 - allowed_alarm_count]
    return 0.0 if max_unflagged_score == -np.inf else float(np.nextafter(max_unflagged_score, np.inf))


def select_f_beta_threshold(scores: Floats, positive: Bools, beta: float) -> float:
    """Return the threshold that maximizes F-beta, as the midpoint of the two adjacent scores."""
    order = np.argsort(-scores)
    sorted_scores = scores[order]
    scaled_f_beta = np.cumsum(positive[order]) / (beta**2 * positive.sum() + np.arange(1, len(order) + 1))
    # A threshold cannot separate tied scores.
    scaled_f_beta[:-1][sorted_scores[:-1] == sorted_scores[1:]] = -1
    best_index = int(np.argmax(scaled_f_beta))
    return float(sorted_scores[best_index : best_index + 2].mean())


def select_author_threshold(probabilities: Floats, is_target: Bools) -> float:
    """Return the author threshold for calibrated, held-out `probabilities`.

    Flagging one more author raises F0.5 if their probability exceeds F0.5 / 1.25. New targets resemble the
    training targets less than held-out ones do, so that value is multiplied by `DISTRIBUTION_SHIFT_FACTOR`.
    """
    flagged = probabilities >= select_f_beta_threshold(probabilities, is_target, 0.5)
    return DISTRIBUTION_SHIFT_FACTOR * float(
        np.sum(flagged & is_target) / (0.25 * is_target.sum() + flagged.sum())
    )


def select_raw_author_threshold(scores: Floats, is_target: Bools) -> float:
    """Return the raw score that Platt scaling maps to the author threshold, or 1 for uninformative scores."""
    scores, threshold = (
        np.clip(scores, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY),
        select_author_threshold(scores, is_target),
    )
    slope, intercept = fit_logistic(np.log(scores / (1 - scores)), is_target)
    if slope <= 0 or not threshold:
        return 1.0
    return max(float(sigmoid((np.log(threshold / (1 - threshold)) - intercept) / slope)), _MIN_PROBABILITY)
