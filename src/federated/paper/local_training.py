"""Clients that hold feature rows. Their logistic regressions are trained in batches of clients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from chatcore.arrays import Floats, Ints, compute_offsets, concatenate_ranges
from federated.paper.rows import FeatureRows
from federated.privacy.clipping import ClippedSum
from federated.privacy.mechanisms import Mechanism
from federated.privacy.randomness import SecureRandom

_MAX_COHORT_VALUES = 2_000_000  # Keeps a cohort's features in the CPU cache between steps.


@dataclass(frozen=True, eq=False)
class RowPopulation:
    """Client `c` holds `rows[row_indices[offsets[c]:offsets[c + 1]]]`."""

    rows: FeatureRows
    row_indices: Ints
    offsets: Ints

    @classmethod
    def from_disjoint_rows(cls, rows: FeatureRows, owner: Ints, clients: int) -> Self:
        """Build clients that share no rows. `owner` maps each conversation to its client."""
        client = owner[rows.conversation]
        return cls(
            rows, np.argsort(client, kind="stable"), compute_offsets(np.bincount(client, minlength=clients))
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def get_row_indices(self, clients: Ints) -> Ints:
        return self.row_indices[concatenate_ranges(self.offsets[clients], self.offsets[clients + 1])]

    def select(self, clients: Ints) -> Self:
        used_rows, row_indices = np.unique(self.get_row_indices(clients), return_inverse=True)
        return replace(
            self,
            rows=self.rows[used_rows],
            row_indices=row_indices,
            offsets=compute_offsets(self.sizes[clients]),
        )

    def split_cohorts(self, clients: Ints) -> Iterator[Ints]:
        """Yield groups of clients with similar row counts, to minimise padding."""
        clients = clients[np.argsort(-self.sizes[clients], kind="stable")]
        while len(clients):
            values_per_client = max(1, self.sizes[clients[0]]) * self.rows.features.shape[1]
            count = max(1, _MAX_COHORT_VALUES // values_per_client)
            yield clients[:count]
            clients = clients[count:]

    def get_padded_rows(self, clients: Ints) -> FeatureRows:
        """Return the clients' rows, padded to equal length."""
        slots = np.arange(self.sizes[clients].max(initial=0))
        present = slots < self.sizes[clients, None]
        cohort = self.rows[self.row_indices[np.where(present, self.offsets[clients, None] + slots, 0)]]
        cohort.features[~present] = 0
        cohort.weight[~present] = 0
        return cohort

    def compute_clipped_sum(
        self, weights: Floats, clients: Ints, mechanism: Mechanism, bound: float, rng: SecureRandom
    ) -> ClippedSum:
        return ClippedSum.from_updates(
            train_cohort(weights, self.get_padded_rows(clients), mechanism, rng), bound
        )


def protect_rows(rows: FeatureRows, mechanism: Mechanism, rng: SecureRandom) -> FeatureRows:
    """Return the rows that a client trains on. The constant feature needs no noise."""
    if not mechanism.noises_data:
        return rows
    noised = mechanism.add_vector_noise(rows.features[:, 1:], np.arange(len(rows)), rng)
    return replace(rows, features=np.hstack([rows.features[:, :1], noised]))


def train_cohort(weights: Floats, cohort: FeatureRows, mechanism: Mechanism, rng: SecureRandom) -> Floats:
    """Run SGD from `weights` on a padded cohort `[clients, rows, features]`, and return the updates."""
    training = mechanism.local
    updates = np.zeros((len(cohort), *weights.shape), np.float32)
    for _ in range(training.steps):
        residuals = cohort.compute_residuals(weights + updates)
        if training.batch_rate < 1:
            residuals *= rng.bernoulli(training.batch_rate, *residuals.shape)
        if mechanism.clips_records:
            residuals[~np.isfinite(residuals)] = 0
            residuals *= mechanism.compute_clip_factors(np.abs(residuals) * cohort.norms)
        step = mechanism.add_gradient_noise(residuals[:, None] @ cohort.features, rng)
        step *= training.step_size
        updates -= step
    return updates
