import json
import math

import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from chatcore.errors import InputError
from federated.deployment.ledger import (
    NOT_ALLOWED,
    OVER_BUDGET,
    TOO_LITTLE_NOISE,
    Ledger,
    Policy,
    RequestRefusedError,
)
from federated.privacy.mechanisms import DpFedAvg, DpSgd, LocalTraining, Mechanism, MetricPrivacy

COMMON = {"clients": 4, "rounds": 4, "client_rate": 1.0, "local": LocalTraining(), "update_bound": 1.0}


def build_dpsgd(noise, cap=4, **changed):
    return DpSgd(**COMMON | changed, clip=1.0, noise_multiplier=noise, max_participation=cap)


def build_dpfedavg(noise):
    return DpFedAvg(**COMMON, noise_multiplier=noise)


def compute_gaussian_epsilon(mu, delta=1e-5):
    """Exact, from Balle and Wang (2018), theorem 8."""
    return brentq(
        lambda e: norm.cdf(mu / 2 - e / mu) - math.exp(e) * norm.cdf(-mu / 2 - e / mu) - delta, 0, 50
    )


def send_update(ledger, run, plan, request="r"):
    ledger.check_update(run, plan)
    ledger.record_update(run, plan, request, b"update")


@pytest.mark.parametrize(
    ("policy", "plan", "reason"),
    [
        ({}, Mechanism(**COMMON), NOT_ALLOWED),
        ({}, MetricPrivacy(**COMMON, eta=1.0), NOT_ALLOWED),
        ({"allow": ("dpsgd",)}, build_dpfedavg(10.0), NOT_ALLOWED),
        ({}, build_dpsgd(0.0), TOO_LITTLE_NOISE),
        ({}, build_dpfedavg(0.0), TOO_LITTLE_NOISE),
        ({"min_noise": 11}, build_dpsgd(10.0), TOO_LITTLE_NOISE),
        ({}, build_dpsgd(7.0), OVER_BUDGET),
        ({}, build_dpfedavg(7.0), OVER_BUDGET),
        ({}, build_dpsgd(10.0, local=LocalTraining(steps=5)), OVER_BUDGET),
        ({"allow": ("metric",), "eta": 5}, MetricPrivacy(**COMMON, eta=6.0), OVER_BUDGET),
    ],
)
def test_ledger_on_refusal_writes_nothing(tmp_path, policy, plan, reason):
    with pytest.raises(RequestRefusedError, match=reason):
        send_update(Ledger(tmp_path, Policy(**policy)), "a", plan)
    assert not list(tmp_path.iterdir())


def test_ledger_after_restart_composes_runs(tmp_path):
    for run in "ab":
        send_update(Ledger(tmp_path, Policy()), run, build_dpsgd(11.0))
    ledger = Ledger(tmp_path, Policy())
    assert ledger.compute_epsilon() == pytest.approx(compute_gaussian_epsilon(math.sqrt(8) / 11), rel=0.02)
    with pytest.raises(RequestRefusedError, match=OVER_BUDGET):
        ledger.check_update("c", build_dpsgd(11.0))
    send_update(ledger, "a", build_dpsgd(11.0))  # paid for already


def test_ledger_rechecks_uncharged_run(tmp_path):
    ledger = Ledger(tmp_path, Policy())
    ledger.check_update("a", build_dpsgd(8.0))
    send_update(ledger, "b", build_dpsgd(8.0))
    with pytest.raises(RequestRefusedError, match=OVER_BUDGET):
        ledger.check_update("a", build_dpsgd(8.0))


def test_ledger_with_stricter_policy_refuses_open_run(tmp_path):
    send_update(Ledger(tmp_path, Policy()), "a", build_dpsgd(8.0))
    with pytest.raises(RequestRefusedError, match=OVER_BUDGET):
        Ledger(tmp_path, Policy(epsilon=0.5)).check_update("a", build_dpsgd(8.0))


def test_ledger_with_mixed_mechanisms_accounts_per_conversation(tmp_path):
    spent = Ledger(tmp_path, Policy()).compute_epsilon(build_dpsgd(20.0), build_dpfedavg(20.0))
    assert spent == pytest.approx(compute_gaussian_epsilon(math.sqrt(4 + 4 * 2**2) / 20), rel=0.02)


def test_ledger_sums_eta_over_metric_runs(tmp_path):
    ledger = Ledger(tmp_path, Policy(allow=("metric",), eta=5))
    send_update(ledger, "a", MetricPrivacy(**COMMON, eta=3.0))
    with pytest.raises(RequestRefusedError, match=OVER_BUDGET):
        ledger.check_update("b", MetricPrivacy(**COMMON, eta=3.0))
    assert "η = 3 of 5" in ledger.format_summary()


@pytest.mark.parametrize(("plan", "max_updates"), [(build_dpsgd(8.0, cap=2), 2), (build_dpfedavg(8.0), 4)])
def test_ledger_refuses_updates_beyond_declared_count(tmp_path, plan, max_updates):
    for request in range(max_updates):
        send_update(Ledger(tmp_path, Policy()), "a", plan, str(request))
    ledger = Ledger(tmp_path, Policy())
    with pytest.raises(RequestRefusedError, match=OVER_BUDGET):
        ledger.check_update("a", plan)
    assert ledger.get_sent_update("a", str(max_updates - 1)) == b"update"
    assert ledger.get_sent_update("a", "another") is None


def test_ledger_file_is_readable_only_by_owner(tmp_path):
    send_update(Ledger(tmp_path, Policy()), "a", build_dpsgd(8.0))
    assert (tmp_path / "ledger.json").stat().st_mode & 0o777 == 0o600


def test_ledger_with_unreadable_file_raises(tmp_path):
    send_update(Ledger(tmp_path, Policy()), "a", build_dpsgd(8.0))
    path = tmp_path / "ledger.json"
    valid_content = path.read_text()
    for content in (
        "",
        "{}",
        valid_content[:-20],
        json.dumps(json.loads(valid_content) | {"format_version": 99}),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=r"ledger\.json"):
            Ledger(tmp_path, Policy())


def test_policy_round_trips_through_toml(tmp_path):
    policy = Policy(encoder='é "x"\\y', allow=("metric",), delta=1e-7, eta=12.5)
    policy.write(tmp_path)
    assert Policy.read(tmp_path) == policy


def test_policy_with_bom_and_crlf_is_read(tmp_path):
    (tmp_path / "policy.toml").write_bytes(b"\xef\xbb\xbfepsilon = 2\r\n")
    assert Policy.read(tmp_path) == Policy(epsilon=2)


@pytest.mark.parametrize("line", ["epsilom = 0.1", "epsilon = -1", "epsilon = nan", "allow = ['all']", "= 1"])
def test_policy_with_invalid_line_raises(tmp_path, line):
    (tmp_path / "policy.toml").write_text(line)
    with pytest.raises(InputError, match=r"policy\.toml is not a valid policy"):
        Policy.read(tmp_path)
