"""Secure aggregation: its arithmetic, its defences against a dishonest server, and its simulation."""

import json

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant
from msgspec.structs import replace
from scipy import stats

from chatcore.errors import InputError
from federated.audit import audit_mechanism, build_canary_mechanism
from federated.config import FederatedConfig
from federated.privacy.clipping import ClippedSum, clip_updates
from federated.privacy.federation import Federation, LocalTraining
from federated.privacy.mechanisms import SECURE_CONFIGS
from federated.privacy.randomness import SecureRandom
from federated.privacy.secure import helper as helper_module
from federated.privacy.secure import shares
from federated.privacy.secure.helper import (
    ALREADY_ANSWERED,
    DECRYPTION_FAILED,
    REPEATED_SEED,
    Helper,
    HelperRejectedError,
)
from federated.privacy.secure.shares import (
    FIXED_POINT_SCALE,
    MaskedSum,
    RoundParameters,
    create_share,
    dequantize,
    generate_mask,
)
from federated.simulation.server import Server

PARAMETERS = RoundParameters(run="a" * 64, round=3, clip=0.5, noise_multiplier=2.0, length=4000)
NOISELESS_PARAMETERS = replace(PARAMETERS, noise_multiplier=0.0)

pytestmark = pytest.mark.slow


@pytest.fixture
def helper():
    return Helper(X25519PrivateKey.generate(), {})


def make_updates(count):
    return clip_updates(np.random.default_rng(0).normal(size=(count, PARAMETERS.length)), PARAMETERS.clip)[0]


def sum_shares(node_updates, helper, parameters=PARAMETERS):
    return MaskedSum.from_shares(
        [create_share(update, parameters, helper.public_key) for update in node_updates], parameters.length
    )


def is_normal(values, noise_std):
    return stats.kstest(values / noise_std, "norm").pvalue > 1e-6 and abs(values.std() / noise_std - 1) < 0.06


def test_mask_of_zero_seed_matches_aes_test_vector():
    # AES-256 of a block of zeros under a key of zeros, as in NIST's known-answer tests.
    assert generate_mask(bytes(32), 2).tobytes().hex() == "dc95c078a2408989ad48a21492842087"


@pytest.mark.parametrize("node_count", [0, 1, 25])
def test_unmasked_sum_without_noise_equals_plain_sum(helper, node_count):
    masked = sum_shares(updates_sent := make_updates(node_count), helper, NOISELESS_PARAMETERS)
    result = masked.unmask(
        helper.sum_masks(NOISELESS_PARAMETERS, masked.encrypted_seeds), NOISELESS_PARAMETERS
    )
    np.testing.assert_allclose(
        result, updates_sent.sum(axis=0), atol=node_count * PARAMETERS.clip / FIXED_POINT_SCALE, rtol=0
    )
    # Quantization never increases an update's norm.
    assert np.linalg.norm(result) <= node_count * PARAMETERS.clip


def test_masked_update_is_uniform_with_fresh_mask(helper):
    first, second = (sum_shares(make_updates(1), helper).total for _ in range(2))
    for words in (first, first - second):
        for byte_column in words.view(np.uint8).reshape(-1, 8).T:
            assert stats.chisquare(np.bincount(byte_column, minlength=256)).pvalue > 1e-7


def test_helper_response_for_single_node_has_full_noise(helper):
    masked = sum_shares(updates_sent := make_updates(1), helper)
    assert is_normal(
        dequantize(masked.total - helper.sum_masks(PARAMETERS, masked.encrypted_seeds), PARAMETERS)
        - updates_sent[0],
        1.0,
    )


def test_unmasked_sum_without_helper_noise_has_server_noise(helper):
    masked = sum_shares(updates_sent := make_updates(1), helper, NOISELESS_PARAMETERS)
    assert is_normal(
        masked.unmask(helper.sum_masks(NOISELESS_PARAMETERS, masked.encrypted_seeds), PARAMETERS)
        - updates_sent[0],
        1.0,
    )


def test_helper_with_repeated_ciphertext_rejects_request(helper):
    encrypted_seeds = sum_shares(make_updates(2), helper).encrypted_seeds
    with pytest.raises(HelperRejectedError, match=REPEATED_SEED):
        helper.sum_masks(PARAMETERS, encrypted_seeds[[0, 1, 0]])


def test_helper_with_reencrypted_seed_rejects_request(helper, monkeypatch):
    monkeypatch.setattr(shares.os, "urandom", bytes)
    with pytest.raises(HelperRejectedError, match=REPEATED_SEED):
        helper.sum_masks(PARAMETERS, sum_shares(make_updates(2), helper).encrypted_seeds)


def test_helper_with_identical_request_repeats_response(helper):
    encrypted_seeds = sum_shares(make_updates(3), helper).encrypted_seeds
    np.testing.assert_array_equal(
        helper.sum_masks(PARAMETERS, encrypted_seeds), helper.sum_masks(PARAMETERS, encrypted_seeds)
    )


def test_helper_with_changed_request_for_answered_round_rejects_it(helper):
    encrypted_seeds = sum_shares(make_updates(3), helper).encrypted_seeds
    helper.sum_masks(PARAMETERS, encrypted_seeds)
    for other in (encrypted_seeds[:2], encrypted_seeds[::-1]):
        with pytest.raises(HelperRejectedError, match=ALREADY_ANSWERED):
            helper.sum_masks(PARAMETERS, other)


def test_helper_after_later_round_rejects_earlier_request(helper):
    encrypted_seeds = sum_shares(make_updates(3), helper).encrypted_seeds
    helper.sum_masks(PARAMETERS, encrypted_seeds)
    helper.sum_masks(replace(PARAMETERS, round=4), encrypted_seeds[:0])
    with pytest.raises(HelperRejectedError, match=ALREADY_ANSWERED):
        helper.sum_masks(PARAMETERS, encrypted_seeds)


@pytest.mark.parametrize(
    "change",
    [{"noise_multiplier": 1.9}, {"clip": 0.4}, {"round": 4}, {"run": "b" * 64}, {"length": 9}],
    ids=str,
)
def test_helper_with_changed_parameters_rejects_seed(helper, change):
    encrypted_seeds = sum_shares(make_updates(1), helper).encrypted_seeds
    with pytest.raises(HelperRejectedError, match=DECRYPTION_FAILED):
        helper.sum_masks(replace(PARAMETERS, **change), encrypted_seeds)


def test_helper_with_different_key_rejects_seed(helper):
    with pytest.raises(HelperRejectedError, match=DECRYPTION_FAILED):
        Helper(X25519PrivateKey.generate(), {}).sum_masks(
            PARAMETERS, sum_shares(make_updates(1), helper).encrypted_seeds
        )


def build_mechanism(dp, **federation):
    return SECURE_CONFIGS[dp](clip=PARAMETERS.clip).build(
        Federation(clients=8, rounds=10, parameter_count=PARAMETERS.length, max_gradient_norm=1, **federation)
    )


@pytest.mark.parametrize("dp", SECURE_CONFIGS)
@pytest.mark.parametrize("sender_count", [0, 5])
def test_simulator_and_protocol_with_dropouts_add_same_noise(helper, dp, sender_count):
    mechanism, updates_sent = build_mechanism(dp, client_rate=0.5), make_updates(sender_count)
    masked = sum_shares(
        updates_sent,
        helper,
        parameters := mechanism.build_round_parameters(PARAMETERS.run, 0, PARAMETERS.length),
    )
    real = mechanism.compute_validated_mean(
        masked.unmask(helper.sum_masks(parameters, masked.encrypted_seeds), parameters), sender_count
    )
    simulated, _ = mechanism.aggregate(
        [ClippedSum.from_updates(updates_sent, PARAMETERS.clip)], real.shape, PARAMETERS.clip, SecureRandom(0)
    )
    noise_std = 2**0.5 * mechanism.noise_multiplier * PARAMETERS.clip
    assert all(is_normal(4 * mean - updates_sent.sum(axis=0), noise_std) for mean in (real, simulated))
    assert mechanism.compute_sum_noise_std(PARAMETERS.clip) == pytest.approx(2 * noise_std)


@pytest.mark.parametrize("dp", SECURE_CONFIGS)
def test_secure_mechanism_accounts_every_round_with_one_aggregators_noise(dp):
    mechanism = build_mechanism(dp, client_rate=0.5)
    server, rng = Server(mechanism, np.zeros(1)), SecureRandom(0)
    for _ in range(mechanism.rounds):
        server.sample_clients(rng)
    assert server.state.participations.max() == 5
    epsilon = PLDAccountant().compose(GaussianDpEvent(mechanism.noise_multiplier), 5).get_epsilon(1e-5)
    assert 0.98 < epsilon <= 1


def test_secure_dpsgd_with_two_local_steps_is_rejected():
    with pytest.raises(ValueError, match="one step a round"):
        build_mechanism("dpsgd", local=LocalTraining(steps=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dp": "none"}, "needs --dp dpsgd or dpfedavg"),
        ({"dp": "metric"}, "needs --dp dpsgd or dpfedavg"),
        ({"preset": "paper"}, "only to --preset tuned"),
        ({"mode": "central"}, "--mode central"),
        ({"clipping": "adaptive"}, "--clipping adaptive does not apply"),
    ],
)
def test_secure_aggregation_with_unsupported_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        FederatedConfig(aggregation="secure", **options)


@pytest.mark.parametrize("dp", SECURE_CONFIGS)
def test_audit_command_with_secure_aggregation_measures_helper_noise(cli, dp):
    command = ["fl", "audit", "--dp", dp, "--aggregation", "secure", "--rounds", 5, "--format", "json"]
    checks = {check["name"].split(",")[0]: check for check in json.loads(cli(*command).stdout)}
    helper_check = checks["the helper's noise alone"]
    assert helper_check["measured"] == pytest.approx(helper_check["claimed"], rel=0.1)


def unmask_without_noise(masked, noised_masks, parameters):
    return dequantize(masked.total - noised_masks, parameters)


@pytest.mark.parametrize(
    ("owner", "name", "replacement", "expected_failure"),
    [
        (MaskedSum, MaskedSum.unmask.__name__, unmask_without_noise, "server's noise"),
        (
            RoundParameters,
            RoundParameters.sample_noise.__name__,
            lambda parameters: np.zeros(parameters.length, np.uint64),
            "helper's noise",
        ),
        (RoundParameters, "hpke_info", b"", "forbidden questions"),
        (helper_module, helper_module.HelperResponse.__name__, lambda *_: None, "forbidden questions"),
        (shares, generate_mask.__name__, lambda _, length: np.zeros(length, np.uint64), "set bits"),
    ],
)
def test_audit_of_faulty_protocol_fails_expected_check(
    monkeypatch, owner, name, replacement, expected_failure
):
    monkeypatch.setattr(owner, name, replacement)
    checks = audit_mechanism(build_canary_mechanism(SECURE_CONFIGS["dpfedavg"](), 5, 0.1), 1e-5, seed=0)
    assert any(expected_failure in check.name for check in checks if not check.passed)
