"""The protocol through which the simulator trains its clients."""

from collections.abc import Iterable
from typing import Protocol, Self

from chatcore.arrays import Floats, Ints
from federated.privacy.clipping import ClippedSum
from federated.privacy.mechanisms import Mechanism
from federated.privacy.randomness import SecureRandom


class Population(Protocol):
    """Clients, indexed from 0, with their data and local training. The Ray engine pickles it."""

    def __len__(self) -> int: ...

    def split_cohorts(self, clients: Ints) -> Iterable[Ints]:
        """Split clients into cohorts, each sized for one `compute_clipped_sum` call in a worker thread.

        Args:
            clients: The indices of the round's clients.
        """

    def compute_clipped_sum(
        self, weights: Floats, clients: Ints, mechanism: Mechanism, bound: float, rng: SecureRandom
    ) -> ClippedSum:
        """Train one cohort and return the sum of its clipped updates.

        Unless the mechanism adds noise, a client without data must contribute a zero update.

        Args:
            weights: The global weights to train from.
            clients: The indices of the cohort's clients.
            mechanism: Provides the client-side clipping and noise hooks.
            bound: The L2 norm to which each update is clipped.
            rng: The source of noise and batch sampling.
        """

    def select(self, clients: Ints) -> Self:
        """Return a population that holds only the given clients and their data.

        Args:
            clients: The indices to keep. They are renumbered from 0 in this order.
        """
