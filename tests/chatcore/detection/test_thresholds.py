import numpy as np
import pytest
from scipy.stats import beta
from sklearn.metrics import fbeta_score

from chatcore.detection.thresholds import (
    compute_attainable_fpr,
    count_required_negatives,
    select_author_threshold,
    select_f_beta_threshold,
    select_fpr_threshold,
)
from chatcore.errors import InputError


@pytest.mark.parametrize("count", [299, 473, 1000, 9000])
def test_fpr_threshold_alarm_count_matches_clopper_pearson(count):
    negatives = np.random.default_rng(0).random(count)
    alarm_count = np.sum(negatives >= select_fpr_threshold(negatives, 0.01))
    assert (
        beta.ppf(0.95, alarm_count + 1, count - alarm_count)
        <= 0.01
        < beta.ppf(0.95, alarm_count + 2, count - alarm_count - 1)
    )


def test_fpr_threshold_holds_in_95_percent_of_samples():
    rng = np.random.default_rng(0)
    true_rates = np.array([1 - select_fpr_threshold(rng.random(630), 0.01) for _ in range(1000)])
    assert 0.93 <= np.mean(true_rates <= 0.01) <= 0.97


def test_fpr_threshold_too_few_negatives_raises_with_required_count():
    with pytest.raises(InputError, match=r"at least 299 negative .* has 298"):
        select_fpr_threshold(np.zeros(298), 0.01)


def test_attainable_fpr_needs_no_more_than_given_negatives():
    assert all(count_required_negatives(compute_attainable_fpr(count)) <= count for count in range(1, 400))


def test_fpr_threshold_tied_negatives_stay_below():
    assert select_fpr_threshold(np.full(1000, 0.25), 0.01) > 0.25


@pytest.mark.parametrize("seed", range(5))
def test_f_beta_threshold_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    scores = rng.random(60).round(1)
    positive = rng.random(60) < scores
    best_f_beta = max(fbeta_score(positive, scores >= threshold, beta=0.5) for threshold in set(scores))
    assert fbeta_score(
        positive, scores >= select_f_beta_threshold(scores, positive, 0.5), beta=0.5
    ) == pytest.approx(best_f_beta)


def test_author_threshold_scales_with_best_f05():
    scores = np.array([0.9, 0.8, 0.3, 0.1])
    assert select_author_threshold(scores, scores > 0.5) == pytest.approx(0.75 * 1 / 1.25)
    assert select_author_threshold(scores, scores == 0.3) == pytest.approx(0.75 * 1 / (0.25 + 3))
