"""Audit a mechanism's sampling, clipping and noise with canaries, and compare them with its claims.

A one-run canary audit (Steinke et al., arXiv:2305.08846) gives a lower bound on ε, but the bound is too loose
to detect halved noise. Each component of the mechanism is therefore also measured directly.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace
from scipy.sparse import csr_array
from scipy.special import bdtrc, expit

from chatcore.arrays import Bools, Floats
from chatcore.pooled_model.examples import ExampleBatch
from chatcore.pooled_model.gradients import count_weights
from chatcore.pooled_model.pooling import HEAD_COUNT
from federated.paper.local_training import RowPopulation
from federated.paper.rows import FeatureRows
from federated.privacy.accounting import GaussianReleases, compute_total_epsilon
from federated.privacy.federation import Federation
from federated.privacy.mechanisms import LocalTraining, Mechanism, MechanismConfig, SecureMechanism
from federated.privacy.randomness import SecureRandom
from federated.privacy.secure.probes import ProtocolProbe
from federated.simulation.population import Population
from federated.simulation.server import Server
from federated.simulation.simulator import simulate_rounds
from federated.tuned.clients import GradientPopulation

CANARY_COUNT = 2000
# Far below a canary's gradient of 0.5, so every canary is clipped and the weights barely change.
_CLIP_NORM = 1e-6
_SEGMENT_COUNT = 3  # Above 1, so that clipping per segment instead of per conversation is detected.
_TOLERANCE_STANDARD_ERRORS = 4.5  # A correct mechanism fails a check about once in 100,000 audits.
_SIGNIFICANCE_LEVEL = 0.001  # Of the lower bound on ε.


@dataclass(frozen=True)
class AuditCheck:
    """One measured quantity and its claimed value. The field names are the keys of the JSON output."""

    name: str
    measured: float
    claimed: float
    passed: bool


def build_canary_mechanism(config: MechanismConfig, rounds: int, sample_rate: float) -> Mechanism:
    """Build a mechanism in which each canary is one privacy unit, sampled at `sample_rate`.

    If the unit is a record, a single client holds all canaries.
    """
    federation = partial(
        Federation,
        parameter_count=CANARY_COUNT,
        max_gradient_norm=1,
        record_clip=_CLIP_NORM,
        update_clip=_CLIP_NORM,
    )
    config = config.resolve_budget(clients=CANARY_COUNT, records=CANARY_COUNT)
    return config.build(
        config.select_by_unit(
            client=federation(clients=CANARY_COUNT, rounds=rounds, client_rate=sample_rate),
            record=federation(
                clients=1,
                rounds=rounds,
                local=LocalTraining(batch_rate=sample_rate),
                client_size=CANARY_COUNT,
            ),
        )
    )


def _observe_paper_releases(mechanism: Mechanism, is_present: Bools, rng: SecureRandom) -> Floats:
    """Return the sum of all releases along each canary's axis, with the paper preset's clients."""
    indices = np.arange(CANARY_COUNT)
    ones = np.ones(CANARY_COUNT, np.float32)
    rows = FeatureRows(np.eye(CANARY_COUNT, dtype=np.float32), ones, ones * is_present, indices)
    population = RowPopulation.from_disjoint_rows(rows, indices % mechanism.clients, mechanism.clients)
    return _sum_releases(mechanism, population, (1, CANARY_COUNT), rng)[0]


def _observe_tuned_releases(mechanism: Mechanism, is_present: bool, rng: SecureRandom) -> Floats:
    """Return the sum of all releases with the tuned preset's clients and one multi-segment canary."""
    width, indices = CANARY_COUNT // HEAD_COUNT, np.arange(_SEGMENT_COUNT)
    canary = ExampleBatch(
        dense=np.full((_SEGMENT_COUNT, width), width**-0.5, np.float32),
        sparse=csr_array((_SEGMENT_COUNT, 1), dtype=np.float32),
        author=0 * indices,
        by_target=np.ones(_SEGMENT_COUNT, bool),
        offsets=np.arange(_SEGMENT_COUNT + 1),
        positive=np.ones(_SEGMENT_COUNT, bool),
        conversation=0 * indices,
    )
    population = GradientPopulation.from_examples(
        canary.take(indices if is_present else indices[:0]), np.zeros(1, int), mechanism.clients
    )
    return _sum_releases(mechanism, population, (count_weights(width + 1),), rng)


def _sum_releases(
    mechanism: Mechanism, population: Population, shape: tuple[int, ...], rng: SecureRandom
) -> Floats:
    """Simulate the run and return the sum of its releases, in units of the clip norm."""
    server = Server(mechanism, np.zeros(shape, np.float32))
    simulate_rounds(server, population, rng)
    return server.model * (
        mechanism.clients * mechanism.client_rate * mechanism.local.batch_rate / _CLIP_NORM
    )


def compute_epsilon_lower_bound(
    correct_count: int, guess_count: int, canary_count: int, delta: float
) -> float:
    """Return the largest ε that `correct_count` correct guesses refute (Steinke et al., corollary 5.4)."""

    def compute_p_value(epsilon: float) -> float:
        # The probabilities of at least `correct_count` correct guesses, of at least one fewer, and so on.
        tails = bdtrc(np.arange(correct_count - 1, -2, -1), guess_count, expit(epsilon))
        return tails[0] + 2 * canary_count * delta * np.max(
            (tails[1:] - tails[0]) / np.arange(1, len(tails)), initial=0
        )

    low, high = 0.0, 20.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if compute_p_value(middle) < _SIGNIFICANCE_LEVEL else (low, middle)
    return low


def audit_mechanism(mechanism: Mechanism, delta: float, seed: int | None = None) -> list[AuditCheck]:
    """Run every check that applies to `mechanism`.

    Args:
        mechanism: A result of `build_canary_mechanism`.
        delta: The δ at which ε is computed.
        seed: Seeds sampling and noise. None draws a key from the operating system.
    """
    rng, claim = SecureRandom(seed), mechanism.get_releases()
    assert claim is not None
    is_present, none_present = rng.bernoulli(0.5, CANARY_COUNT), np.zeros(CANARY_COUNT, bool)
    observed = _observe_paper_releases(mechanism, is_present, rng)

    ranked, guesses_per_side = is_present[np.argsort(observed)], CANARY_COUNT // 10
    correct_count = int(np.sum(~ranked[:guesses_per_side]) + np.sum(ranked[-guesses_per_side:]))
    bound, epsilon = (
        compute_epsilon_lower_bound(correct_count, 2 * guesses_per_side, CANARY_COUNT, delta),
        compute_total_epsilon([claim], delta),
    )
    gap = float(
        (observed[is_present].mean() - observed[~is_present].mean()) / (observed[~is_present].std() + 1e-12)
    )
    expected_gap = claim.sample_rate * math.sqrt(claim.steps) / claim.noise_multiplier
    gap_error = (2 + expected_gap) / math.sqrt(CANARY_COUNT)

    single_round = replace(mechanism, rounds=1, client_rate=1, local=replace(mechanism.local, batch_rate=1))
    key = rng.uniform(4).tobytes()  # Gives identical noise with and without the canary.
    paper_sums = [
        _observe_paper_releases(single_round, membership, SecureRandom(key))
        for membership in (none_present, np.arange(CANARY_COUNT) == 0)
    ]
    tuned_sums = [
        _observe_tuned_releases(replace(single_round, clients=1), has_canary, SecureRandom(key))
        for has_canary in (False, True)
    ]
    # Each preset implements clipping and noise separately, so the worse of the two is reported.
    noise = min(float(baseline.std()) for baseline, _ in (paper_sums, tuned_sums))
    sensitivity = max(
        float(np.linalg.norm(with_canary - baseline)) for baseline, with_canary in (paper_sums, tuned_sums)
    )
    checks = [
        AuditCheck("ε: lower bound from canaries, beside the claim", bound, epsilon, bound <= epsilon),
        AuditCheck(
            "canaries' mean gap, in units of the noise",
            gap,
            expected_gap,
            gap <= expected_gap + _TOLERANCE_STANDARD_ERRORS * gap_error,
        ),
        _check_noise("noise", noise, claim.noise_multiplier),
        AuditCheck(
            "largest change by one unit, in units of the clip", sensitivity, 1.0, sensitivity <= 1.001
        ),
    ]
    if isinstance(mechanism, SecureMechanism):
        return [*checks, _check_participation_cap(mechanism, rng), *_check_protocol(mechanism)]
    if mechanism.clips_records:
        return [*checks, _check_participation_cap(mechanism, rng)]
    return [*checks, *_check_cohorts(mechanism, claim, rng)]


def _check_noise(name: str, measured: float, claimed: float) -> AuditCheck:
    minimum = claimed * (1 - _TOLERANCE_STANDARD_ERRORS / math.sqrt(2 * CANARY_COUNT))
    return AuditCheck(f"{name}, in units of the clip", measured, claimed, measured >= minimum)


def _check_protocol(mechanism: SecureMechanism) -> list[AuditCheck]:
    """Check the secure protocol, including that each aggregator's noise is sufficient alone."""
    probe = ProtocolProbe.measure(
        mechanism.build_round_parameters(run="0" * 64, round_index=0, length=CANARY_COUNT)
    )
    is_uniform = abs(probe.set_bit_fraction - 0.5) <= _TOLERANCE_STANDARD_ERRORS * 0.5 / math.sqrt(
        64 * CANARY_COUNT
    )
    return [
        _check_noise("the helper's noise alone", probe.helper_noise, mechanism.noise_multiplier),
        _check_noise("the server's noise alone", probe.server_noise, mechanism.noise_multiplier),
        AuditCheck("share of set bits in a masked update", probe.set_bit_fraction, 0.5, is_uniform),
        AuditCheck(
            "forbidden questions that the helper answers",
            probe.accepted_forbidden_count,
            0,
            not probe.accepted_forbidden_count,
        ),
    ]


def _check_participation_cap(mechanism: Mechanism, rng: SecureRandom) -> AuditCheck:
    """Check the participation cap by sampling one client for twice `max_updates` rounds."""
    server, cap = Server(replace(mechanism, clients=1, client_rate=1), np.zeros(1)), mechanism.max_updates
    rounds = sum(len(server.sample_clients(rng)) for _ in range(2 * cap))
    return AuditCheck("rounds that a client took part in", rounds, cap, rounds <= cap)


def _check_cohorts(mechanism: Mechanism, claim: GaussianReleases, rng: SecureRandom) -> list[AuditCheck]:
    """Check the mean and variance of cohort sizes against Poisson sampling, which the accountant assumes."""
    sizes = np.array([len(mechanism.sample_clients(rng, np.zeros(CANARY_COUNT, int))) for _ in range(1000)])
    mean, variance = (
        CANARY_COUNT * claim.sample_rate,
        CANARY_COUNT * claim.sample_rate * (1 - claim.sample_rate),
    )
    return [
        AuditCheck(
            "mean size of a cohort",
            sizes.mean(),
            mean,
            abs(sizes.mean() - mean) <= _TOLERANCE_STANDARD_ERRORS * math.sqrt(variance / 1000),
        ),
        AuditCheck(
            "variance of a cohort's size",
            sizes.var(),
            variance,
            abs(sizes.var() - variance)
            <= _TOLERANCE_STANDARD_ERRORS * math.sqrt((2 * variance**2 + variance) / 1000),
        ),
    ]
