"""Aggregate metrics over the runs of one system, which differ only in seed or privacy noise."""

from collections.abc import Mapping, Sequence

import numpy as np

from chatcore.arrays import Floats
from chatcore.evaluation.bootstrap import Draws
from chatcore.evaluation.metrics import divide_safely
from chatcore.evaluation.reports import Scores
from chatcore.evaluation.runs import RunData


def average_draws(seed_draws: Sequence[Mapping[str, Draws]]) -> dict[str, Draws]:
    """Average the entries that all seeds have. Each metric is averaged over the seeds where it is not NaN."""

    def compute_mean(draws: Floats) -> Floats:
        return divide_safely(np.nansum(draws, axis=0), np.sum(~np.isnan(draws), axis=0), np.nan)

    return {
        name: {key: compute_mean(np.array([seed[name][key] for seed in seed_draws])) for key in draws}
        for name, draws in seed_draws[0].items()
        if all(name in seed for seed in seed_draws)
    }


def average_timings(runs: Sequence[RunData]) -> dict[str, float]:
    """Return each timing's mean over the runs that recorded it."""
    timings = [run.info.timings for run in runs]
    keys = dict.fromkeys(key for timing in timings for key in timing)
    return {key: float(np.mean([timing[key] for timing in timings if key in timing])) for key in keys}


def get_point_estimates(draws: Draws) -> Scores:
    """Return each metric's value on the corpus itself, or None where it is undefined."""
    return {key: None if np.isnan(values[0]) else float(values[0]) for key, values in draws.items()}


def compute_standard_deviation(values: Sequence[float]) -> float | None:
    """Return the sample standard deviation of the values that are not NaN, if there are two or more."""
    defined = [value for value in values if not np.isnan(value)]
    return float(np.std(defined, ddof=1)) if len(defined) > 1 else None
