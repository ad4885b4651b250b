"""The nearest-neighbour inversion attack on metric privacy (the paper's Figure 2)."""

from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Floats
from federated.privacy.randomness import SecureRandom

ACCEPTED_INVERSION_RATE = 0.34  # The attack success rate that the paper accepts, at η = 20 on its data.
_PROBE_COUNT = 2000


def compute_critical_etas(embeddings: Floats, seed: int) -> Floats:
    """Return, for sampled rows with one noise draw each, the η above which the attack succeeds.

    With noise v / η, the original x is nearer than another row x + d if and only if η > 2 v·d / |d|².
    """
    distinct = np.unique(embeddings, axis=0).astype(np.float64)
    distinct -= distinct.mean(axis=0)
    squared_norms = np.vecdot(distinct, distinct)
    rng = SecureRandom(seed)
    probes = np.random.default_rng(seed).integers(len(distinct), size=_PROBE_COUNT)
    etas = []
    for chunk in np.split(probes, 20):
        noise = rng.multivariate_laplace(len(chunk), distinct.shape[1])
        projections = noise @ distinct.T - np.vecdot(noise, distinct[chunk])[:, None]
        squared_distances = squared_norms + squared_norms[chunk, None] - 2 * distinct[chunk] @ distinct.T
        squared_distances[np.arange(len(chunk)), chunk] = np.inf
        etas.append((2 * projections / np.maximum(squared_distances, 1e-12)).max(axis=1))
    return np.concatenate(etas)


def compute_default_eta(etas: Floats) -> float:
    """Return the η at which the attack succeeds at `ACCEPTED_INVERSION_RATE`."""
    return max(float(np.quantile(etas, ACCEPTED_INVERSION_RATE)), 1e-3)


def compute_inversion_rates(etas: Floats) -> dict[int, float]:
    """Return the attack's success rate by η.

    The grid is the paper's, 5 to 55, extended by doubling for encoders whose embeddings have a smaller scale.
    """
    grid = list(range(5, 56, 5))
    while np.mean(etas < grid[-1]) < 0.95 and grid[-1] < 10_000:
        grid.append(2 * grid[-1])
    return {eta: float(np.mean(etas < eta)) for eta in grid}


@dataclass(frozen=True)
class InversionResult:
    rates: dict[int, float]  # The attack's success rate, by η.
    accepted_eta: float  # The η at which the success rate is `ACCEPTED_INVERSION_RATE`.

    @classmethod
    def from_embeddings(cls, embeddings: Floats, seed: int) -> InversionResult:
        etas = compute_critical_etas(embeddings, seed)
        return cls(compute_inversion_rates(etas), compute_default_eta(etas))
