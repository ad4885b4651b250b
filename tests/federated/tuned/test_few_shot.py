"""Few-shot training among many hidden positives."""

import numpy as np
import pytest
from fixture_corpus import generate_fixture_corpus
from scipy.stats import norm

from chatcore.corpus.corpus import Labels
from federated.config import FewShotConfig
from federated.tuned import few_shot
from groomwatch.ranking.model_predictions import ModelPredictions

NEGATIVE_LEVELS = norm.ppf(np.linspace(0.001, 0.999, 940))


@pytest.mark.parametrize(
    ("levels", "known_rank_fraction", "known_z_score", "expected"),
    [
        (np.append(NEGATIVE_LEVELS, [12] * 60), 0.03, 10, 0.06),
        (np.append(NEGATIVE_LEVELS, [5] * 60), 0.001, 10, 0.007),  # The known positives score far higher.
        (NEGATIVE_LEVELS, 0.3, 0.5, 0.015),
        (np.append(NEGATIVE_LEVELS, [30] * 400), 0.15, 10, 0.15),
        (np.zeros(500), 0, 0, 0.005),
    ],
    ids=["separated", "hard negatives", "weak model", "capped", "constant"],
)
def test_estimate_alert_rate_matches_worked_values(levels, known_rank_fraction, known_z_score, expected):
    rate = few_shot.estimate_alert_rate(levels, np.full(3, known_rank_fraction), np.full(3, known_z_score))
    assert rate == pytest.approx(expected)


@pytest.mark.slow
def test_few_shot_seven_cases_among_hidden_positives_finds_most(test_data, tiny_encoder):
    """6% of the background is positive, so an alert rate of 1.5% could find only a quarter of them."""
    corpus, labels = generate_fixture_corpus("train", 600)
    known = Labels(frozenset(sorted(labels.authors)[:7]))
    detector = few_shot.train(corpus, known, FewShotConfig(encoder=tiny_encoder))
    is_warned = ModelPredictions(detector, test_data[0]).latencies > 0
    is_positive = test_data[1].mark_positive_conversations(test_data[0])
    assert is_warned[is_positive].mean() >= 0.8
    assert is_warned[~is_positive].mean() <= 0.03
