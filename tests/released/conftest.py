"""Fixtures for the files that released versions wrote.

COMMIT.tar.xz holds what that commit's code wrote from the demo corpus, and COMMIT.json what that code
returned for those files. Neither is ever regenerated.
"""

import numpy as np
import pytest

from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.evaluation.prediction import predict
from chatcore.readers import read_corpus


@pytest.fixture(scope="session")
def assert_predictions():
    def assert_equal(detector, corpus_path, expected):
        corpus = read_corpus(corpus_path)
        run, thresholds = predict(detector, corpus, all_windows=True), detector.info.thresholds
        scores = np.concatenate(list(run.windows.values()))
        latencies = compute_warning_latencies(
            scores, corpus.nonempty_messages.offsets, thresholds.window, thresholds.skepticism
        )
        by_conversation = zip(corpus.conversations, latencies.tolist(), strict=True)
        assert {name: latency for name, latency in by_conversation if latency} == expected["warnings"]
        assert scores.mean() == pytest.approx(expected["mean_window"], abs=1e-3)
        assert sorted(run.authors) == expected["authors"]

    return assert_equal
