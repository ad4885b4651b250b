"""`on_device.rule.WarningRule` as graph operations on the same state vector."""

from dataclasses import dataclass

import numpy as np

from groomwatch.export.graph_builder import Tensor
from groomwatch.on_device.rule import (
    DISMISSAL_FACTOR,
    IS_WARNED,
    MAX_THRESHOLD_FACTOR,
    PEAKS,
    THRESHOLD_INCREASE,
    WarningRule,
)
from groomwatch.signals.finder import SIGNAL_THRESHOLD


@dataclass(frozen=True)
class WarningGraph:
    """Each method returns the new state, where the `WarningRule` method of the same name updates it."""

    rule: WarningRule
    is_minor: Tensor

    def dismiss_warning(self, state: Tensor) -> Tensor:
        """Return the state after a dismissal. The caller checks that there is a warning."""
        evidence_ratio = self._compute_evidence(state[PEAKS]) / self._get_threshold()
        factor = DISMISSAL_FACTOR * evidence_ratio.maximum(state[THRESHOLD_INCREASE] + 1.0)
        return (factor.minimum(MAX_THRESHOLD_FACTOR) - 1.0) * self._build_one_hot(THRESHOLD_INCREASE)

    def advance_state(self, state: Tensor, scores: Tensor, model_warns: Tensor) -> Tensor:
        peaks = state[PEAKS].maximum((scores >= SIGNAL_THRESHOLD).choose(scores * scores, 0.0))
        threshold = self._get_threshold() * (state[THRESHOLD_INCREASE] + 1.0)
        warns = (model_warns | (self._compute_evidence(peaks) >= threshold)).cast(np.float32)
        new_state = state.graph.concatenate(peaks, state[PEAKS.stop :])
        return new_state.maximum(warns * self._build_one_hot(IS_WARNED))

    def compute_model_penalty(self, state: Tensor) -> Tensor:
        return (state[THRESHOLD_INCREASE] + 1.0).apply("Log")

    def compute_contributions(self, peaks: Tensor) -> Tensor:
        return peaks * self.rule.strength_vector

    def _compute_evidence(self, peaks: Tensor) -> Tensor:
        contributions = self.compute_contributions(peaks)
        has_other_signal = (contributions * (~self.rule.is_introductory).astype(np.float32)).max() > 0.0
        return has_other_signal.choose(contributions.sum(), 0.0)

    def _get_threshold(self) -> Tensor:
        return self.is_minor.choose(self.rule.minor_threshold, self.rule.adult_threshold)

    def _build_one_hot(self, index: int) -> np.ndarray:
        return np.eye(len(self.rule.create_state()), dtype=np.float32)[index]
