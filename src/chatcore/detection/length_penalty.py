"""Fit the length penalty, which keeps long conversations from raising most of the false alarms."""

import math

import numpy as np
from msgspec import structs

from chatcore.arrays import Floats, max_by_group, sum_by_group
from chatcore.corpus.corpus import Corpus
from chatcore.detection.model_files import Thresholds
from chatcore.detection.thresholds import select_fpr_threshold
from chatcore.detection.windows import WINDOW_SIZE, compute_length_increments, compute_window_positions

# In messages. The rate is planned to hold in benign conversations up to this length.
MAX_PLANNED_LENGTH = 5_000
USUAL_LENGTH_FACTOR = 1.5  # Multiplies the mean length, so that few conversations are penalized.

# The top block maxima, to which an exponential tail is fitted.
_TAIL_FRACTION, _TAIL_SIZE_RANGE = 0.1, (5, 50)
# In a refit, the alarm probability of all messages beyond the usual length, relative to the overall rate.
# With its first messages, a conversation of `MAX_PLANNED_LENGTH` has about three times that rate.
_LATE_RATE_MULTIPLE = 2.0


def fit_length_penalty(
    logits: Floats, threshold: float, usual_length: int, fpr_budget: float
) -> tuple[float, float]:
    """Return the offset and slope that bound the false-alarm probability beyond `usual_length`.

    `logits` are the windows of concatenated benign conversations. They are too few to estimate a probability
    as small as `fpr_budget`, so an exponential tail is fitted to their block maxima (peaks over threshold).
    With the tail's scale as the slope, the probability at a message decays as 1 / position, and its sum is
    logarithmic.
    """
    block_maxima = np.sort(np.maximum.reduceat(logits, np.arange(0, len(logits), WINDOW_SIZE)))[::-1]
    tail_size = min(int(np.clip(_TAIL_FRACTION * len(block_maxima), *_TAIL_SIZE_RANGE)), len(block_maxima))
    tail_start = block_maxima[min(tail_size, len(block_maxima) - 1)]
    # Add one standard error, and use at least 1, the scale of a calibrated logit.
    scale = max(1.0, float(block_maxima[:tail_size].mean() - tail_start) * (1 + 1 / math.sqrt(tail_size)))
    late_block_count = (
        tail_size / len(logits) * usual_length * math.log(max(MAX_PLANNED_LENGTH / usual_length, 2))
    )
    return float(tail_start - threshold + scale * math.log(late_block_count / fpr_budget)), scale


def select_usual_length(lengths: Floats) -> int:
    """Return the position beyond which windows are penalized, given the conversations' `lengths`.

    It is `USUAL_LENGTH_FACTOR` times the mean of the lengths, each capped at the result. A conversation that
    reaches it then has at most that multiple of the average number of unpenalized windows, however skewed the
    lengths are.
    """
    usual_length = math.ceil(lengths.max())
    while (limit := int(USUAL_LENGTH_FACTOR * np.minimum(lengths, usual_length).mean())) < usual_length:
        usual_length = limit
    return max(usual_length, 1)


def refit_length_penalty(thresholds: Thresholds, messages: Corpus, logits: Floats, rate: float) -> Thresholds:
    """Return `thresholds` with a length penalty that is fitted on conversations at their real lengths.

    Args:
        thresholds: Thresholds with a skepticism of 1. The caller must select `window` again.
        messages: The conversations, without empty messages.
        logits: The unpenalized logit of each window.
        rate: The fraction of the conversations that may raise a warning.
    """
    conversation_count, increments = len(messages.conversations), compute_length_increments(messages.text)
    usual_length = select_usual_length(sum_by_group(messages.conversation, increments, conversation_count))
    # Relative to a threshold of 0, the offset is the logit that the first late window needs.
    late_logit, slope = fit_length_penalty(
        logits, 0.0, usual_length, _LATE_RATE_MULTIPLE * rate * float(increments.mean())
    )
    relative_positions = compute_window_positions(messages.offsets, increments) / usual_length
    can_warn = (relative_positions <= 1) | (logits >= late_logit + slope * np.log(relative_positions))
    levels = max_by_group(messages.conversation[can_warn], logits[can_warn], conversation_count)
    return structs.replace(
        thresholds,
        usual_length=usual_length,
        length_offset=late_logit - select_fpr_threshold(levels, rate),
        length_penalty=slope,
    )
