"""The second aggregator. It receives no updates, only the seeds of their masks."""

import hashlib
from threading import Lock
from typing import Protocol

import msgspec
import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from federated.privacy.secure.shares import HPKE_SUITE, WORD, RoundParameters, Words, generate_mask

# These messages are sent to the server, which compares them with its own copies.
ALREADY_ANSWERED = "it has already answered this round, or a later one"
REPEATED_SEED = "a seed comes twice"
DECRYPTION_FAILED = "a seed was not sealed to it under these terms"
REJECTION_REASONS = (ALREADY_ANSWERED, REPEATED_SEED, DECRYPTION_FAILED)


class HelperRejectedError(Exception):
    """The helper rejected a request. The message is one of `REJECTION_REASONS`.

    A rejection reveals nothing about any mask, so the round can still be requested again.
    """


class HelperResponse(msgspec.Struct, frozen=True):
    """The stored response to one round, which is repeated for an identical request."""

    round: int = msgspec.field(name="round")
    # A digest of the round parameters and the encrypted seeds.
    request_digest: bytes = msgspec.field(name="question")
    noised_masks: bytes = msgspec.field(name="noised_masks")


class ResponseStore(Protocol):
    """Stores the latest response of each run. Losing one would let a server average out the noise."""

    def get(self, run: str, /) -> HelperResponse | None:
        """Return the latest response of a run, or None.

        Args:
            run: The run's ID.
        """

    def __setitem__(self, run: str, response: HelperResponse, /) -> None:
        """Replace the latest response of a run.

        Args:
            run: The run's ID.
            response: The response, which must be durable before this returns.
        """


class Helper:
    """The second aggregator, which returns the noised sum of the masks once for each round."""

    def __init__(self, key: X25519PrivateKey, responses: ResponseStore) -> None:
        self._key, self._responses, self._lock = key, responses, Lock()

    @property
    def public_key(self) -> str:
        """The public key in hexadecimal, as a node's policy pins it."""
        return self._key.public_key().public_bytes_raw().hex()

    def sum_masks(self, parameters: RoundParameters, encrypted_seeds: Words) -> Words:
        """Return the noised sum of the seeds' masks, at most once per round.

        An identical request gets an identical response, so that a server can resume after a crash.
        """
        request_digest = hashlib.sha256(parameters.hpke_info + encrypted_seeds.tobytes()).digest()
        with self._lock:
            latest = self._responses.get(parameters.run)
            if latest is not None and latest.request_digest == request_digest:
                return np.frombuffer(latest.noised_masks, WORD)
            if latest is not None and parameters.round <= latest.round:
                raise HelperRejectedError(ALREADY_ANSWERED)
            seeds = self._decrypt_seeds(encrypted_seeds, parameters)
            total = parameters.sample_noise()
            for seed in seeds:
                total += generate_mask(seed, parameters.length)
            self._responses[parameters.run] = HelperResponse(
                parameters.round, request_digest, total.tobytes()
            )
            return total

    def _decrypt_seeds(self, encrypted_seeds: Words, parameters: RoundParameters) -> list[bytes]:
        try:
            seeds = [
                HPKE_SUITE.decrypt(encrypted_seed.tobytes(), self._key, parameters.hpke_info)
                for encrypted_seed in encrypted_seeds
            ]
        except InvalidTag, ValueError:
            raise HelperRejectedError(DECRYPTION_FAILED) from None
        # A repeated seed would count one node's update twice under the same noise.
        if len(set(seeds)) < len(seeds):
            raise HelperRejectedError(REPEATED_SEED)
        return seeds
