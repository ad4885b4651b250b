"""Calibrate a detector's warning threshold to a rate that holds on new conversations."""

import math

import numpy as np
from msgspec.structs import replace

from chatcore.arrays import Bools, Floats, Ints, max_by_group
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.warning_units import has_min_messages
from chatcore.detection.detector import Detector, compute_window_scores, replace_thresholds
from chatcore.detection.length_penalty import refit_length_penalty
from chatcore.detection.model_files import Thresholds
from chatcore.detection.provenance import check_no_training_overlap
from chatcore.detection.thresholds import (
    CONFIDENCE,
    check_negative_count,
    count_required_negatives,
    select_fpr_threshold,
)
from chatcore.detection.warning_rule import compute_warning_levels
from chatcore.detection.windows import compute_finite_logits

# Approximate scores only reorder conversations of similar rank, so only the top fraction is rescored: this
# multiple of the rate, which is the top 20% at a rate of 1%.
_RESCORED_RATE_MULTIPLE = 20
# A sample in which this many conversations are expected to warn gives a threshold that uses 88% of the rate.
_MAX_EXPECTED_ALARM_COUNT = 200


def calibrate_detector[D: Detector](detector: D, corpus: Corpus, labels: Labels, max_fpr: float) -> D:
    """Return `detector` with a window threshold for `max_fpr`. Only negative conversations are scored."""
    negatives = select_calibration_negatives(corpus, labels, max_fpr)
    basis = _format_fpr_basis(max_fpr, len(negatives.conversations))
    return _calibrate_warnings(detector, negatives, max_fpr, basis, refits_penalty=False)


def calibrate_on_verdicts[D: Detector](detector: D, corpus: Corpus, labels: Labels, max_fpr: float) -> D:
    """Return `detector` with thresholds and a length penalty for `max_fpr` on the cleared conversations.

    If they are too few, unreviewed ones are added. Positives among those can only raise the thresholds.
    """
    is_negative = labels.mark_negative_conversations(corpus)
    is_usable, kind = has_min_messages(corpus.nonempty_messages.offsets), "cleared"
    if np.sum(is_negative & is_usable) < count_required_negatives(max_fpr):
        is_negative, kind = ~labels.mark_positive_conversations(corpus), "cleared or unreviewed"
    sample = _sample_units(corpus, is_negative, max_fpr, "A false-positive rate", kind)
    basis = _format_fpr_basis(max_fpr, len(sample.conversations), kind)
    return _raise_author_threshold(_calibrate_warnings(detector, sample, max_fpr, basis), sample, max_fpr)


def calibrate_alert_rate[D: Detector](detector: D, corpus: Corpus, alert_rate: float) -> D:
    """Return `detector` with thresholds and a length penalty that flag at most `alert_rate` of `corpus`."""
    is_included = np.ones(len(corpus.conversations), bool)
    sample = _sample_units(corpus, is_included, alert_rate, "An alert rate", "unlabelled")
    basis = _format_basis(f"an alert rate of at most {alert_rate:g}", len(sample.conversations), "unlabelled")
    return _raise_author_threshold(_calibrate_warnings(detector, sample, alert_rate, basis), sample, None)


def select_calibration_negatives(corpus: Corpus, labels: Labels, max_fpr: float) -> Corpus:
    """Sample the negative conversations, or raise `InputError` if they are too few to bound `max_fpr`."""
    return _sample_units(
        corpus, labels.mark_negative_conversations(corpus), max_fpr, "A false-positive rate", "negative"
    )


def calibrate_thresholds(thresholds: Thresholds, scores: Floats, offsets: Ints, max_fpr: float) -> Thresholds:
    """Return `thresholds` with `window` selected from the window scores of negative conversations."""
    levels = compute_warning_levels(scores, offsets, thresholds.skepticism)
    basis = _format_fpr_basis(max_fpr, len(levels))
    return replace(thresholds, window=select_fpr_threshold(levels, max_fpr), basis=basis)


def sample_conversations(corpus: Corpus, is_candidate: Bools, max_count: int) -> Corpus:
    """Return a reproducible, uniform sample of at most `max_count` of the candidate conversations."""
    is_selected = np.zeros_like(is_candidate)
    is_selected[np.random.default_rng(0).permutation(np.flatnonzero(is_candidate))[:max_count]] = True
    return corpus.select(is_selected)


def _sample_units(corpus: Corpus, is_candidate: Bools, rate: float, rate_name: str, kind: str) -> Corpus:
    """Sample enough warning units to bound `rate`. `rate_name` and `kind` describe them in an error."""
    is_candidate = is_candidate & has_min_messages(corpus.nonempty_messages.offsets)
    check_negative_count(int(is_candidate.sum()), rate, rate_name, kind)
    return sample_conversations(corpus, is_candidate, math.ceil(_MAX_EXPECTED_ALARM_COUNT / rate))


def _format_fpr_basis(max_fpr: float, conversation_count: int, kind: str = "negative validation") -> str:
    return _format_basis(f"a false-positive rate of at most {max_fpr:g}", conversation_count, kind)


def _format_basis(bound: str, conversation_count: int, kind: str) -> str:
    return (
        f"{bound} with {CONFIDENCE:.0%} confidence, from {conversation_count:,} {kind} conversations, which "
        "no privacy guarantee covers"
    )


def _calibrate_warnings[D: Detector](
    detector: D, sample: Corpus, rate: float, basis: str, *, refits_penalty: bool = True
) -> D:
    """Return `detector` with the window threshold at which at most `rate` of `sample` warns.

    With `refits_penalty`, a detector that has a length penalty gets a new one.
    """
    check_no_training_overlap(detector.info, sample)
    thresholds = detector.info.thresholds
    if refits_penalty and thresholds.usual_length and thresholds.skepticism == 1:
        unpenalized = replace(thresholds, length_offset=0.0, length_penalty=0.0)
        scores = _select_stable_threshold(detector, unpenalized, sample, rate)[1]
        thresholds = refit_length_penalty(
            thresholds, sample.nonempty_messages, compute_finite_logits(scores), rate
        )
    window = _select_stable_threshold(detector, thresholds, sample, rate)[0]
    return replace_thresholds(detector, replace(thresholds, window=window, basis=basis))


def _select_stable_threshold(
    detector: Detector, thresholds: Thresholds, sample: Corpus, rate: float
) -> tuple[float, Floats]:
    """Return the window threshold for `rate`, and the window scores that it is selected from.

    A detector may approximate the scores that are far from its thresholds. The first pass sets those out of
    reach, so that it computes no exact score. The top conversations are then rescored until the threshold
    reaches a fixed point.
    """
    messages = sample.nonempty_messages

    def score_corpus(corpus: Corpus, window: float) -> Floats:
        trial_thresholds = replace(thresholds, window=window, author=window)
        return compute_window_scores(replace_thresholds(detector, trial_thresholds), corpus)

    scores = score_corpus(sample, math.inf)
    levels = compute_warning_levels(scores, messages.offsets, thresholds.skepticism)
    is_rescored = levels >= np.quantile(levels, max(0.0, 1 - _RESCORED_RATE_MULTIPLE * rate), method="lower")
    rescored_corpus, tried_windows = sample.select(is_rescored), set()
    window = select_fpr_threshold(levels, rate)
    while True:
        scores[is_rescored[messages.conversation]] = score_corpus(rescored_corpus, window)
        levels = compute_warning_levels(scores, messages.offsets, thresholds.skepticism)
        new_window = select_fpr_threshold(levels, rate)
        tried_windows.add(window)
        # The iteration can cycle. A threshold at least as high as its own scores require keeps the rate, and
        # every cycle contains one.
        if new_window in tried_windows and new_window <= window:
            return window, scores
        window = new_window


def _raise_author_threshold[D: Detector](detector: D, sample: Corpus, max_fpr: float | None) -> D:
    """Raise the author threshold, since a flagged author also puts a conversation in the queue.

    Args:
        detector: A detector whose window threshold is calibrated on `sample`.
        sample: The conversations.
        max_fpr: The fraction of them that may have a flagged author. None allows only those with a warning.
    """
    thresholds = detector.info.thresholds
    if not detector.info.names_authors:
        return detector
    predictions = detector.score_authors(sample)
    is_flagged = predictions.flagged[sample.author]
    if not detector.rates_whole_authors:  # An author's other conversations are not flagged.
        is_flagged &= predictions.attributed_authors[sample.conversation] == sample.author
    levels = max_by_group(
        sample.conversation[is_flagged],
        predictions.scores[sample.author[is_flagged]],
        len(sample.conversations),
    )
    if max_fpr is None:
        scores = compute_window_scores(detector, sample, predictions=predictions)
        is_warned = (
            compute_warning_levels(scores, sample.nonempty_messages.offsets, thresholds.skepticism)
            >= thresholds.window
        )
        author = math.nextafter(levels[~is_warned].max(), math.inf)
    else:
        author = select_fpr_threshold(levels, max_fpr)
    return replace_thresholds(detector, replace(thresholds, author=max(thresholds.author, author)))
