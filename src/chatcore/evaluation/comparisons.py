"""Paired differences between systems, on each task's primary metric."""

from collections.abc import Iterator, Sequence

import numpy as np

from chatcore.arrays import Floats
from chatcore.evaluation.bootstrap import (
    Draws,
    apply_holm_correction,
    compute_p_value,
    compute_percentile_interval,
)
from chatcore.evaluation.reports import PRIMARY_METRICS, Comparison, SystemResult

ScoredSystems = Sequence[tuple[SystemResult, dict[str, Draws]]]
SystemDraws = tuple[SystemResult, Floats]  # A system and the draws of its primary metric.


def find_control(row: SystemResult, rows: Sequence[SystemResult]) -> SystemResult | None:
    """Return the row with this private row's configuration that was trained only on its public data."""

    def get_configuration(row: SystemResult) -> object:
        model = row.model
        return model and (model.preset, model.encoder, model.training.max_fpr, row.public_data)

    if not row.is_private or not row.public_data:
        return None
    return next(
        (other for other in rows if other.is_control and get_configuration(other) == get_configuration(row)),
        None,
    )


def compare_with_baselines(scored: ScoredSystems) -> list[Comparison]:
    """Compare each system with the first, and each private system with its control."""
    comparisons = []
    for task, entries in _group_by_task(scored):
        pairs = []
        for entry in entries:
            peers = _select_comparable(entry, entries, task)
            control = find_control(entry[0], [row for row, _ in peers])
            pairs += [
                (entry, other)
                for other in peers
                if other is not entry and (other is peers[0] or other[0] is control)
            ]
        comparisons += _run_paired_tests(task, pairs)
    return comparisons


def compare_with_best(scored: ScoredSystems) -> list[Comparison]:
    """Compare the best system with each of the others, in descending order of score."""
    comparisons = []
    for task, entries in _group_by_task(scored):
        ranked = sorted(entries, key=lambda entry: -entry[1][0])
        if ranked:
            best, *others = _select_comparable(ranked[0], ranked, task)
            comparisons += _run_paired_tests(task, [(best, other) for other in others])
    return comparisons


def _group_by_task(scored: ScoredSystems) -> Iterator[tuple[str, list[SystemDraws]]]:
    for task, metric in PRIMARY_METRICS.items():
        entries = [(row, tasks[task][metric]) for row, tasks in scored if task in tasks]
        yield task, [(row, draws) for row, draws in entries if not np.isnan(draws[0])]


def _select_comparable(entry: SystemDraws, entries: Sequence[SystemDraws], task: str) -> list[SystemDraws]:
    """Return the entries comparable with `entry`. Signatures in a report differ only for the early task."""
    return [other for other in entries if task != "early" or other[0].signature == entry[0].signature]


def _run_paired_tests(task: str, pairs: Sequence[tuple[SystemDraws, SystemDraws]]) -> list[Comparison]:
    differences = [system_draws - baseline_draws for (_, system_draws), (_, baseline_draws) in pairs]
    p_values = list(map(compute_p_value, differences))
    return [
        Comparison(
            task, row.name, other.name, float(draws[0]), compute_percentile_interval(draws), p_value, adjusted
        )
        for ((row, _), (other, _)), draws, p_value, adjusted in zip(
            pairs, differences, p_values, apply_holm_correction(p_values), strict=True
        )
    ]
