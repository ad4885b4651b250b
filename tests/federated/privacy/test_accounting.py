"""ε against dp-accounting and Opacus, which is an independent implementation."""

import math
import subprocess
import sys

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, get_epsilon_gaussian
from dp_accounting.pld import PLDAccountant
from opacus.accountants import PRVAccountant

from federated.privacy.accounting import GaussianReleases, calibrate_noise_multiplier, compute_total_epsilon

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(20))
def test_total_epsilon_of_single_release_matches_exact_value_from_above(seed):
    rng = np.random.default_rng(seed)
    noise, delta = 10 ** rng.uniform(-1, 3), 10 ** rng.uniform(-12, -3)
    expected = get_epsilon_gaussian(noise, delta)
    assert (
        expected - 1e-10
        <= compute_total_epsilon([GaussianReleases(noise, 1.0, 1)], delta)
        <= expected * (1 + 1e-6) + 1e-8
    )


def test_total_epsilon_with_mixed_noise_matches_other_accountants():
    history = [GaussianReleases(20.0, 1.0, 30), GaussianReleases(5.0, 1.0, 2)]
    pld_accountant, prv_accountant = PLDAccountant(), PRVAccountant()
    for releases in history:
        pld_accountant.compose(GaussianDpEvent(releases.noise_multiplier), releases.steps)
    prv_accountant.history = history
    assert compute_total_epsilon(history, 1e-5) == pytest.approx(pld_accountant.get_epsilon(1e-5), rel=1e-4)
    with np.errstate(divide="ignore"):
        assert compute_total_epsilon(history, 1e-5) == pytest.approx(
            prv_accountant.get_epsilon(1e-5), rel=0.01
        )


def test_total_epsilon_with_very_large_noise_is_zero():
    assert compute_total_epsilon([GaussianReleases(1e6, 1.0, 1)], 1e-5) == 0


def compute_opacus_bounds(history, delta, error):
    """Return Opacus's lower bound, estimate and upper bound of the true ε."""
    accountant = PRVAccountant()
    accountant.history = history
    return accountant._get_dprv(error, delta / 1000).compute_epsilon(delta, delta / 1000, error)


def draw_history(seed):
    rng = np.random.default_rng(seed)
    history = [
        GaussianReleases(
            10 ** rng.uniform(-0.1, 1), 10 ** rng.uniform(-2, -0.2), int(10 ** rng.uniform(0, 2.3))
        )
        for _ in range(1 + seed % 2)
    ]
    return history, 10 ** rng.uniform(-9, -4)


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize("seed", range(8))
def test_total_epsilon_with_sampling_is_within_opacus_bounds(seed):
    history, delta = draw_history(seed)
    epsilon = compute_total_epsilon(history, delta)
    lower, _, upper = compute_opacus_bounds(history, delta, epsilon / 300)
    assert lower <= epsilon <= upper * 1.005


@pytest.mark.parametrize("seed", range(8))
def test_total_epsilon_with_sampling_is_not_below_finer_grid(seed):
    history, delta = draw_history(seed)
    epsilon = compute_total_epsilon(history, delta)
    accountant = PLDAccountant(value_discretization_interval=epsilon / 20_000)
    for noise_multiplier, sample_rate, steps in history:
        accountant.compose(PoissonSampledDpEvent(sample_rate, GaussianDpEvent(noise_multiplier)), steps)
    expected = accountant.get_epsilon(delta)
    assert expected * (1 - 1e-6) <= epsilon <= expected * 1.01


@pytest.mark.parametrize("delta", [1e-5, 1e-12])
@pytest.mark.parametrize(("noise_multiplier", "steps"), [(0.05, 1), (0.5, 3), (5.0, 100), (3000.0, 100)])
def test_total_epsilon_with_sample_rate_near_one_is_not_below_closed_form(noise_multiplier, steps, delta):
    expected = get_epsilon_gaussian(noise_multiplier / math.sqrt(steps), delta)
    assert compute_total_epsilon(
        [GaussianReleases(noise_multiplier, 1 - 1e-12, steps)], delta
    ) >= expected * (1 - 1e-6)


def test_total_epsilon_without_noise_is_infinite():
    assert compute_total_epsilon([GaussianReleases(0.0, 0.1, 10)], 1e-5) == math.inf


@pytest.mark.parametrize("epsilon", [0.01, 1, 200])
def test_noise_for_with_sampling_spends_requested_epsilon(epsilon):
    noise_multiplier = calibrate_noise_multiplier(epsilon, 1e-5, 0.1, 100)
    assert (
        0.995 * epsilon
        <= compute_total_epsilon([GaussianReleases(noise_multiplier, 0.1, 100)], 1e-5)
        <= epsilon
    )


def test_total_epsilon_leaves_torch_and_root_logger_untouched():
    code = f"""
import logging, sys
from federated.privacy import accounting
accounting.{compute_total_epsilon.__name__}([accounting.{GaussianReleases.__name__}(1.0, 0.1, 100)], 1e-5)
assert "torch" not in sys.modules
assert not logging.getLogger().handlers
"""
    subprocess.run([sys.executable, "-c", code], check=True)
