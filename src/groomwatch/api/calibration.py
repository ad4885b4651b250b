"""Calibrate a trained detector's attribution and thresholds on new conversations."""

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.calibration import calibrate_detector, calibrate_on_verdicts, sample_conversations
from chatcore.detection.detector import Detector
from chatcore.detection.provenance import MAX_OVERLAP_FRACTION
from chatcore.pooled_model.attribution_check import (
    MIN_TARGET_COUNT,
    RoleOutcomes,
    apply_attribution_check,
    mark_labelled_positives,
)
from chatcore.pooled_model.detector import PooledDetector

_MAX_POSITIVE_COUNT = 1_000  # Conversations. They measure a partner rate of 2% to within a point.


def calibrate_on_labels(detector: Detector, corpus: Corpus, labels: Labels, max_fpr: float) -> Detector:
    """Test a tuned detector's attribution on the labelled authors, if any, and then select its thresholds."""
    if isinstance(detector, PooledDetector):
        detector = _recheck_attribution(detector, corpus, labels)
    calibrate = calibrate_detector if labels.cleared is None else calibrate_on_verdicts
    return calibrate(detector, corpus, labels, max_fpr)


def _recheck_attribution(detector: PooledDetector, corpus: Corpus, labels: Labels) -> PooledDetector:
    """Return `detector` unchanged if the targets are too few, or if it was trained on them."""
    positives = sample_conversations(corpus, mark_labelled_positives(corpus, labels), _MAX_POSITIVE_COUNT)
    outcomes, sketch = RoleOutcomes.from_detector(detector, positives, labels), detector.info.training.sketch
    if outcomes.target_count < MIN_TARGET_COUNT or (
        sketch is not None and sketch.estimate_overlap(positives) > MAX_OVERLAP_FRACTION
    ):
        return detector
    return apply_attribution_check(detector, outcomes, earlier=detector)
