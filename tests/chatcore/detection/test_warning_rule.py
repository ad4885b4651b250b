from itertools import pairwise

import numpy as np
import pytest

from chatcore.arrays import compute_offsets
from chatcore.detection.model_files import Thresholds
from chatcore.detection.warning_rule import (
    compute_warning_latencies,
    compute_warning_levels,
    score_decisive_windows,
)
from chatcore.detection.windows import (
    apply_length_penalty,
    compute_length_increments,
    compute_window_positions,
    compute_window_starts,
)


def compute_reference_latency(scores, threshold, skepticism):
    for position in range(1, len(scores) + 1):
        if sum(score >= threshold for score in scores[:position][-10:]) >= skepticism:
            return position
    return 0


def generate_scores(seed):
    rng = np.random.default_rng(seed)
    offsets = compute_offsets(rng.integers(0, 40, size=60))
    return rng.random(offsets[-1]).round(1), offsets, rng.choice([0.3, 0.5, 0.8]), int(rng.integers(1, 11))


def test_window_starts_cover_50_messages_within_conversation():
    assert compute_window_starts(np.array([0, 52, 52, 54])).tolist() == [0] * 50 + [1, 2, 52, 52]


def test_apply_length_penalty_late_windows_have_lower_odds():
    scores, positions = np.array([0.3, 0.5, 0.8, 0, 1]), np.array([10, 20, 40, 40, 40])
    penalized = apply_length_penalty(scores, positions, Thresholds(usual_length=10, length_penalty=2))
    assert penalized == pytest.approx([0.3, 1 / 5, 4 / 20, 0, 1])
    assert penalized[0] == 0.3
    assert penalized[4] < 1


def test_apply_length_penalty_zero_penalty_returns_input():
    scores = np.array([0.3, 0.5, 0.8, 0, 1])
    assert apply_length_penalty(scores, np.array([10, 20, 40, 40, 40]), Thresholds(usual_length=10)) is scores


@pytest.mark.parametrize(
    ("scores", "latency"),
    [
        ([0.5] * 5, 5),
        ([1] * 4, 0),
        ([1] * 4 + [0] * 5 + [1], 10),
        ([1] * 4 + [0] * 6 + [1], 0),
        ([np.nan] + [1] * 5, 6),
    ],
)
def test_warning_latencies_five_of_last_ten_positive_warn(scores, latency):
    assert compute_warning_latencies(np.array(scores), np.array([0, len(scores)]), 0.5).tolist() == [latency]


@pytest.mark.parametrize("seed", range(12))
def test_warning_functions_random_scores_match_reference(seed):
    scores, offsets, threshold, skepticism = generate_scores(seed)
    expected = [
        compute_reference_latency(scores[start:end], threshold, skepticism)
        for start, end in pairwise(offsets)
    ]
    assert compute_warning_latencies(scores, offsets, threshold, skepticism).tolist() == expected
    assert (compute_warning_levels(scores, offsets, skepticism) >= threshold).tolist() == [
        bool(latency) for latency in expected
    ]
    partial_scores = score_decisive_windows(scores.__getitem__, offsets, threshold, skepticism)
    assert compute_warning_latencies(partial_scores, offsets, threshold, skepticism).tolist() == expected


def test_score_decisive_windows_skips_windows_that_cannot_change_warning():
    scores = score_decisive_windows(lambda windows: (windows >= 100) * 1.0, np.array([0, 100, 200]), 0.5)
    assert np.isfinite(scores[:100]).sum() == 60
    assert np.flatnonzero(np.isfinite(scores[100:])).tolist() == [0, 1, 2, 3, 4]


def test_length_increments_filler_adds_one_sixteenth():
    lengths = compute_length_increments(["see you there", "ok", "hahaha", "at noon", "ok"])
    assert compute_window_positions(np.array([0, 4, 5]), lengths).tolist() == [
        1,
        1.0625,
        1.125,
        2.125,
        0.0625,
    ]
