from dataclasses import dataclass, replace

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection import corpus_sketch
from chatcore.detection.calibration import calibrate_detector
from chatcore.detection.corpus_sketch import CorpusSketch
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.model_files import ModelInfo, PrivacyInfo, Thresholds
from chatcore.detection.provenance import record_provenance
from chatcore.errors import InputError

NO_TARGETS = Labels(frozenset())
INFO = ModelInfo(family="federated", preset="paper", thresholds=Thresholds(window=0.1))


@dataclass(frozen=True)
class ApproximatingDetector:
    """Reads each score from the message text. Like an 8-bit encoder, it is exact only near the threshold."""

    info: ModelInfo = INFO
    has_costly_windows = True

    def digest_messages(self, texts):
        return [text.split()[0].encode() for text in texts]

    def score_windows(self, digests, speakers, starts, ends, penalties=0):
        exact = np.array([float(digests[end - 1]) for end in ends])
        approximate = exact - 0.01 * (1 + np.sin(1e4 * exact))
        return np.where(abs(approximate - self.info.thresholds.window) <= 0.02, exact, approximate)


def generate_rows(seed, count=400):
    """Return (conversation, author, text) rows. Each conversation has ten messages with the same score."""
    scores = np.random.default_rng(seed).random(count)
    return [
        (f"c{conversation}", f"a{conversation}", f"{score:.9f} Word, {n}")
        for conversation, score in enumerate(scores)
        for n in range(10)
    ]


def build_corpus(rows):
    return Corpus.from_columns(*zip(*rows, strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_calibrate_approximate_scores_selects_threshold_on_exact_scores(seed):
    corpus = build_corpus(generate_rows(seed))
    # With 400 negatives, no false alarm is allowed.
    detector = calibrate_detector(ApproximatingDetector(), corpus, NO_TARGETS, 0.01)
    max_score = max(float(text.split()[0]) for text in corpus.text)
    assert detector.info.thresholds.window == np.nextafter(max_score, 2)
    assert compute_window_scores(detector, corpus).max() < detector.info.thresholds.window


def test_calibrate_excludes_unreviewed_conversations():
    labels = Labels(frozenset(), cleared=frozenset(f"c{n}" for n in range(100)))
    assert (
        "from 100 negative"
        in calibrate_detector(
            ApproximatingDetector(), build_corpus(generate_rows(0)), labels, 0.1
        ).info.thresholds.basis
    )


NEAR_DUPLICATES = {
    "whole": lambda rows: rows,
    "a part": lambda rows: rows[:600],
    "renamed": lambda rows: [(f"x{conversation}", f"y{author}", text) for conversation, author, text in rows],
    "restyled": lambda rows: [
        (conversation, author, text.upper().replace(",", "!")) for conversation, author, text in rows
    ],
    "first messages missing": lambda rows: [row for n, row in enumerate(rows) if n % 10],
    "a fifth among new ones": lambda rows: generate_rows(1)[:3200] + rows[3200:],
}


@pytest.mark.parametrize("variant", NEAR_DUPLICATES)
def test_calibrate_training_data_variant_raises(variant):
    detector = record_provenance(ApproximatingDetector(), build_corpus(generate_rows(0)))
    with pytest.raises(InputError, match="own training data"):
        calibrate_detector(
            detector, build_corpus(NEAR_DUPLICATES[variant](generate_rows(0))), NO_TARGETS, 0.1
        )


def test_estimate_overlap_new_conversations_is_zero(train_data, test_data):
    assert CorpusSketch.from_corpora([train_data[0]]).estimate_overlap(test_data[0]) == 0
    sketch = CorpusSketch.from_corpora([build_corpus(generate_rows(0))])
    assert not any(sketch.estimate_overlap(build_corpus(generate_rows(seed, 100))) for seed in range(1, 30))


def test_sketch_large_corpus_is_subsampled_to_size_limit(monkeypatch):
    monkeypatch.setattr(corpus_sketch, "MAX_SKETCH_BYTES", 128)
    monkeypatch.setattr(corpus_sketch, "MAX_KEY_COUNT", 700)
    rows = generate_rows(0, 2000)
    sketch = CorpusSketch.from_corpora([build_corpus(rows)])
    assert (len(sketch.bits), sketch.stride) == (128, 3)
    assert (
        sketch.estimate_overlap(build_corpus(rows[:3000])),
        sketch.estimate_overlap(build_corpus(generate_rows(1))),
    ) == (1, 0)


def test_record_provenance_private_model_ignores_private_data():
    detector = ApproximatingDetector(
        ModelInfo(family="federated", preset="tuned", privacy=PrivacyInfo("dpfedavg"))
    )
    public, labels = build_corpus(generate_rows(0)), Labels(frozenset({"a1"}))
    info = record_provenance(detector, build_corpus(generate_rows(1)), (public, labels)).info
    extended_labels = replace(labels, authors=labels.authors | {"a private target"})
    assert info == record_provenance(detector, build_corpus(generate_rows(2)), (public, extended_labels)).info
    assert info.training.sketch.estimate_overlap(public) == 1
    assert (
        record_provenance(detector, None, (public, NO_TARGETS)).info.training.public_data
        != info.training.public_data
    )
