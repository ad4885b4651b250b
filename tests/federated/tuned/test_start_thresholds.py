"""The thresholds of a model that continues from another one."""

import numpy as np
import pytest
from fixture_corpus import generate_fixture_corpus

import groomwatch
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.warning_rule import compute_warning_latencies

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def start(train_data, tiny_encoder, tmp_path_factory):
    directory, (corpus, labels) = tmp_path_factory.mktemp("start") / "model", train_data
    options = {"family": "federated", "mode": "central", "public_share": 0.5, "encoder": tiny_encoder}
    groomwatch.train(corpus, authors=labels, **options).save(directory)
    return directory


@pytest.fixture(scope="module")
def new_data():
    return generate_fixture_corpus("test", 800)


def measure_warning_rates(detector, corpus, labels):
    """Return the false-positive rate and the recall."""
    thresholds, scores = detector.info.thresholds, compute_window_scores(detector, corpus)
    is_warned = (
        compute_warning_latencies(
            scores, corpus.nonempty_messages.offsets, thresholds.window, thresholds.skepticism
        )
        > 0
    )
    return is_warned[labels.mark_negative_conversations(corpus)].mean(), is_warned[
        labels.mark_positive_conversations(corpus)
    ].mean()


@pytest.mark.parametrize("options", [{"mode": "central"}, {"dp": "none"}, {"noise_seed": 0}], ids=str)
@pytest.mark.parametrize("offset", [16, 32])
def test_start_with_few_negatives_keeps_threshold(start, new_data, offset, options):
    (corpus, labels), earlier = new_data, groomwatch.load(start).trained_detector
    small_corpus = corpus.select((np.arange(800) - offset) // 16 == 0)
    detector = groomwatch.train(
        small_corpus, authors=labels, family="federated", start=start, public_share=0.5, **options
    ).trained_detector
    holdout = corpus.select((np.arange(800) >= 48) & (np.arange(800) < 300))
    fpr, recall = measure_warning_rates(detector, holdout, labels)
    earlier_fpr, earlier_recall = measure_warning_rates(earlier, holdout, labels)
    assert detector.info.thresholds.window >= earlier.info.thresholds.window
    assert detector.info.thresholds.basis.startswith("at least the starting model's")
    assert fpr <= earlier_fpr + 0.02
    assert recall >= earlier_recall - 0.1


def test_start_with_enough_negatives_chooses_threshold(start, train_data, new_data):
    model = groomwatch.train(
        train_data[0],
        authors=train_data[1],
        family="federated",
        mode="central",
        start=start,
        public=new_data[0],
        public_authors=new_data[1],
    )
    assert model.trained_detector.info.thresholds.basis.startswith("a false-positive rate of at most 0.01 ")
