"""The on-device warning rule: a function of one message's signal scores and a fixed-size state.

    evidence = sum over signals of strength × (the contact's highest score)²

Only the highest score counts, so neither repetition nor other messages change the evidence. Introductory
signals count only together with another signal. This module is the reference for the exported ONNX graph, so
it uses float32 and only operations that standard ONNX operators express.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import msgspec
import numpy as np

from chatcore.arrays import Bools, Floats
from groomwatch.ranking.calibration import INTRODUCTORY_SIGNALS
from groomwatch.signals.finder import SIGNAL_THRESHOLD

CALIBRATION_FILE = Path(__file__).with_name("calibration.toml")
DISMISSAL_FACTOR = 1.25  # The next warning needs this multiple of the dismissed evidence,
MAX_THRESHOLD_FACTOR = 2.0  # but at most this multiple of the initial threshold.

# The state is a float32 vector that starts as zeros. These are its slices and indices.
PEAKS = slice(None, -2)  # Each signal's highest squared score since the last dismissal.
THRESHOLD_INCREASE = -2  # The threshold's factor, minus 1.
IS_WARNED = -1  # 1 from a warning until its dismissal.


@dataclass(frozen=True)
class WarningRule:
    """The fitted constants, and the transitions of one contact's state.

    Attributes:
        adult_threshold: The evidence from which an adult is warned.
        minor_threshold: The evidence from which a minor is warned.
        strengths: Each signal's evidence at a score of 1, in the order of the scores and of `PEAKS`.
    """

    adult_threshold: float
    minor_threshold: float
    strengths: dict[str, float]

    @cached_property
    def strength_vector(self) -> Floats:
        return np.array(list(self.strengths.values()), np.float32)

    @cached_property
    def is_introductory(self) -> Bools:
        return np.array([name in INTRODUCTORY_SIGNALS for name in self.strengths])

    def create_state(self) -> Floats:
        return np.zeros(len(self.strengths) + 2, np.float32)

    def get_threshold(self, is_minor: bool) -> float:
        return self.minor_threshold if is_minor else self.adult_threshold

    def compute_evidence(self, peaks: Floats) -> Floats:
        """Return the evidence of `peaks`, whose last axis is the signals."""
        contributions = peaks * self.strength_vector
        return contributions.sum(axis=-1) * contributions[..., ~self.is_introductory].any(axis=-1)

    def advance_state(self, state: Floats, scores: Floats, is_minor: bool, model_warns: bool = False) -> bool:
        """Add one of the contact's messages to `state`, and return whether it raises a warning.

        Args:
            state: The contact's state, which is updated in place. The user's own messages never change it.
            scores: The message's probability of each signal.
            is_minor: Whether the device's user is under 18.
            model_warns: Whether a trained model's warning rule holds at this message.
        """
        state[PEAKS] = np.maximum(state[PEAKS], compute_peaks(scores))
        threshold = self.get_threshold(is_minor) * (1 + state[THRESHOLD_INCREASE])
        if state[IS_WARNED] or not (model_warns or self.compute_evidence(state[PEAKS]) >= threshold):
            return False
        state[IS_WARNED] = 1
        return True

    def dismiss_warning(self, state: Floats, is_minor: bool) -> None:
        """Clear the evidence in `state` and raise its threshold. With no warning, nothing changes."""
        if state[IS_WARNED]:
            evidence_ratio = self.compute_evidence(state[PEAKS]) / self.get_threshold(is_minor)
            factor = DISMISSAL_FACTOR * np.maximum(evidence_ratio, 1 + state[THRESHOLD_INCREASE])
            state[:] = 0
            state[THRESHOLD_INCREASE] = np.minimum(factor, MAX_THRESHOLD_FACTOR) - 1

    def list_signals(self, state: Floats) -> list[str]:
        """Return the signals in `state`, in descending order of their evidence."""
        contributions, names = state[PEAKS] * self.strength_vector, list(self.strengths)
        return [names[index] for index in np.argsort(-contributions, kind="stable") if contributions[index]]


def compute_peaks(scores: Floats) -> Floats:
    """Return the squares of the scores that fire, and 0 for the others."""
    return np.where(scores >= SIGNAL_THRESHOLD, scores * scores, 0)


def compute_model_penalty(state: Floats) -> float:
    """Return the amount by which dismissals lower a trained model's window logits."""
    return float(np.log1p(state[THRESHOLD_INCREASE]))


@cache
def load_rule() -> WarningRule:
    return msgspec.toml.decode(CALIBRATION_FILE.read_bytes(), type=WarningRule)
