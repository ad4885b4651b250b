"""The server side of a training round, shared by the simulator and by deployments."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Floats, Ints
from federated.privacy.clipping import ClippedSum
from federated.privacy.mechanisms import Mechanism
from federated.privacy.randomness import SecureRandom


@dataclass
class ServerState:
    """The server's state between rounds. It records which clients participated, so it must stay private."""

    round: int
    weights: Floats  # The weights that clients train from in the next round.
    bound: float
    participations: Ints


class Server:
    """Adds each round's mean update to the weights. A subclass may override `apply_update`."""

    def __init__(self, mechanism: Mechanism, weights: Floats) -> None:
        self.mechanism = mechanism
        self.state = ServerState(0, weights, mechanism.update_bound, np.zeros(mechanism.clients, np.int64))

    def sample_clients(self, rng: SecureRandom) -> Ints:
        """Sample the next round's clients, and count their participation whether or not they reply."""
        clients = self.mechanism.sample_clients(rng, self.state.participations)
        self.state.participations[clients] += 1
        return clients

    def run_round(self, batches: Iterable[Floats], rng: SecureRandom) -> None:
        """Finish a round with the received updates, if any, as arrays `[clients, *weights.shape]`."""
        self.run_round_with_sums(
            (ClippedSum.from_updates(updates, self.state.bound) for updates in batches), rng
        )

    def run_round_with_sums(self, sums: Iterable[ClippedSum], rng: SecureRandom) -> None:
        """Finish a round with sums of updates that are already clipped to `state.bound`."""
        self.finish_round(*self.mechanism.aggregate(sums, self.state.weights.shape, self.state.bound, rng))

    def finish_round(self, mean_update: Floats | None, next_bound: float) -> None:
        """Advance to the next round. If `mean_update` is None, the weights do not change."""
        state = self.state
        if mean_update is not None:
            state.weights = self.apply_update(mean_update).astype(np.float32)
        state.round, state.bound = state.round + 1, next_bound

    def apply_update(self, mean_update: Floats) -> Floats:
        """Return the next round's weights."""
        return self.state.weights + mean_update

    @property
    def model(self) -> Floats:
        """The weights of the model trained so far."""
        return self.state.weights
