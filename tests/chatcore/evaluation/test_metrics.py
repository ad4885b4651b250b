import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve as sklearn_curve

from chatcore.evaluation import metrics
from chatcore.evaluation.bootstrap import (
    Bootstrap,
    apply_holm_correction,
    compute_p_value,
    compute_percentile_interval,
    split_oversized_clusters,
)


def test_compute_set_metrics_peersman_counts_give_official_scores():
    authors = metrics.compute_set_metrics(np.array(152), np.array(170 - 152), np.array(254), "f05")
    assert authors["f05"] == pytest.approx(0.8137, abs=5e-5)
    assert metrics.compute_f_score(np.array(1688 / 4717), np.array(0.261), 3) == pytest.approx(
        0.268, abs=5e-4
    )


def test_compute_set_metrics_without_flags_returns_zero():
    scores = metrics.compute_set_metrics(np.array(0), np.array(0), np.array(5))
    assert (scores["precision"], scores["recall"], scores["f1"], scores["fn"]) == (0, 0, 0, 5)


@pytest.mark.parametrize(("latency", "expected"), [(1, 0), (5, 1 - 0.97532), (90, 0.5)])
def test_compute_latency_penalty_known_latency_matches_protocol(latency, expected):
    assert metrics.compute_latency_penalty(latency) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_compute_weighted_quantile_random_weights_matches_numpy(level):
    rng = np.random.default_rng(0)
    values, weights = rng.integers(5, 99, 6), rng.poisson(0.6, (6, 300)).astype(np.uint8)
    expected = [np.quantile(np.repeat(values, c), level) if c.any() else np.nan for c in weights.T]
    assert np.isnan(expected).any()
    np.testing.assert_allclose(metrics.compute_weighted_quantile(values, weights, level), expected)


def test_compute_precision_at_prevalence_paper_rates_match_hand_computation():
    assert metrics.compute_precision_at_prevalence(0.001, np.array(0.78), np.array(0.01)) == pytest.approx(
        0.0724, abs=1e-4
    )


@pytest.mark.parametrize(("events", "trials"), [(0, 299), (3, 40), (7, 7)])
def test_compute_rate_upper_bound_known_counts_match_scipy(events, trials):
    expected = binomtest(events, trials, alternative="less").proportion_ci().high
    assert metrics.compute_rate_upper_bound(events, trials) == pytest.approx(expected)


def test_compute_precision_recall_curve_random_scores_match_sklearn():
    rng = np.random.default_rng(1)
    positive = rng.random(400) < 0.2
    scores = np.round(rng.random(400) + positive / 3, 2)
    precision, recall, _ = sklearn_curve(positive, scores)
    curve = metrics.compute_precision_recall_curve(scores, positive)
    assert set(curve) <= set(zip(recall, precision, strict=True))
    assert {r for r, _ in curve} == set(recall) - {0}


def test_apply_holm_correction_known_values_match_hand_computation():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_compute_p_value_extreme_differences_reach_bounds():
    assert compute_p_value(np.ones(1000)) == 2 / 1000
    assert compute_p_value(np.zeros(1000)) == 1


def test_compute_percentile_interval_of_count_matches_binomial():
    draws = Bootstrap(np.arange(1000), 2000).count_items(np.arange(300))
    assert draws[0] == 300
    assert compute_percentile_interval(draws) == pytest.approx((272, 329), abs=3)


def test_bootstrap_grouped_conversations_share_weights():
    bootstrap = Bootstrap(np.array([0, 1, 0, 2]), 50)
    weights = bootstrap.get_weights(np.arange(4))
    assert (weights[0] == weights[2]).all()
    assert (weights[[0, 1, 3]].sum(axis=0) == 3).all()
    assert (bootstrap.count_items(np.array([0, 0, 2, 3])) == 3 * weights[0] + weights[3]).all()


def test_split_oversized_clusters_keeps_small_clusters():
    groups, split_count = split_oversized_clusters(np.repeat([0, 1, 2], [150, 300, 2]))
    assert split_count == 300
    assert sorted(np.bincount(groups)) == [1] * 300 + [2, 150]
