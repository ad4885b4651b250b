"""The span SVM is added only where it helps, and the stacked weights give the stacked evidence."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import average_precision_score

from chatcore.corpus.corpus import Corpus
from chatcore.pooled_model.gradients import EvidenceHeads
from chatcore.pooled_model.pooling import Pooling
from pan12.tuned.stacking import CrossFittedModel, stack_span_svm

CONVERSATION_COUNT, MESSAGE_COUNT = 600, 8
OFFSETS = np.arange(CONVERSATION_COUNT + 1) * MESSAGE_COUNT


def stack_models(positive_count, pooled_shift, svm_shift):
    """Stack on two features that positives shift. The pooled model's context head reads only the first."""
    positive, row_count = np.arange(CONVERSATION_COUNT) < positive_count, OFFSETS[-1]
    vectors = np.random.default_rng(0).normal(size=(row_count, 2))
    vectors += np.outer(positive.repeat(MESSAGE_COUNT), [pooled_shift, svm_shift])
    heads = EvidenceHeads(np.array([[0.0, 1, 0], [0, 0, 0]]), np.zeros(3), 0)
    conversations = np.arange(CONVERSATION_COUNT).repeat(MESSAGE_COUNT).astype(str).tolist()
    stacked = stack_span_svm(
        CrossFittedModel(heads, Pooling(0), vectors @ heads.weights),
        Corpus.from_columns(conversations, ["ada"] * row_count, ["hello"] * row_count),
        csr_array(vectors),
        np.arange(row_count + 1),
        positive,
        ~positive,
        np.ones(CONVERSATION_COUNT, bool),
        np.arange(CONVERSATION_COUNT) % 5,
        seed=0,
    )
    return stacked, vectors, positive


def test_stack_span_svm_complementary_feature_separates_classes():
    stacked, vectors, positive = stack_models(100, pooled_shift=0.5, svm_shift=1.5)
    evidence = vectors @ stacked.heads.weights + stacked.heads.intercepts
    logits = stacked.pooling.compute_logits(evidence, np.zeros(len(evidence)), OFFSETS[:-1], OFFSETS[1:])
    assert average_precision_score(positive, logits) > 0.97
    assert np.mean((logits > 0) == positive) > 0.97


@pytest.mark.parametrize(
    "arguments", [(49, 0.5, 1.5), (100, 4, 1.5), (100, 0.5, 0)], ids=["few positives", "separable", "no gain"]
)
def test_stack_span_svm_without_supported_gain_returns_none(arguments):
    assert stack_models(*arguments)[0] is None
