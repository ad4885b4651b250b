"""Pool per-message evidence into window logits.

Each message has three evidence values. *Peak* evidence is pooled by a norm, so that one strong message
suffices and benign messages cannot dilute it. *Context* evidence is averaged, which detects a weak signal
spread over many messages. *Role* evidence indicates whether the author is the target; see
`speaker_attribution`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from chatcore.arrays import Floats, Ints
from chatcore.detection.windows import WINDOW_SIZE, compute_length_increments, compute_window_starts
from chatcore.pooled_model.speaker_attribution import DEFAULT_ROLE_MARGIN

PEAK, CONTEXT, ROLE = range(3)
HEAD_COUNT = 3
WEIGHT = HEAD_COUNT  # The index of an optional last column: the message's weight in every mean.

# The order of the peak evidence's norm. A sum (1) misses sparse evidence, and a maximum (∞) misses
# distributed evidence.
PEAK_NORM = 3
CONTEXT_PSEUDO_COUNT = 3.0


def compute_strength(peak_evidence: Floats) -> Floats:
    """Apply softplus, which is near 0 for a benign message, so that it does not affect the pooled value."""
    return np.logaddexp(0, peak_evidence)


def append_message_weights(evidence: Floats, texts: Sequence[str]) -> Floats:
    """Return `evidence` with the `WEIGHT` column. Fillers weigh little, so that they dilute no mean."""
    return np.column_stack([evidence, compute_length_increments(texts).astype(evidence.dtype)])


def get_message_weights(evidence: Floats) -> Floats:
    """Return the `WEIGHT` column, or ones if there is none, as in format versions 1 and 2."""
    return evidence[:, WEIGHT].astype(np.float64) if evidence.shape[1] > WEIGHT else np.ones(len(evidence))


class SmoothedMean(NamedTuple):
    """The parameters of a mean that is shrunk by `pseudo_count` benign messages, for short windows.

    Model files store the fields by position.
    """

    weight: float
    pseudo_count: float
    half_life: float = math.inf  # Of a message's weight, in messages.
    growth: float = 0.0  # Added to the pseudo-count for each message of the window beyond `growth_after`.
    growth_after: float = 0.0
    # Each suffix of the window is also averaged, with this pseudo-count, and the maximum is used.
    recent_pseudo_count: float = math.inf
    centre: float = 0.0  # The mean evidence of benign messages, which is subtracted from each value.


@dataclass(frozen=True)
class Pooling:
    """The pooling parameters. A window's logit is the bias plus the strengths' norm plus the two means."""

    bias: float
    peak_weight: float = 1.0
    # The suffix mean keeps a benign start from diluting late evidence. It is maximized over all suffix
    # lengths, so it needs the larger pseudo-count.
    context: SmoothedMean = SmoothedMean(1.0, CONTEXT_PSEUDO_COUNT, recent_pseudo_count=12.0)  # noqa: RUF009
    speaker: SmoothedMean = SmoothedMean(0.0, 1.0)  # Of role evidence, maximized over speakers.  # noqa: RUF009
    # A speaker's role is the mean of their role evidence, weighted by this power of each message's strength.
    role_power: float = 1.5
    role_pseudo_count: float = 1.0
    role_margin: float = DEFAULT_ROLE_MARGIN  # The margin over every other speaker that attribution requires.
    line_threshold: float = 0.0  # Applies to peak evidence.
    has_spans: bool = True  # False in format versions 1 and 2, where a message is one span of weight 1.
    # For windows of one speaker's messages: the logit is -∞ unless their role logit is positive. Not stored.
    requires_target_role: bool = False

    def compute_logits(self, evidence: Floats, speakers: Ints, starts: Ints, ends: Ints) -> Floats:
        """Return the logit of each window `starts[i]:ends[i]` of the messages' `evidence`."""
        peak, context, role = np.array(evidence.T[:HEAD_COUNT], np.float64, order="C")
        speakers, starts, ends = (np.array(column, np.int64) for column in (speakers, starts, ends))
        strengths, weights = compute_strength(peak), get_message_weights(evidence)
        peak_norms = _sum_windows(strengths**PEAK_NORM, starts, ends) ** (1 / PEAK_NORM)
        logits = self.bias + self.peak_weight * peak_norms
        for mean, values, groups in ((self.context, context, 0 * speakers), (self.speaker, role, speakers)):
            if mean.weight:
                decay_weights = 0.5 ** (
                    np.arange(np.max(ends - starts, initial=WINDOW_SIZE)) / mean.half_life
                )
                pseudo_counts = mean.pseudo_count + mean.growth * np.maximum(
                    ends - starts - mean.growth_after, 0
                )
                logits += mean.weight * _compute_max_means(
                    values - mean.centre,
                    weights,
                    groups,
                    starts,
                    ends,
                    decay_weights,
                    pseudo_counts,
                    mean.recent_pseudo_count,
                )
        if self.requires_target_role:  # The role logit is this sum, divided by a positive total weight.
            logits[_sum_windows(weights * strengths**self.role_power * role, starts, ends) <= 0] = -np.inf
        return logits

    def compute_window_logits(self, evidence: Floats, speakers: Ints, offsets: Ints) -> Floats:
        """Return the logit of the window that ends at each message. `offsets` delimits conversations."""
        return self.compute_logits(
            evidence, speakers, compute_window_starts(offsets), np.arange(1, len(evidence) + 1)
        )

    def to_arrays(self) -> dict[str, Floats]:
        """Return the parameters under the keys that model files store. Means are stored by position."""
        values = {
            "pooling.bias": self.bias,
            "pooling.peak_weight": self.peak_weight,
            "pooling.context": self.context,
            "pooling.speaker": self.speaker,
            "pooling.role_power": self.role_power,
            "pooling.role_pseudo_count": self.role_pseudo_count,
            "pooling.role_lead": self.role_margin,
            "pooling.line_threshold": self.line_threshold,
            "pooling.has_spans": self.has_spans,
        }
        return {key: np.array(value, np.float64, ndmin=1) for key, value in values.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> Pooling:
        """Restore the parameters from the result of `to_arrays`."""
        return cls(
            bias=arrays["pooling.bias"].item(),
            peak_weight=arrays["pooling.peak_weight"].item(),
            context=SmoothedMean(*arrays["pooling.context"].tolist()),
            speaker=SmoothedMean(*arrays["pooling.speaker"].tolist()),
            role_power=arrays["pooling.role_power"].item(),
            role_pseudo_count=arrays["pooling.role_pseudo_count"].item(),
            role_margin=arrays["pooling.role_lead"].item(),
            line_threshold=arrays["pooling.line_threshold"].item(),
            has_spans=bool(arrays.get("pooling.has_spans", False)),
        )


@njit(cache=True, nogil=True)
def _sum_windows(values: Floats, starts: Ints, ends: Ints) -> Floats:
    """Sum each window separately: a running total's rounding would depend on earlier messages."""
    sums = np.zeros(len(starts))
    for window in range(len(starts)):
        for i in range(starts[window], ends[window]):
            sums[window] += values[i]
    return sums


@njit(cache=True, nogil=True)
def _compute_max_means(
    values: Floats,
    weights: Floats,
    groups: Ints,
    starts: Ints,
    ends: Ints,
    decay_weights: Floats,
    pseudo_counts: Floats,
    recent_pseudo_count: float,
) -> Floats:
    """Return each window's maximum smoothed mean over its groups of messages."""
    max_means, last_visited_window = np.full(len(starts), -np.inf), np.full(len(values), -1)
    for window in range(len(starts)):
        start, last = starts[window], ends[window] - 1
        for newest in range(last, start - 1, -1):
            if last_visited_window[newest] == window:
                continue
            total = count = 0.0
            max_mean = max_means[window]
            for i in range(newest, start - 1, -1):
                if groups[i] == groups[newest]:
                    last_visited_window[i] = window
                    total += decay_weights[last - i] * weights[i] * values[i]
                    count += decay_weights[last - i] * weights[i]
                    if i > start and recent_pseudo_count < np.inf:
                        max_mean = max(max_mean, total / (count + recent_pseudo_count))
            max_means[window] = max(max_mean, total / (count + pseudo_counts[window]))
    return max_means
