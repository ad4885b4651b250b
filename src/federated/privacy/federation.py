"""The public parameters from which a privacy mechanism is built, and the scope of its guarantee."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from chatcore.arrays import Floats
from chatcore.options import PositiveFloat, PositiveInt, Rate

CONVERSATION_UNIT = "one conversation"  # the tuned preset's record


class LocalTraining(msgspec.Struct, frozen=True, kw_only=True):
    """A client's training in one round. By default its update is the negative gradient of all its records."""

    steps: PositiveInt = msgspec.field(default=1, name="steps")
    learning_rate: PositiveFloat = msgspec.field(default=1.0, name="learning_rate")
    # Each record joins a step's batch with this probability:
    batch_rate: Rate = msgspec.field(default=1.0, name="batch_rate")
    # Divides the summed gradient, instead of the client's true record count:
    nominal_size: PositiveFloat = msgspec.field(default=1.0, name="nominal_size")

    @property
    def step_size(self) -> float:
        """The factor applied to a batch's summed gradient."""
        return self.learning_rate / (self.batch_rate * self.nominal_size)

    def compute_max_update_norm(self, gradient_norm: float) -> float:
        """Return the largest update norm that summed gradients of norm `gradient_norm` can produce."""
        return gradient_norm * self.steps * self.learning_rate / self.nominal_size


@dataclass(frozen=True, kw_only=True)
class Federation:
    """A preset's parameters for one run. Only the client count may be derived from private data.

    A record is the unit that DP-SGD clips and that metric privacy protects, such as a conversation.
    """

    clients: int
    rounds: int
    client_rate: float = 1.0
    local: LocalTraining = field(default_factory=LocalTraining)
    parameter_count: int  # The number of weights in an update.
    client_size: float = 1.0  # The number of records on a typical client.
    max_gradient_norm: float  # Per record. Determines the norm bound of noise-free updates.

    # Defaults for options that the user has not set:
    record_clip: float = 1.0
    update_clip: float = 1.0
    clip_quantile: float = 0.5  # The quantile of update norms that adaptive clipping tracks.
    eta: float | None = None  # None derives it from `embeddings`

    # Public embeddings, distributed like the private ones that are noised.
    embeddings: Floats = field(default_factory=lambda: np.eye(2))
    embeddings_per_record: float = 1.0
    # If True, ε has the paper's meaning: DP-SGD accounts for a single round.
    nominal_budget: bool = False
    seed: int = 0

    def get_schedule_fields(self) -> dict[str, Any]:
        """Return the fields that every mechanism shares, as keyword arguments."""
        return {
            "clients": self.clients,
            "rounds": self.rounds,
            "client_rate": self.client_rate,
            "local": self.local,
        }

    @property
    def max_update_norm(self) -> float:
        return self.local.compute_max_update_norm(self.client_size * self.max_gradient_norm)


@dataclass(frozen=True, kw_only=True)
class GuaranteeScope:
    """The descriptions that a guarantee's statement uses for its units and its public data."""

    client: str
    record: str
    public: str  # The data that is not protected.
