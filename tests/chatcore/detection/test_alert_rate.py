"""Calibration that refits the length penalty, on scores whose distribution is known."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from chatcore.arrays import sigmoid
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.calibration import calibrate_alert_rate, calibrate_on_verdicts
from chatcore.detection.length_penalty import select_usual_length
from chatcore.detection.model_files import AttributionInfo, ModelInfo, Thresholds
from chatcore.detection.windows import compute_length_penalties
from chatcore.errors import InputError

INFO = ModelInfo(
    family="pan12",
    preset="tuned",
    thresholds=Thresholds(skepticism=1, usual_length=1000, length_penalty=1),
    attribution=AttributionInfo(enabled=False, basis="test"),
)
TAIL_SCALE = 1.5


@dataclass(frozen=True)
class TextLogitDetector:
    """A window's logit is the number in its last message."""

    info: ModelInfo = INFO
    digested_counts: list = field(default_factory=list)

    def digest_messages(self, texts):
        self.digested_counts.append(len(texts))
        return texts

    def score_windows(self, digests, speakers, starts, ends, penalties=0):
        return sigmoid(np.array(digests, float)[ends - 1])


def generate_lengths(count):
    return 6 + np.random.default_rng(0).lognormal(2.5, 1.3, count).astype(int)


def generate_corpus(lengths):
    """Return conversations whose logits are independent and exponentially distributed."""
    conversations = np.repeat(np.arange(len(lengths)), lengths)
    logits = np.random.default_rng(1).exponential(TAIL_SCALE, len(conversations))
    ids = [f"c{index}" for index in range(len(lengths))]
    return Corpus.from_codes((ids, conversations), (ids, conversations), [f"{x:.6f}" for x in logits])


def compute_alarm_probability(thresholds, length):
    penalties = compute_length_penalties(np.arange(1, length + 1), thresholds)
    required_logits = np.log(thresholds.window / (1 - thresholds.window)) + penalties
    return 1 - np.prod(1 - np.exp(-required_logits / TAIL_SCALE))


@pytest.fixture(scope="module")
def thresholds():
    return calibrate_alert_rate(
        TextLogitDetector(), generate_corpus(generate_lengths(2000)), 0.02
    ).info.thresholds


def test_calibrate_alert_rate_skewed_lengths_uses_most_of_rate(thresholds):
    rate = np.mean([compute_alarm_probability(thresholds, length) for length in generate_lengths(2000)])
    assert 0.01 < rate <= 0.02


@pytest.mark.parametrize("length", [100, 1000, 5000])
def test_calibrate_alert_rate_long_conversation_within_three_times_rate(thresholds, length):
    assert compute_alarm_probability(thresholds, length) <= 0.06


def test_calibrate_alert_rate_large_corpus_scores_bounded_sample():
    detector = TextLogitDetector()
    calibrate_alert_rate(detector, generate_corpus([6] * 3000), 0.2)
    assert max(detector.digested_counts) == 6 * 1000


def test_calibrate_alert_rate_too_few_conversations_raises():
    with pytest.raises(
        InputError, match=r"An alert rate of 0\.01 .* 299 unlabelled conversations.* has 50\."
    ):
        calibrate_alert_rate(TextLogitDetector(), generate_corpus([6] * 50 + [5] * 300), 0.01)


@pytest.mark.parametrize(
    ("cleared_count", "expected"), [(29, "from 29 cleared conv"), (28, "from 97 cleared or unreviewed")]
)
def test_calibrate_on_verdicts_adds_unreviewed_only_if_needed(cleared_count, expected):
    corpus = generate_corpus([8] * 100)
    labels = Labels(
        frozenset(),
        confirmed=frozenset(corpus.conversations[-3:]),
        cleared=frozenset(corpus.conversations[:cleared_count]),
    )
    calibrated = calibrate_on_verdicts(TextLogitDetector(), corpus, labels, 0.1).info.thresholds
    assert expected in calibrated.basis
    assert calibrated.usual_length == 8


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [([20] * 9, 20), ([10] * 9 + [1000], 15)],  # 1.5 × (9 × 10 + 15) / 10 is 15.75, and 16 would give 15.9.
)
def test_select_usual_length_matches_worked_values(lengths, expected):
    assert select_usual_length(np.array(lengths, float)) == expected
