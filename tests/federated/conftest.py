import numpy as np
import pytest

from federated.paper.local_training import RowPopulation
from federated.paper.rows import FeatureRows


@pytest.fixture(scope="session")
def make_population():
    """Return a factory of clients with uneven sizes and noisy linear labels. Client 0 has no rows."""

    def build_population(clients=12, feature_count=9, seed=0):
        rng = np.random.default_rng(seed)
        sizes = np.append(0, rng.integers(1, 8, clients - 1))
        features = rng.normal(size=(sizes.sum(), feature_count)).astype(np.float32)
        features[:, 0] = 1
        label = (features[:, 1] + rng.normal(size=len(features)) > 0.5).astype(np.float32)
        rows = FeatureRows(features, label, np.ones_like(label), np.arange(len(label)))
        return RowPopulation.from_disjoint_rows(rows, np.arange(clients).repeat(sizes), clients)

    return build_population
