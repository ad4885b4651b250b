"""Gradient descent with Nesterov momentum, for both central and federated training.

The summed gradient is normalized by the number of contributing examples, so the step length is independent of
the corpus size. Every input to a step is either public or already released with noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Floats
from chatcore.pooled_model.examples import ExampleBatch
from chatcore.pooled_model.gradients import (
    BIAS_INDEX,
    COUNT_SCALE,
    POSITIVE_COUNT_INDEX,
    compute_clipped_gradients,
    count_weights,
)
from chatcore.pooled_model.pooling import CONTEXT, HEAD_COUNT
from chatcore.progress import create_progress_bar

# All constants were tuned on held-out parts of the stand-ins' training sets.
DEFAULT_ROUND_COUNT = 30
# More positives allow longer steps without overfitting: this factor times the square root of their count.
_STEP_GROWTH, _STEP_LENGTH_RANGE = 3.5, (25.0, 120.0)
_MOMENTUM = 0.7
# With longer steps, the context head learns the positives' topics in place of evidence that survives padding.
_MAX_CONTEXT_STEP_LENGTH = 35.0
# A cosine between successive gradients below the first value indicates overshoot, and reduces the step size.
_REVERSAL_COSINE, _BACKOFF_FACTOR = -0.7, 0.8
# The maximum noise accumulated in one weight. Features have unit norm, so this is also the noise in a
# message's evidence, which a positive message's evidence must exceed.
_MAX_WEIGHT_NOISE = 2.0
# The positive count, per unit of the run's noise multiplier, at which the signal-to-noise ratio is 1.
_POSITIVES_PER_NOISE = 60.0


def count_required_positives(noise: float, rounds: int) -> float:
    """Return the positive count whose signal equals the `noise` in each round's summed gradient."""
    return _POSITIVES_PER_NOISE * noise / math.sqrt(rounds)


@dataclass
class NesterovOptimizer:
    """The optimizer's state. Checkpoints store it between rounds."""

    weights: Floats  # The point at which to evaluate the next gradient.
    velocity: Floats
    gradient: Floats  # The previous gradient.
    averaged_weights: (
        Floats  # The mean of the weights over the second half of the rounds, which averages out noise.
    )
    mean_positive_count: float = 0.0  # This and the next field are running means of the noised counts.
    mean_relative_norm_sum: float = 0.0
    damping: float = 1.0
    round: int = 0

    @classmethod
    def from_weights(cls, weights: Floats) -> NesterovOptimizer:
        """Return an optimizer with zero velocity at `weights`."""
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights), weights)

    def step(self, gradient: Floats, rounds: int, noise: float = 0.0, reliability: float = 1.0) -> None:
        """Update the weights in place.

        Args:
            gradient: A sum of `compute_clipped_gradients`, including the counts.
            rounds: The total number of steps in the run.
            noise: The noise's standard deviation in each entry. As in a Wiener filter, the step is scaled by
                the signal's fraction of the variance, so under heavy noise the weights stay at their start.
            reliability: That fraction for noise that was added to the examples themselves.
        """
        self.round += 1
        positive_count, relative_norm_sum = (gradient[POSITIVE_COUNT_INDEX:] / COUNT_SCALE).tolist()
        self.mean_positive_count += (positive_count - self.mean_positive_count) / self.round
        self.mean_relative_norm_sum += (relative_norm_sum - self.mean_relative_norm_sum) / self.round
        gradient = gradient.astype(np.float32)
        gradient[POSITIVE_COUNT_INDEX:] = 0
        if gradient @ self.gradient < _REVERSAL_COSINE * np.linalg.norm(gradient) * np.linalg.norm(
            self.gradient
        ):
            self.damping *= _BACKOFF_FACTOR
        self.gradient = gradient
        step = -reliability * self._compute_step_size(relative_norm_sum, rounds, noise) * gradient
        step[CONTEXT:BIAS_INDEX:HEAD_COUNT] *= min(1, _MAX_CONTEXT_STEP_LENGTH / self._step_length)
        self.velocity = _MOMENTUM * self.velocity + step
        self.weights = self.weights + _MOMENTUM * self.velocity + step
        self.averaged_weights = self.averaged_weights + (self.weights - self.averaged_weights) / max(
            1, self.round - rounds // 2
        )

    @property
    def _step_length(self) -> float:
        return float(np.clip(_STEP_GROWTH * math.sqrt(max(self.mean_positive_count, 0)), *_STEP_LENGTH_RANGE))

    def _compute_step_size(self, relative_norm_sum: float, rounds: int, noise: float) -> float:
        """Return the multiplier of this round's gradient."""
        if self.mean_positive_count <= 0 and not noise:
            return 0.0
        # Noise can make a count negative.
        positive_count = max(self.mean_positive_count, 1) if noise else self.mean_positive_count
        # More rounds divide the same distance into smaller steps.
        step_length = self._step_length * min(1, DEFAULT_ROUND_COUNT / rounds)
        step_size = self.damping * step_length / (positive_count + max(relative_norm_sum, 0))
        if not noise:
            return step_size
        # Noise accumulates in each weight as a random walk, which momentum amplifies.
        max_step_size = _MAX_WEIGHT_NOISE * (1 - _MOMENTUM) / (noise * math.sqrt(rounds))
        standard_error = noise / COUNT_SCALE / math.sqrt(self.round)  # Of the mean counts.
        # At least one example's signal.
        signal = (
            max(self.mean_relative_norm_sum - standard_error if self.mean_positive_count > 0 else 0, 1) ** 2
        )
        return (
            min(step_size, max_step_size) * signal / (signal + count_required_positives(noise, rounds) ** 2)
        )


def sum_clipped_gradients(weights: Floats, batches: Sequence[ExampleBatch]) -> Floats:
    """Return the sum of the clipped per-example gradients of all `batches`."""
    return sum(
        (compute_clipped_gradients(weights, batch)[0].sum_examples() for batch in batches),
        np.zeros_like(weights),
    )


def fit_weights(batches: Sequence[ExampleBatch], start: Floats | None = None) -> Floats:
    """Train centrally and return the weights. Without a positive example they equal `start`."""
    if start is None:
        start = np.zeros(count_weights(batches[0].dense.shape[1] + batches[0].sparse.shape[1]), np.float32)
    optimizer = NesterovOptimizer.from_weights(start)
    for _ in create_progress_bar("Training", range(DEFAULT_ROUND_COUNT), unit="rounds"):
        optimizer.step(sum_clipped_gradients(optimizer.weights, batches), DEFAULT_ROUND_COUNT)
    return optimizer.averaged_weights
