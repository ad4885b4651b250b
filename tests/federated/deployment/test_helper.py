"""The helper's service, in a process of its own on loopback."""

import ssl

import httpx
import numpy as np
import pytest
from msgspec.structs import replace

from chatcore.errors import InputError
from federated.deployment import helper_service, party_directories
from federated.privacy.secure.helper import HelperRejectedError
from federated.privacy.secure.shares import MaskedSum, RoundParameters, create_share

pytestmark = pytest.mark.deploy

TERMS = RoundParameters(run="a" * 64, round=0, clip=1.0, noise_multiplier=0.01, length=100)


@pytest.fixture
def directories(tmp_path):
    helper_service.set_up_helper(tmp_path / "helper")
    party_directories.create_certificate(tmp_path / "server", [])
    return tmp_path / "helper", tmp_path / "server"


def test_helper_after_restart_answers_only_identical_request(directories):
    with helper_service.start_on_loopback(*directories) as remote:
        masked = MaskedSum.from_shares(
            [create_share(np.full(100, 0.1), TERMS, remote.public_key) for _ in range(2)], 100
        )
        first = remote.sum_masks(TERMS, masked.encrypted_seeds)
        assert masked.unmask(first, TERMS).mean() == pytest.approx(0.2, abs=0.01)
    with pytest.raises(InputError, match="does not answer"):
        remote.sum_masks(TERMS, masked.encrypted_seeds)
    with helper_service.start_on_loopback(*directories) as remote:
        np.testing.assert_array_equal(remote.sum_masks(TERMS, masked.encrypted_seeds), first)
        with pytest.raises(HelperRejectedError, match="already answered"):
            remote.sum_masks(TERMS, masked.encrypted_seeds[:1])
        for change in ({"run": "../seal.key"}, {"noise_multiplier": 1e12}, {"length": 2**40}):
            with pytest.raises(InputError, match="status 400"):
                remote.sum_masks(replace(TERMS, round=1, **change), masked.encrypted_seeds)


def test_helper_and_server_reject_unknown_certificates(directories, tmp_path):
    party_directories.create_certificate(unknown_server := tmp_path / "stranger", [])
    party_directories.copy_certificate(party_directories.HELPER, directories[0], unknown_server)
    with helper_service.start_on_loopback(*directories) as remote:
        assert remote.public_key in (directories[0] / helper_service.PIN_FILE).read_text()
        with pytest.raises(httpx.TransportError):
            anonymous = ssl.create_default_context(cafile=unknown_server / "helper.crt")
            httpx.get(f"https://{remote._address}/v1/key", verify=anonymous, trust_env=False)
        party_directories.create_certificate(
            directories[1], [], party_directories.HELPER
        )  # the server now expects another helper
        for directory in (unknown_server, directories[1]):
            with pytest.raises(InputError, match="does not answer"):
                _ = helper_service.RemoteHelper(directory, remote._address).public_key
