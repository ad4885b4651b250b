"""A trained RBF support vector machine on binary vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chatcore.arrays import Floats, Ints, sigmoid
from chatcore.text.sparse_sets import SparseSets
from pan12.svm.kernel import Kernel


@dataclass(frozen=True)
class Svm:
    """A kernel SVM whose decision values are positive for the target class."""

    vectors: SparseSets  # The support vectors.
    weights: Floats
    bias: float
    platt: tuple[float, float] = (1.0, 0.0)  # Platt scaling: the logit is `platt[0] * decision + platt[1]`.

    @cached_property
    def _kernel(self) -> Kernel:
        return Kernel(self.vectors)

    def compute_decisions(self, queries: SparseSets, columns: Ints | None = None) -> Floats:
        """Return each query's decision value. `columns` maps query items to support vector items."""
        columns = np.arange(queries.width) if columns is None else columns
        return self._kernel.compute_weighted_sums(queries, columns, self.weights) + self.bias

    def compute_probabilities(self, queries: SparseSets, columns: Ints | None = None) -> Floats:
        """Return each query's Platt-scaled probability."""
        return sigmoid(self.platt[0] * self.compute_decisions(queries, columns) + self.platt[1])

    def to_arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        """Return the parameters under the weights file's keys, which start with `prefix`."""
        return {
            f"{prefix}.items": self.vectors.items,
            f"{prefix}.offsets": self.vectors.offsets,
            f"{prefix}.weights": self.weights,
            f"{prefix}.scalars": np.array([self.bias, *self.platt]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], prefix: str, width: int) -> Svm:
        """Restore the result of `to_arrays`. `width` is the vocabulary size."""
        vectors = SparseSets(arrays[f"{prefix}.items"], arrays[f"{prefix}.offsets"], width)
        weights, (bias, slope, intercept) = arrays[f"{prefix}.weights"], arrays[f"{prefix}.scalars"].tolist()
        is_consistent = (
            len(weights) == len(vectors) > 0
            and vectors.sizes.min() >= 0
            and vectors.sizes.sum() == len(vectors.items)
            and np.all((vectors.items >= 0) & (vectors.items < width))
        )
        if not is_consistent:  # The compiled kernel has no bounds checks.
            raise ValueError(f"{prefix}.items, {prefix}.offsets and {prefix}.weights are inconsistent")
        return cls(vectors, weights, bias, (slope, intercept))
