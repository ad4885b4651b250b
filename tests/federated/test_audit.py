import json

import msgspec
import numpy as np
import pytest

from federated.audit import audit_mechanism, build_canary_mechanism, compute_epsilon_lower_bound
from federated.privacy.clipping import ClippedSum
from federated.privacy.mechanisms import CONFIGS, DpFedAvg, DpSgd

pytestmark = pytest.mark.slow


class ServerWithoutClip(DpFedAvg, frozen=True):
    """Clips to 1,000 times the norm that its noise is calibrated to."""

    def aggregate(self, sums, shape, bound, rng):
        return super().aggregate(
            [ClippedSum(1000 * part.total, part.norms) for part in sums], shape, bound, rng
        )


class ServerWithHalfNoise(DpFedAvg, frozen=True):
    def aggregate(self, batches, shape, bound, rng):
        halved = msgspec.structs.replace(self, noise_multiplier=self.noise_multiplier / 2)
        return DpFedAvg.aggregate(halved, batches, shape, bound, rng)


class ServerWithFixedCohorts(DpFedAvg, frozen=True):
    def sample_clients(self, rng, participations):
        return np.argsort(rng.uniform(self.clients))[: round(self.clients * self.client_rate)]


class ClientWithoutClip(DpSgd, frozen=True):
    def compute_clip_factors(self, norms):
        return np.ones_like(norms)


class ClientWithHalfNoise(DpSgd, frozen=True):
    def add_gradient_noise(self, gradient, rng, clients=1):
        return (gradient + super().add_gradient_noise(gradient, rng, clients)) / 2


class ClientWithoutCap(DpSgd, frozen=True):
    def sample_clients(self, rng, participations):
        return super().sample_clients(rng, 0 * participations)


def format_failed_checks(mechanism):
    return " ".join(check.name for check in audit_mechanism(mechanism, 1e-5, seed=0) if not check.passed)


@pytest.mark.parametrize(
    "config", [CONFIGS["dpsgd"](), CONFIGS["dpfedavg"](), CONFIGS["dpfedavg"](clipping="adaptive")]
)
def test_audit_of_correct_mechanism_passes(config):
    assert format_failed_checks(build_canary_mechanism(config, 10, 0.2)) == ""


@pytest.mark.parametrize(
    ("faulty_class", "expected_failures"),
    [
        (ServerWithoutClip, ["largest change", "lower bound"]),
        (ServerWithHalfNoise, ["noise, in units"]),
        (ServerWithFixedCohorts, ["variance"]),
        (ClientWithoutClip, ["largest change"]),
        (ClientWithHalfNoise, ["noise, in units"]),
        (ClientWithoutCap, ["took part"]),
    ],
)
def test_audit_of_faulty_mechanism_fails_expected_checks(faulty_class, expected_failures):
    mechanism = build_canary_mechanism(
        CONFIGS["dpsgd" if issubclass(faulty_class, DpSgd) else "dpfedavg"](), 10, 0.2
    )
    failed = format_failed_checks(faulty_class(**msgspec.structs.asdict(mechanism)))
    assert all(name in failed for name in expected_failures)


def test_audit_of_tuned_client_without_clipping_fails_sensitivity_check(monkeypatch):
    monkeypatch.setattr("federated.tuned.clients.compute_clip_factors", lambda norms, _: np.ones_like(norms))
    assert "largest change" in format_failed_checks(build_canary_mechanism(CONFIGS["dpfedavg"](), 10, 0.2))


def test_epsilon_lower_bound_for_known_counts_matches_computed_values():
    # With δ = 0, 100 correct of 100 has probability p ** 100: 0.001 at p = 0.93325, or log-odds 2.638.
    assert compute_epsilon_lower_bound(100, 100, 100, 0) == pytest.approx(2.638, abs=1e-3)
    assert compute_epsilon_lower_bound(100, 100, 100, 1e-5) < 2.638
    assert compute_epsilon_lower_bound(50, 100, 100, 0) == 0


def test_audit_command_with_json_format_prints_measured_and_claimed_epsilon(cli):
    checks = json.loads(cli("fl", "audit", "--rounds", 10, "--sample-rate", 0.2, "--format", "json").stdout)
    assert checks[0]["measured"] <= checks[0]["claimed"] == pytest.approx(1, abs=0.01)
