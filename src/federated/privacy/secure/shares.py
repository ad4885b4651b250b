"""The arithmetic of one round, modulo 2⁶⁴: a node's share, and the noised sum that the server unmasks."""

import math
import os
from collections.abc import Iterable
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from chatcore.arrays import Floats
from chatcore.extras import require_extra
from chatcore.options import PositiveFloat

Words = NDArray[np.uint64]
Hex32 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]  # 32 bytes, such as a key or a digest

WORD = np.dtype("<u8")
# Fixed-point steps per clip norm: float32 precision, with room for a sum of 2³⁹ clip norms.
FIXED_POINT_SCALE = 2**24
HPKE_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
SEED_BYTES = 32
ENCRYPTED_SEED_WORDS = 10  # HPKE's ephemeral key, the seed and the tag: 32 + 32 + 16 bytes
# The sampler saturates at ±2⁶³. Saturated noise is predictable, so it would give no privacy.
MAX_NOISE_MULTIPLIER = 1e6
MAX_UPDATE_LENGTH = 2**20  # Twenty times the tuned preset's weight count.


class RoundParameters(msgspec.Struct, frozen=True, kw_only=True):
    """The parameters that a node accepts for one round. Its seed can be decrypted only under these."""

    run: Hex32 = msgspec.field(name="run")
    round: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(name="round")
    clip: PositiveFloat = msgspec.field(name="clip")  # The sensitivity of the sum to one unit.
    noise_multiplier: Annotated[float, msgspec.Meta(ge=0, le=MAX_NOISE_MULTIPLIER)] = msgspec.field(
        name="noise_multiplier"
    )
    length: Annotated[int, msgspec.Meta(ge=1, le=MAX_UPDATE_LENGTH)] = msgspec.field(name="length")

    @property
    def hpke_info(self) -> bytes:
        """The HPKE `info` that binds an encrypted seed to these parameters."""
        numbers = FIXED_POINT_SCALE, self.round, float(self.clip), float(self.noise_multiplier), self.length
        return msgspec.msgpack.encode(["Groomwatch secure aggregation 1", self.run, *numbers])

    def sample_noise(self) -> Words:
        """Sample one aggregator's discrete Gaussian noise with OpenDP's exact sampler.

        Quantization can add one step to each coordinate of a unit's contribution, and the scale covers that
        too.
        """
        require_extra("deploy", "The secure aggregation protocol")
        from opendp import domains, measurements, metrics, mod

        mod.enable_features("contrib")
        gaussian = measurements.make_gaussian(
            domains.vector_domain(domains.atom_domain(T="i64")),
            metrics.l2_distance(T="i64"),
            self.noise_multiplier * (FIXED_POINT_SCALE + math.sqrt(self.length)),
        )
        return np.array(gaussian([0] * self.length), np.int64).astype(WORD)


def generate_mask(seed: bytes, length: int) -> Words:
    """Expand `seed` into `length` pseudorandom words with AES-256 in counter mode."""
    stream = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(stream.update(bytes(WORD.itemsize * length)), WORD)


def create_share(update: Floats, parameters: RoundParameters, helper_key: str) -> Words:
    """Return a node's clipped update under a fresh mask, then the mask's seed, encrypted to the helper."""
    quantized = np.trunc(update.astype(np.float64).ravel() * (FIXED_POINT_SCALE / parameters.clip)).astype(
        np.int64
    )
    seed = os.urandom(SEED_BYTES)
    encrypted_seed = HPKE_SUITE.encrypt(
        seed, X25519PublicKey.from_public_bytes(bytes.fromhex(helper_key)), parameters.hpke_info
    )
    return np.concatenate(
        [quantized.astype(WORD) + generate_mask(seed, parameters.length), np.frombuffer(encrypted_seed, WORD)]
    )


class MaskedSum(NamedTuple):
    """All that the server keeps of a round's shares. Without the helper's response it is uniformly random."""

    total: Words
    encrypted_seeds: Words  # [nodes, ENCRYPTED_SEED_WORDS]

    @classmethod
    def from_shares(cls, shares: Iterable[NDArray], length: int) -> MaskedSum:
        total, encrypted_seeds = np.zeros(length, WORD), []
        for node_share in shares:
            total += node_share[:length]
            encrypted_seeds.append(node_share[length:])
        return cls(total, np.array(encrypted_seeds, WORD).reshape(-1, ENCRYPTED_SEED_WORDS))

    def unmask(self, noised_masks: Words, parameters: RoundParameters) -> Floats:
        """Return the sum of the updates plus the helper's noise and the server's. Runs on the server."""
        return dequantize(self.total - noised_masks + parameters.sample_noise(), parameters)


def dequantize(words: Words, parameters: RoundParameters) -> Floats:
    """Convert fixed-point words to floats."""
    return words.astype(np.int64) * (parameters.clip / FIXED_POINT_SCALE)
