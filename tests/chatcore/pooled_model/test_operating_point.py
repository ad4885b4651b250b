import math

import numpy as np
import pytest
from scipy.stats import binom

from chatcore.arrays import sigmoid
from chatcore.corpus.corpus import Corpus
from chatcore.detection.length_penalty import MAX_PLANNED_LENGTH, fit_length_penalty
from chatcore.detection.model_files import Thresholds
from chatcore.detection.windows import (
    WINDOW_SIZE,
    apply_length_penalty,
    compute_length_increments,
    compute_length_penalties,
    compute_window_positions,
    compute_window_starts,
)
from chatcore.errors import InputError
from chatcore.pooled_model.operating_point import (
    DEFAULT_FPR,
    ScoredCorpus,
    select_operating_point,
)
from chatcore.pooled_model.pooling import CONTEXT, HEAD_COUNT, PEAK, Pooling


def simulate_benign_corpus(rng, conversation_count, length):
    """Return conversations whose peak evidence has an exponential tail and whose context mean is 0.5."""
    evidence = rng.normal(0.5, 1, (conversation_count * length, HEAD_COUNT))
    evidence[:, PEAK] = rng.exponential(1.3, len(evidence)) - 5
    codes = np.arange(len(evidence))
    names = [str(index) for index in range(conversation_count)]
    corpus = Corpus.from_codes((names, codes // length), (["a", "b"], codes % 2), ["hi"] * len(codes))
    return ScoredCorpus(corpus, evidence)


def predict_warnings(scored, pooling, thresholds):
    messages = scored.messages
    starts, ends = compute_window_starts(messages.offsets), np.arange(len(messages)) + 1
    scores = sigmoid(pooling.compute_logits(scored.evidence, messages.author, starts, ends))
    scores = apply_length_penalty(
        scores,
        compute_window_positions(messages.offsets, compute_length_increments(messages.text)),
        thresholds,
    )
    return np.maximum.reduceat(scores, messages.offsets[:-1]) >= thresholds.window


def select_test_thresholds(scored, negative=True, unlabelled=False, held_out=True, max_fpr=None):
    masks = (np.broadcast_to(x, len(scored.messages.conversations)) for x in (negative, unlabelled, held_out))
    return select_operating_point(Pooling(-4), scored, *masks, max_fpr)


def test_length_penalties_match_worked_values():
    thresholds = Thresholds(usual_length=10, length_offset=-math.log(2), length_penalty=1)
    positions = np.array([1, 10, 15, 20, 40, 80])
    assert compute_length_penalties(positions, thresholds) == pytest.approx(np.log([1, 1, 1, 1, 2, 4]))
    assert apply_length_penalty(np.full(6, 0.5), positions, thresholds) == pytest.approx(
        [0.5] * 4 + [1 / 3, 1 / 5]
    )
    assert not compute_length_penalties(positions, Thresholds()).any()


@pytest.mark.parametrize("scale", [0.5, 1, 2.5])
@pytest.mark.parametrize("message_count", [3_000, 50_000])
def test_fit_length_penalty_exponential_tail_keeps_budget(scale, message_count):
    """A message reaches logit x with probability exp(-x / scale), so the late alarm rate is a known sum."""
    rng, usual_length, budget, threshold = np.random.default_rng(0), 30, 0.002, 8 * scale
    probabilities = []
    for _ in range(60):
        offset, slope = fit_length_penalty(
            rng.exponential(scale, message_count), threshold, usual_length, budget
        )
        thresholds = Thresholds(usual_length=usual_length, length_offset=offset, length_penalty=slope)
        required_logits = threshold + compute_length_penalties(
            np.arange(usual_length + 1, MAX_PLANNED_LENGTH + 1), thresholds
        )
        probabilities.append(np.exp(-required_logits / scale).sum())
    assert np.median(probabilities) <= budget
    if scale >= 1:
        assert np.median(probabilities) > budget / 20


@pytest.mark.parametrize(
    ("conversation_count", "length"), [(6000, 20), (1500, 500), (300, MAX_PLANNED_LENGTH)]
)
def test_operating_point_new_conversations_of_any_length_keep_rate(conversation_count, length):
    rng = np.random.default_rng(0)
    pooling, thresholds = select_test_thresholds(simulate_benign_corpus(rng, 1500, 20))
    assert pooling.context.centre == pytest.approx(0.5, abs=0.05)
    assert "at most 0.01 with 95%" in thresholds.basis
    alarm_count = predict_warnings(
        simulate_benign_corpus(rng, conversation_count, length), pooling, thresholds
    ).sum()
    assert alarm_count <= binom.ppf(0.95, conversation_count, DEFAULT_FPR)


def test_center_pooling_mean_length_conversation_keeps_logit():
    scored = simulate_benign_corpus(np.random.default_rng(0), 30, WINDOW_SIZE // 2)
    uncentred = Pooling(-4, context=Pooling.context._replace(recent_pseudo_count=np.inf))
    windows = (
        scored.evidence,
        scored.messages.author,
        scored.messages.offsets[:-1],
        scored.messages.offsets[1:],
    )
    centred = scored.center_pooling(uncentred, np.ones(30, bool))
    assert centred.context.centre == pytest.approx(scored.evidence[:, CONTEXT].mean())
    np.testing.assert_allclose(centred.compute_logits(*windows), uncentred.compute_logits(*windows))


def test_operating_point_only_labelled_outliers_raise_threshold():
    scored = simulate_benign_corpus(np.random.default_rng(0), 600, 10)
    clean = select_test_thresholds(scored)[1]
    scored.evidence[: 10 * 18 : 10, PEAK] = 20
    estimated = select_test_thresholds(scored, negative=False, unlabelled=True)[1]
    assert "estimated" in estimated.basis
    assert "confidence" not in estimated.basis
    assert estimated.window < 1.5 * clean.window
    assert select_test_thresholds(scored)[1].window > 0.999


def test_operating_point_enough_negatives_ignores_unlabelled():
    scored, negative = simulate_benign_corpus(np.random.default_rng(0), 600, 10), np.arange(600) >= 200
    before = select_test_thresholds(scored, negative, ~negative)
    scored.evidence[:2000] += 2
    assert select_test_thresholds(scored, negative, ~negative) == before


def test_operating_point_training_conversations_cannot_lower_threshold():
    scored, held_out = simulate_benign_corpus(np.random.default_rng(0), 3000, 10), np.arange(3000) < 300
    scored.evidence[3000:, PEAK] = -20
    pooling, thresholds = select_test_thresholds(scored, held_out=held_out, max_fpr=0.01)
    assert not predict_warnings(scored, pooling, thresholds).any()
    assert "from 300 held-out" in thresholds.basis


def test_operating_point_few_negatives_reports_attainable_rate():
    rng = np.random.default_rng(0)
    assert (
        "at most 0.059 " in select_test_thresholds(simulate_benign_corpus(rng, 50, 10))[1].basis
    )  # 1 - 0.05 ** (1 / 50) is 0.0582


def test_operating_point_no_negative_raises():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="negative or unlabelled conversation of 6 messages"):
        select_test_thresholds(simulate_benign_corpus(rng, 50, 10), negative=False)
