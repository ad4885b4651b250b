"""Training examples for the paper's logistic regression. Its weights are a matrix `[1, features]`."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from chatcore.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class FeatureRows:
    """One segment per row, `[rows, ...]`, or a padded cohort of them, `[clients, rows, ...]`."""

    features: Floats  # feature 0 is a constant
    label: Floats
    weight: Floats  # 0 for padding
    conversation: Ints

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, index: Ints | Bools) -> FeatureRows:
        return FeatureRows(*(getattr(self, field.name)[index] for field in fields(self)))

    def __add__(self, other: FeatureRows) -> FeatureRows:
        """Concatenate the rows, keeping the conversation indices of the two operands distinct."""
        other = replace(other, conversation=other.conversation + self.conversation.max(initial=-1) + 1)
        return FeatureRows(
            *(np.concatenate([getattr(rows, field.name) for rows in (self, other)]) for field in fields(self))
        )

    @cached_property
    def norms(self) -> Floats:
        return np.sqrt(np.vecdot(self.features, self.features))

    def compute_logits(self, weights: Floats) -> Floats:
        """Return each row's logit. For a cohort, `weights` may hold one matrix per client."""
        return (self.features @ weights.mT)[..., 0]

    def compute_residuals(self, weights: Floats) -> Floats:
        """Return each row's weighted residual. Its gradient is the residual times its features."""
        return self.weight * (expit(self.compute_logits(weights)) - self.label)

    def compute_loss(self, weights: Floats) -> float:
        losses = np.logaddexp(0, self.compute_logits(weights) * (1 - 2 * self.label))
        return float(np.sum(self.weight * losses, dtype=np.float64))
