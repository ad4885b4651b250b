"""Select a tuned detector's thresholds from benign conversations. No positive example is needed."""

import math
from dataclasses import dataclass, replace

import numpy as np

from chatcore.arrays import (
    Bools,
    Floats,
    compute_offsets,
    concatenate_ranges,
    max_by_group,
    sigmoid,
    sum_by_group,
)
from chatcore.corpus.corpus import Corpus
from chatcore.corpus.warning_units import MIN_UNIT_MESSAGES, has_min_messages
from chatcore.detection.length_penalty import USUAL_LENGTH_FACTOR, fit_length_penalty
from chatcore.detection.model_files import Thresholds
from chatcore.detection.thresholds import (
    CONFIDENCE,
    compute_attainable_fpr,
    count_required_negatives,
    select_fpr_threshold,
)
from chatcore.detection.windows import compute_length_increments
from chatcore.errors import InputError
from chatcore.pooled_model.pooling import CONTEXT, PEAK, Pooling, get_message_weights

DEFAULT_FPR = 0.01

_SUSPECTED_POSITIVE_LOGIT = 1.0  # An unlabelled conversation at this logit is not counted as a false alarm.
_LATE_FPR_FRACTION = 0.1  # The fraction of the rate reserved for messages beyond the usual length.
_LINE_FPR = 0.002  # The fraction of benign messages that reach the line threshold.


@dataclass(frozen=True)
class ScoredCorpus:
    """A corpus without empty messages, and the evidence of each message."""

    messages: Corpus
    evidence: Floats

    def compute_levels(self, pooling: Pooling) -> Floats:
        """Return each conversation's maximum window logit."""
        messages = self.messages
        logits = pooling.compute_window_logits(self.evidence, messages.author, messages.offsets)
        return max_by_group(messages.conversation, logits, len(messages.conversations))

    def center_pooling(self, pooling: Pooling, is_benign: Bools) -> Pooling:
        """Centre the context evidence on benign messages, so that it is independent of length.

        Training uses whole conversations, in which the context mean and the bias are not identifiable. The
        bias is adjusted so that a conversation of the mean length keeps its logit.
        """
        evidence = self.evidence[is_benign[self.messages.conversation]]
        weights = get_message_weights(evidence)
        centre = float(np.average(evidence[:, CONTEXT], weights=weights))
        length = float(weights.sum() / is_benign.sum())
        bias = pooling.bias + centre * length / (length + pooling.context.pseudo_count)
        return replace(pooling, bias=bias, context=pooling.context._replace(centre=centre))

    def compute_length_statistics(self, is_benign: Bools) -> tuple[int, float]:
        """Return the maximum unpenalized length and the mean length of the benign conversations."""
        messages = self.messages
        lengths = sum_by_group(
            messages.conversation, compute_length_increments(messages.text), len(is_benign)
        )[is_benign]
        mean_length = float(lengths.mean())
        return math.ceil(min(USUAL_LENGTH_FACTOR * mean_length, float(lengths.max()))), mean_length

    def derive_thresholds(
        self, pooling: Pooling, is_benign: Bools, threshold: float, rate: float, basis: str
    ) -> tuple[Pooling, Thresholds]:
        """Derive all thresholds from the logit `threshold`, whose false-positive rate is `rate`."""
        conversation_indices = np.random.default_rng(0).permutation(np.flatnonzero(is_benign))
        starts = self.messages.offsets[conversation_indices]
        ends = self.messages.offsets[conversation_indices + 1]
        rows, (usual_length, mean_length) = (
            concatenate_ranges(starts, ends),
            self.compute_length_statistics(is_benign),
        )
        concatenated_logits = pooling.compute_window_logits(
            self.evidence[rows], self.messages.author[rows], compute_offsets([len(rows)])
        )
        offset, slope = fit_length_penalty(
            concatenated_logits,
            threshold,
            usual_length,
            _LATE_FPR_FRACTION * rate * mean_length / np.mean(ends - starts),
        )
        window = min(1.0, float(np.nextafter(sigmoid(np.array(threshold)), np.inf)))
        thresholds = Thresholds(
            author=max(window, 0.5),  # Flagging an author also requires a probability of at least 0.5.
            window=window,
            skepticism=1,  # Pooling already accounts for the earlier messages.
            basis=basis,
            usual_length=usual_length,
            length_offset=offset,
            length_penalty=slope,
        )
        line_threshold = float(np.quantile(self.evidence[rows, PEAK], 1 - _LINE_FPR))
        return replace(pooling, line_threshold=line_threshold), thresholds


def select_operating_point(
    pooling: Pooling,
    scored: ScoredCorpus,
    negative: Bools,
    unlabelled: Bools,
    held_out: Bools,
    max_fpr: float | None,
    floor: float = -math.inf,
) -> tuple[Pooling, Thresholds]:
    """Return the centred pooling with its line threshold, and thresholds that bound the false-positive rate.

    Args:
        pooling: The trained pooling parameters.
        scored: The conversations and their evidence.
        negative: Which conversations are labelled negative.
        unlabelled: Which conversations have no label. They are used only if there are too few negatives.
        held_out: Which conversations were not trained on. The bound rests on these. The others can only raise
            the threshold, in case the held-out ones score unusually low.
        max_fpr: The false-positive rate. None is 1%, or the lowest rate that the data can bound.
        floor: The minimum threshold logit if `max_fpr` is None, so that it is not lowered only to use up the
            rate.
    """
    is_long_enough = has_min_messages(scored.messages.offsets)
    is_estimated = (
        np.sum(negative & is_long_enough & held_out) < count_required_negatives(max_fpr or DEFAULT_FPR)
        and (unlabelled & is_long_enough).any()
    )
    is_benign = is_long_enough & (negative | (unlabelled & is_estimated))
    if not (is_benign & held_out).any():
        raise InputError(
            f"Thresholds need a negative or unlabelled conversation of {MIN_UNIT_MESSAGES} messages or more."
        )
    pooling = scored.center_pooling(pooling, is_benign)
    levels = scored.compute_levels(pooling)
    is_suspected = is_benign & unlabelled & (levels >= _SUSPECTED_POSITIVE_LOGIT)
    if (is_benign & held_out & ~is_suspected).any():
        is_benign &= ~is_suspected
    held_out_count = int(np.sum(is_benign & held_out))
    rate = max_fpr or DEFAULT_FPR
    if held_out_count < count_required_negatives(rate):
        rate = compute_attainable_fpr(held_out_count)
    threshold = max(select_fpr_threshold(levels[mask], rate) for mask in (is_benign & held_out, is_benign))
    usual_length, mean_length = scored.compute_length_statistics(is_benign)
    # Leaves a long conversation its budget for the late messages.
    early_rate = (1 - _LATE_FPR_FRACTION) * rate * mean_length / usual_length
    threshold = max(threshold, float(np.quantile(levels[is_benign], 1 - early_rate)))
    if max_fpr is None:
        threshold = max(threshold, floor)
    if is_estimated:
        basis = (
            f"an estimated false-positive rate of at most {rate:g}, from {held_out_count:,} conversations "
            "that are not all labelled, without those that look like cases"
        )
    else:
        basis = (
            f"a false-positive rate of at most {rate:g} with {CONFIDENCE:.0%} confidence, from "
            f"{held_out_count:,} held-out negative conversations"
        )
    return scored.derive_thresholds(pooling, is_benign, threshold, rate, basis)
