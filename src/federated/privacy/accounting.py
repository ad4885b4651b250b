"""ε for composed, Poisson-subsampled Gaussian releases: from dp-accounting, or a closed form."""

import math
from collections.abc import Iterable
from functools import cache
from types import ModuleType
from typing import NamedTuple

from chatcore.errors import InputError

# The paper's ε, and the customary δ for fewer than 100,000 units.
DEFAULT_EPSILON, DEFAULT_DELTA = 1.0, 1e-5
MIN_EPSILON = 0.01  # Below this, the noise destroys the signal and the accountant takes minutes.
MAX_EPSILON = 200
_BISECTION_STEPS = 30  # Narrows the interval of ε to a billionth of its width.
# Integer orders have a closed form. Fractional ones need a series, which logs warnings if it diverges.
_RDP_ORDERS = [2**exponent for exponent in range(1, 11)]
# Beyond these limits the privacy loss distribution (PLD) overflows, and the looser Rényi bound is used.
_MAX_PLD_EPSILON, _MIN_PLD_NOISE_MULTIPLIER = 1e4, 0.1
_RELATIVE_GRID_INTERVAL = 1 / 200  # The PLD's grid interval, in units of ε / √steps.


class GaussianReleases(NamedTuple):
    """`steps` Gaussian releases, each on a Poisson sample of the units."""

    noise_multiplier: float
    sample_rate: float
    steps: int

    def to_record_level(self) -> GaussianReleases:
        """Convert client-level releases to record-level ones.

        One record can reverse its client's update, so the sensitivity is twice the clip norm.
        """
        return GaussianReleases(self.noise_multiplier / 2, 1.0, self.steps)


def import_dp_accounting() -> ModuleType:
    """Import dp-accounting on demand, since that takes half a second."""
    import dp_accounting

    return dp_accounting


def compute_total_epsilon(history: Iterable[GaussianReleases], delta: float) -> float:
    """Return an upper bound on the composed ε of `history`, within about 1% of the true value."""
    return _compute_epsilon(tuple(releases for releases in history if releases.steps), delta)


def round_up_epsilon(epsilon: float) -> float:
    """Round ε up to the three decimals that are printed."""
    return math.ceil(epsilon * 1000) / 1000


@cache
def _compute_epsilon(history: tuple[GaussianReleases, ...], delta: float) -> float:
    if not history:
        return 0.0
    if all(releases.sample_rate == 1 and releases.noise_multiplier > 0 for releases in history):
        return _compute_gaussian_epsilon(
            math.sqrt(sum(entry.steps / entry.noise_multiplier**2 for entry in history)), delta
        )
    return _compute_sampled_epsilon(history, delta)


def _compute_sampled_epsilon(history: tuple[GaussianReleases, ...], delta: float) -> float:
    """Return the smallest of several upper bounds on ε, for adding or removing one unit.

    The Rényi bound sets the scale of the PLD's grid. A PLD is discretized pessimistically (Doroshenko et al.,
    arXiv:2207.04380), so it gives an upper bound on any grid. The grid is refined until it suits the bound.
    """
    dp_accounting_module = import_dp_accounting()
    event = dp_accounting_module.ComposedDpEvent(
        [
            dp_accounting_module.SelfComposedDpEvent(
                dp_accounting_module.PoissonSampledDpEvent(
                    sample_rate, dp_accounting_module.GaussianDpEvent(noise_multiplier)
                ),
                int(steps),
            )
            for noise_multiplier, sample_rate, steps in history
        ]
    )
    bound = float(dp_accounting_module.rdp.RdpAccountant(_RDP_ORDERS).compose(event).get_epsilon(delta))
    if bound > _MAX_PLD_EPSILON or any(
        entry.noise_multiplier < _MIN_PLD_NOISE_MULTIPLIER for entry in history
    ):
        return bound
    step_count, grid_scale = sum(entry.steps for entry in history), math.inf
    while bound > 0 and max(bound, MIN_EPSILON) < grid_scale / 2:
        grid_scale = max(bound, MIN_EPSILON)
        interval = grid_scale * _RELATIVE_GRID_INTERVAL / math.sqrt(step_count)
        accountant = dp_accounting_module.pld.PLDAccountant(value_discretization_interval=interval)
        bound = min(bound, float(accountant.compose(event).get_epsilon(delta)))
    return bound


def _compute_gaussian_epsilon(mu: float, delta: float) -> float:
    """Return ε for unsampled releases, which compose to one Gaussian mechanism.

    `mu` is its sensitivity in standard deviations. Its δ(ε) is exact (Balle and Wang 2018, theorem 8).
    """
    from scipy.special import log_ndtr

    def satisfies_delta(epsilon: float) -> bool:
        tail, other_tail = log_ndtr([mu / 2 - epsilon / mu, -mu / 2 - epsilon / mu])
        return math.exp(tail) * -math.expm1(min(epsilon + other_tail - tail, 0)) <= delta

    low, high = 0.0, mu**2 / 2 + mu * math.sqrt(-2 * math.log(delta))  # a Chernoff bound, which always holds
    if satisfies_delta(low):
        return low
    for _ in range(_BISECTION_STEPS):
        low, high = (low, middle) if satisfies_delta(middle := (low + high) / 2) else (middle, high)
    return high


@cache
def calibrate_noise_multiplier(epsilon: float, delta: float, sample_rate: float, steps: int) -> float:
    """Return a noise multiplier whose total ε is at most `epsilon`, and within 0.5% of it."""
    # The initial guess scales 3.7, the multiplier for one release at ε = 1 and δ = 1e-5.
    noise, target_epsilon = 1 + 3.7 * sample_rate * steps**0.5 / epsilon, 0.998 * epsilon
    low, high = 0.0, float("inf")
    for attempt in range(60):
        actual_epsilon = compute_total_epsilon([GaussianReleases(noise, sample_rate, steps)], delta)
        if 0.995 * epsilon <= actual_epsilon <= epsilon:
            return noise
        low, high = (noise, high) if actual_epsilon > epsilon else (low, noise)
        # ε is nearly inversely proportional to the noise. Bisection is the fallback.
        noise *= actual_epsilon / target_epsilon
        if not low < noise < high or (attempt >= 5 and high < float("inf")):
            noise = (low + high) / 2
    return high


def compute_default_delta(unit_count: int) -> float:
    """Return `DEFAULT_DELTA`, or the largest power of ten below 1 / `unit_count` if that is smaller."""
    return min(DEFAULT_DELTA, float(f"1e-{len(str(unit_count))}"))


def check_budget(epsilon: float, delta: float, unit_count: int) -> None:
    """Raise `InputError` if `epsilon` is out of range, or `delta` is not in [1e-12, 1 / `unit_count`)."""
    if not MIN_EPSILON <= epsilon <= MAX_EPSILON:
        raise InputError(f"--epsilon must be from {MIN_EPSILON} to {MAX_EPSILON}, not {epsilon:g}.")
    if not 1e-12 <= delta < 1 / unit_count:
        raise InputError(
            f"--delta must be from 1e-12 to below 1 / {unit_count:,}, the number of units, not {delta:g}."
        )
