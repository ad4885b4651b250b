import math

import numpy as np
import pytest

from chatcore.pooled_model.pooling import PEAK, Pooling, append_message_weights
from chatcore.pooled_model.span_pooling import SPAN_COUNT_PENALTY, pool_spans


def test_pool_spans_one_span_keeps_its_evidence():
    evidence = np.random.default_rng(0).normal(0, 30, (20, 3)).astype(np.float32)
    np.testing.assert_array_equal(pool_spans(evidence, np.arange(21))[0], evidence)


def test_pool_spans_two_spans_match_worked_values():
    evidence, _ = pool_spans(np.array([[0, 1, 8], [math.log(3), 5, 4]]), np.array([0, 2]))
    assert evidence[0] == pytest.approx([math.log(4) - SPAN_COUNT_PENALTY * math.log(2), 3, 5])


def test_pool_spans_benign_spans_cost_only_count_penalty():
    evidence, _ = pool_spans(np.array([[200, 0, 0]] + [[-5, 0, 0]] * 10), np.array([0, 11]))
    assert evidence[0, PEAK] == pytest.approx(200 - SPAN_COUNT_PENALTY * (math.log(11) + math.log(11 / 4)))


def test_context_mean_sixteen_fillers_weigh_as_one_message():
    evidence = append_message_weights(
        np.array([[0, 10.0, 0]] + [[0, 0, 0]] * 16), ["a message"] + ["ok"] * 16
    )
    (logit,) = Pooling(0, peak_weight=0).compute_logits(evidence, np.zeros(17), np.array([0]), np.array([17]))
    assert logit == pytest.approx(10 / (2 + 3))
