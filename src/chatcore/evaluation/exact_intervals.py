"""Confidence intervals that stay valid for small counts.

A bootstrap cannot resample an event that never occurred, so 0 of 752 would give [0, 0]. Such an interval is
widened to contain the exact binomial (Clopper-Pearson) one. It still contains the bootstrap interval, which
alone accounts for conversations that share an author.
"""

import numpy as np

from chatcore.evaluation.bootstrap import Draws, compute_percentile_interval
from chatcore.evaluation.metrics import BETAS, compute_precision_at_prevalence
from chatcore.evaluation.reports import Interval

MIN_BOOTSTRAP_COUNT = 30  # With this many events and non-events, the two intervals nearly agree.


def compute_intervals(draws: Draws, negative_count: int, prevalence: float) -> dict[str, Interval]:
    """Return the 95% interval of each metric in `draws`, for a task with `negative_count` negatives."""
    intervals = {key: bounds for key in draws if (bounds := compute_percentile_interval(draws[key]))}
    estimates = {key: float(values[0]) for key, values in draws.items()}
    for key, (low, high) in _compute_exact_intervals(estimates, negative_count, prevalence).items():
        if key in intervals:
            intervals[key] = min(low, intervals[key][0]), max(high, intervals[key][1])
    return intervals


def compute_clopper_pearson_interval(events: float, non_events: float) -> Interval:
    """Return the exact 95% interval of the proportion `events / (events + non_events)`."""
    from scipy.special import betaincinv

    low = betaincinv(events, non_events + 1, 0.025) if events > 0 else 0.0
    high = betaincinv(events + 1, non_events, 0.975) if non_events > 0 else 1.0
    return float(low), float(high)


def _compute_exact_intervals(
    estimates: dict[str, float], negative_count: int, prevalence: float
) -> dict[str, Interval]:
    """Return exact intervals for the metrics that depend on a count below `MIN_BOOTSTRAP_COUNT`."""
    tp, fp, fn = estimates["tp"], estimates["fp"], estimates["fn"]
    counts = {"precision": (tp, fp), "recall": (tp, fn), "fpr": (fp, negative_count - fp)}
    if estimates.get("partners"):
        flagged = estimates["partners_flagged"] * estimates["partners"]
        counts["partners_flagged"] = flagged, estimates["partners"] - flagged
    exact = {
        key: compute_clopper_pearson_interval(*pair)
        for key, pair in counts.items()
        if min(pair) < MIN_BOOTSTRAP_COUNT
    }
    if "recall" in exact:
        low, high = exact["recall"]
        exact |= {
            "tp": _scale_interval((low, high), tp + fn),
            "fn": _scale_interval((1 - high, 1 - low), tp + fn),
        }
    if "fpr" in exact:
        min_fpr, max_fpr = exact["fpr"]
        recalls = np.array(exact.get("recall", [estimates["recall"]] * 2))
        low, high = np.nan_to_num(
            compute_precision_at_prevalence(prevalence, recalls, np.array([max_fpr, min_fpr]))
        ).tolist()
        exact["precision_at_prevalence"] = low, high
        exact["fp"] = _scale_interval(exact["fpr"], negative_count)
        exact["false_alerts_per_10000"] = _scale_interval(exact["fpr"], 10_000)
    if min(tp, fp + fn) < MIN_BOOTSTRAP_COUNT:
        exact |= {key: _compute_f_score_interval(tp, fp, fn, beta) for key, beta in BETAS.items()}
        if "speed" in estimates:  # With no true warning, the speed is unbounded in [0, 1].
            exact["f_latency"] = _scale_interval(exact["f1"], np.nan_to_num(estimates["speed"], nan=1))
    return exact


def _compute_f_score_interval(tp: float, fp: float, fn: float, beta: float) -> Interval:
    """Return the interval of an F-score, from that of the proportion s = tp / (tp + fp + fn).

    F = s / (s + w (1 - s)), where w is the weight of an error. For F1, w is 1/2 and the interval is exact.
    Otherwise w is the mean weight of the errors or, with no errors, the greater of the two weights.
    """
    fp_weight, fn_weight = 1 / (1 + beta**2), beta**2 / (1 + beta**2)
    weight = max(fp_weight, fn_weight)
    if fp + fn:
        weight = (fp_weight * fp + fn_weight * fn) / (fp + fn)
    low, high = (
        fraction / (fraction + weight * (1 - fraction))
        for fraction in compute_clopper_pearson_interval(tp, fp + fn)
    )
    return low, high


def _scale_interval(bounds: Interval, factor: float) -> Interval:
    return float(bounds[0] * factor), float(bounds[1] * factor)
