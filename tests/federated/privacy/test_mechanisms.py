import math

import numpy as np
import pytest
from msgspec import structs
from scipy import stats

from chatcore.corpus.corpus import Corpus, Labels
from federated.privacy.accounting import calibrate_noise_multiplier
from federated.privacy.clipping import ClippedSum
from federated.privacy.inversion import compute_critical_etas, compute_inversion_rates
from federated.privacy.mechanisms import (
    DpFedAvg,
    DpSgd,
    LocalTraining,
    Mechanism,
    MetricPrivacy,
)
from federated.privacy.randomness import SecureRandom
from federated.simulation.server import Server
from federated.simulation.simulator import simulate_rounds

pytestmark = pytest.mark.slow

COMMON_FIELDS = {
    "clients": 100,
    "rounds": 30,
    "client_rate": 0.5,
    "local": LocalTraining(),
    "update_bound": 2.0,
}
MECHANISMS = [
    Mechanism(**COMMON_FIELDS),
    MetricPrivacy(**COMMON_FIELDS, eta=5),
    DpSgd(**COMMON_FIELDS, clip=1, noise_multiplier=1, max_participation=3),
    DpFedAvg(**COMMON_FIELDS, noise_multiplier=1),
    DpFedAvg(**COMMON_FIELDS, noise_multiplier=1, quantile=0.5),
]


def test_secure_random_samples_are_independent_with_stated_distribution():
    rng = SecureRandom(0)
    normal = rng.normal(3, 70_001)
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert stats.kstest(rng.uniform(50_000), "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(normal)[np.triu_indices(3, 1)]).max() < 0.015


def test_secure_random_with_same_seed_repeats():
    assert (SecureRandom(0).normal(3, 70_001) == SecureRandom(0).normal(3, 70_001)).all()


def test_secure_random_unseeded_or_spawned_gives_distinct_streams():
    rng = SecureRandom(0)
    draws = [stream.uniform(1)[0] for stream in (SecureRandom(), SecureRandom(), rng.spawn(), rng.spawn())]
    assert len(set(draws)) == 4


def test_dpfedavg_aggregate_divides_clipped_sum_by_expected_cohort_size():
    updates = np.array([[[6, 8]], [[0.3, 0]], [[0, 0]], [[np.nan, 1]]], np.float32)
    mean, _ = DpFedAvg(**COMMON_FIELDS, noise_multiplier=0).aggregate(
        [ClippedSum.from_updates(updates, 2.0)], (1, 2), 2.0, SecureRandom(0)
    )
    np.testing.assert_allclose(mean, [[1.5 / 50, 1.6 / 50]], rtol=1e-6)


def test_dpfedavg_aggregate_with_no_updates_adds_noise():
    mean, _ = DpFedAvg(**COMMON_FIELDS, noise_multiplier=3).aggregate([], (1, 20_000), 2.0, SecureRandom(0))
    assert mean.std() == pytest.approx(3 * 2 / 50, rel=0.02)


def test_adaptive_clipping_count_and_sum_share_one_budget():
    mechanism, rng = DpFedAvg(**COMMON_FIELDS, noise_multiplier=1, quantile=0.5), SecureRandom(0)
    means, bounds = zip(*(mechanism.aggregate([], (1, 200), 1.0, rng) for _ in range(3000)), strict=True)
    sum_noise_std = np.std(means) * 50
    count_noise_std = np.log(bounds).std() / 0.2 * 50 / 0.5
    assert (sum_noise_std**-2 + count_noise_std**-2) ** -0.5 == pytest.approx(1, abs=0.004)


@pytest.mark.parametrize("norm", [0.1, 30])
def test_adaptive_clipping_count_has_accounted_sensitivity(norm):
    """The count's noise is calibrated to a change of 0.5, whether the client becomes absent or empty."""
    mechanism = DpFedAvg(**COMMON_FIELDS, noise_multiplier=0, quantile=0.5)

    def compute_count(*norms):
        bound = mechanism.aggregate(
            [ClippedSum.from_updates(np.reshape(norms, (-1, 1)), 2.0)], (1,), 2.0, SecureRandom(0)
        )[1]
        return math.log(bound / 2) / -0.2 * 50

    assert compute_count(1.0, 0.0) == compute_count(1.0) == pytest.approx(0.5)
    assert abs(compute_count(1.0, norm) - compute_count(1.0, 0.0)) == pytest.approx(0.5)


@pytest.mark.parametrize("bound", [0.5, 20])
def test_adaptive_bound_from_either_side_converges_to_quantile(bound):
    mechanism, rng = DpFedAvg(**COMMON_FIELDS, noise_multiplier=0.01, quantile=0.8), SecureRandom(0)
    for _ in range(300):
        _, bound = mechanism.aggregate(
            [ClippedSum.from_updates(np.linspace(0.1, 5, 50).reshape(50, 1, 1), bound)], (1, 1), bound, rng
        )
    assert bound == pytest.approx(4, abs=0.15)


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("value", [0, 3e38, np.inf, np.nan])
def test_server_step_with_extreme_update_changes_model_within_bound(mechanism, value):
    def train_model(update_value):
        server = Server(mechanism, np.zeros((1, 4), np.float32))
        server.run_round(
            [np.zeros((49, 1, 4), np.float32), np.full((1, 1, 4), update_value, np.float32)], SecureRandom(0)
        )
        server.run_round([], SecureRandom(1))
        return server.model

    assert np.linalg.norm(train_model(value) - train_model(0)) <= 2 / 50 + 1e-3


def test_simulation_with_participation_cap_never_exceeds_it(make_population):
    server = Server(MECHANISMS[2], np.zeros((1, 9), np.float32))
    history = simulate_rounds(server, make_population(clients=100), SecureRandom(0))
    assert np.bincount(np.concatenate(history)).tolist() == server.state.participations.tolist() == [3] * 100
    assert len(history[-1]) == 0
    assert np.isfinite(server.model).all()


def test_multivariate_laplace_has_gamma_radius_and_uniform_direction():
    noise = SecureRandom(0).multivariate_laplace(20_000, 6)
    assert stats.kstest(np.linalg.norm(noise, axis=1), stats.gamma(6).cdf).pvalue > 0.01
    np.testing.assert_allclose(np.cov(noise.T), 7 * np.eye(6), atol=0.3)


def test_metric_noise_with_several_vectors_per_record_divides_eta():
    noise = MECHANISMS[1].add_vector_noise(np.zeros((6000, 8)), np.arange(6000) // 3, SecureRandom(0))
    assert np.linalg.norm(noise, axis=1).mean() == pytest.approx(8 / (5 / 3), rel=0.02)


def test_randomised_response_on_authors_flips_at_rate_of_epsilon():
    names = [str(number) for number in range(20_000)]
    corpus, mechanism = (
        Corpus.from_columns(names, names, names),
        MetricPrivacy(**COMMON_FIELDS, eta=5, label_epsilon=math.log(3)),
    )
    reported = mechanism.protect_labels(
        corpus, Labels(frozenset(names[:10_000])), SecureRandom(0)
    ).mark_target_authors(corpus)
    assert (reported[:10_000].mean(), reported[10_000:].mean()) == pytest.approx((0.75, 0.25), abs=0.015)


def test_inversion_rates_match_a_plain_nearest_neighbour_attack():
    points = np.random.default_rng(0).normal(size=(300, 12)).astype(np.float32) / 8
    rates, originals = compute_inversion_rates(compute_critical_etas(points, 0)), np.arange(3000) % 300
    for eta in (5, 20, 40):
        noised = points[originals] + SecureRandom(eta).multivariate_laplace(3000, 12) / eta
        nearest = np.linalg.norm(noised[:, None] - points, axis=2).argmin(axis=1)
        assert rates[eta] == pytest.approx(np.mean(nearest == originals), abs=0.04)


def test_randomised_response_on_verdicts_flips_them_and_reports_no_author():
    names = [str(number) for number in range(9000)]
    corpus, mechanism = (
        Corpus.from_columns(names, names, names),
        MetricPrivacy(**COMMON_FIELDS, eta=5, label_epsilon=math.log(3)),
    )
    verdicts = Labels(frozenset("0"), confirmed=frozenset(names[:3000]), cleared=frozenset(names[3000:6000]))
    reported = mechanism.protect_labels(corpus, verdicts, SecureRandom(0))
    assert reported.mark_positive_conversations(corpus).reshape(3, -1).mean(axis=1) == pytest.approx(
        [0.75, 0.25, 0], abs=0.03
    )
    assert not reported.authors
    assert reported.confirmed | reported.cleared == set(names[:6000])


@pytest.mark.parametrize(("epsilon", "delta", "steps"), [(0.01, 0.01, 1), (0.5, 0.3, 4)])
def test_noise_calibration_with_large_delta_matches_exact_gaussian_curve(epsilon, delta, steps):
    """Balle and Wang, arXiv:1805.06530, theorem 8."""
    mu = math.sqrt(steps) / calibrate_noise_multiplier(epsilon, delta, 1.0, steps)
    exact = stats.norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * stats.norm.cdf(-mu / 2 - epsilon / mu)
    assert 0.95 * delta <= exact <= delta


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_sum_noise_std_of_each_mechanism_matches_measurement(mechanism):
    local, rng = LocalTraining(steps=3, learning_rate=0.2, batch_rate=0.5), SecureRandom(0)
    mechanism = structs.replace(mechanism, local=local)
    total = local.step_size * sum(
        mechanism.add_gradient_noise(np.zeros(20_000), rng, clients=50) for _ in range(3)
    )
    mean, _ = mechanism.aggregate([ClippedSum(total, np.ones(50))], total.shape, 2.0, rng)
    assert 100 * mean.std() == pytest.approx(mechanism.compute_sum_noise_std(2.0), rel=0.02)
