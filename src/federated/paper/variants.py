"""The settings that the paper publishes and searches for each of its four variants."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from federated.privacy.mechanisms import MechanismName

DEFAULT_CLIENT_COUNT = 10_000
DEFAULT_ETA = 20.0  # for bert-base-uncased


@dataclass(frozen=True)
class Hyperparameters:
    """The hyperparameters that the paper searches."""

    learning_rate: float = 0.05
    epochs: int = 10
    batch: int = 100
    rounds: int = 100
    client_rate: float = 0.1
    clip: float = 5.0


_EPOCH_GRID = (1, 5, 10, 15, 20, 100)
_SGD_GRID = {"learning_rate": (0.0001, 0.001, 0.01, 0.05), "batch": (8, 16, 32, 100), "epochs": _EPOCH_GRID}


@dataclass(frozen=True)
class PaperVariant:
    best: Hyperparameters = field(default_factory=Hyperparameters)
    grid: Mapping[str, tuple] = field(default_factory=lambda: _SGD_GRID)
    # Published for `best`. Used instead of calibrating to an ε.
    noise_multiplier: float | None = None
    oversample: bool = False  # Whether prefixes of positive segments are added.
    record: str = "the text of one segment"


VARIANTS: dict[MechanismName, PaperVariant] = {
    "none": PaperVariant(),
    "metric": PaperVariant(
        oversample=True, record="one segment or prefix, of which a positive segment gives five"
    ),
    "dpsgd": PaperVariant(grid={**_SGD_GRID, "clip": (0.5, 1, 2, 5, 7)}),
    "dpfedavg": PaperVariant(
        best=Hyperparameters(client_rate=0.01, clip=0.1),
        grid={
            "epochs": _EPOCH_GRID,
            "clip": (0.1, 0.5, 1, 2, 5, 10),
            "rounds": (25, 50, 75, 100, 125, 150),
            "client_rate": (0.005, 0.01, 0.02, 0.1, 0.2),  # 50 to 2,000 of 10,000 clients
        },
        noise_multiplier=1.4,
    ),
}
