"""Noise and sampling from AES-256 in counter mode, keyed by the operating system. The key is never stored."""

import hashlib
import math
import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from chatcore.arrays import Bools, Floats

_BLOCK_PAIRS = 1 << 14  # Pairs of normal samples generated at a time, sized for the CPU cache.
_ZEROS = memoryview(bytes(12 * _BLOCK_PAIRS))


class SecureRandom:
    """A cryptographic random stream. Each thread must use its own, from `spawn`."""

    def __init__(self, seed: int | bytes | None = None) -> None:
        """Create a stream. Anyone who knows `seed` can subtract the noise, so seeding voids the guarantee."""
        key = os.urandom(32) if seed is None else hashlib.sha256(repr(seed).encode()).digest()
        self._stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def spawn(self) -> SecureRandom:
        """Return an independent stream, keyed from this one."""
        return SecureRandom(self._stream.update(bytes(32)))

    def _draw_words(self, count: int) -> NDArray[np.uint32]:
        zeros = _ZEROS[: 4 * count] if 4 * count <= len(_ZEROS) else bytes(4 * count)
        return np.frombuffer(self._stream.update(zeros), np.uint32)

    def uniform(self, *shape: int) -> Floats:
        """Sample uniformly from the open interval (0, 1)."""
        bits = self._draw_words(2 * math.prod(shape)).view(np.uint64) >> 12
        return ((bits + 0.5) * 2.0**-52).reshape(shape)

    def bernoulli(self, rate: float, *shape: int) -> Bools:
        """Return a Poisson sampling mask: each entry is independently True with probability `rate`."""
        return self.uniform(*shape) < rate

    def normal(self, *shape: int) -> Floats:
        """Sample standard normals by the Box-Muller transform.

        The radius uses 62 random bits, so the tails reach 9.3 standard deviations.
        """
        count = math.prod(shape)
        pairs = (count + 1) // 2
        result = np.empty((2, pairs), np.float32)
        for start in range(0, pairs, _BLOCK_PAIRS):
            out = result[:, start : start + _BLOCK_PAIRS]
            high, low, angle = (
                (self._draw_words(3 * out.shape[1]) >> 1).view(np.int32).reshape(3, -1).astype(np.float32)
            )
            uniform = (high + (low + 0.5) * 2.0**-31) * 2.0**-31
            radius = np.sqrt(-2 * np.log(np.minimum(uniform, 1)))
            angle *= 2 * math.pi * 2.0**-31
            np.multiply(radius, np.cos(angle), out=out[0])
            np.multiply(radius, np.sin(angle), out=out[1])
        return result.reshape(-1)[:count].reshape(shape)

    def multivariate_laplace(self, count: int, dimension: int) -> Floats:
        """Sample vectors with density proportional to exp(-|v|).

        The direction is uniform, and the radius is Gamma(`dimension`).
        """
        direction = self.normal(count, dimension)
        radius = -np.log(self.uniform(count, dimension)).sum(axis=1)
        return direction * (radius / np.linalg.norm(direction, axis=1)).astype(np.float32)[:, None]
