"""Set a trained detector's thresholds from the public validation data."""

import math
from dataclasses import replace

from msgspec import structs

from chatcore.detection.calibration import calibrate_detector
from chatcore.detection.detector import Detector, replace_thresholds
from chatcore.detection.model_files import NO_LABELLED_AUTHOR, AttributionInfo, Thresholds
from chatcore.detection.thresholds import select_raw_author_threshold
from federated.public_data import PublicData


def calibrate_thresholds[D: Detector](detector: D, public: PublicData, max_fpr: float | None) -> D:
    """Return the detector with thresholds. Without `max_fpr`, the window threshold is the paper's 0.5."""
    corpus, labels = public.validation, public.labels
    if (is_target := labels.mark_target_authors(corpus)).any():
        author_threshold = select_raw_author_threshold(detector.score_authors(corpus).scores, is_target)
    else:
        author_threshold = math.nextafter(1, 2)  # No score reaches it.
        attribution = AttributionInfo(False, NO_LABELLED_AUTHOR)
        detector = replace(detector, info=structs.replace(detector.info, attribution=attribution))
    detector = replace_thresholds(detector, Thresholds(author=author_threshold))
    return detector if max_fpr is None else calibrate_detector(detector, corpus, labels, max_fpr)
