"""The Python API, which the commands and the benchmarks call too. `groomwatch` exports its public names."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chatcore.corpus.corpus import Labels

AnyPath = str | PathLike[str]
ColumnSpec = Sequence[str] | Mapping[str, str]
type AuthorLabels = AnyPath | Iterable[str | int] | Labels | None

DEFAULT_MAX_FPR = 0.01  # The false-positive rate at which the federated paper compares its systems.
DEFAULT_MAX_OPEN = 100_000  # The default of `Model.watch`'s `max_open`.
DEFAULT_IDLE_DAYS = 30.0
