"""Gradients against autograd, and their norms against materialized vectors."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from chatcore.arrays import compute_offsets
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.pooled_model.examples import ExampleBatch
from chatcore.pooled_model.gradients import (
    BIAS_INDEX,
    COUNT_SCALE,
    INTERCEPT_SLICE,
    POSITIVE_COUNT_INDEX,
    RELATIVE_NORM_INDEX,
    EvidenceHeads,
    compute_clipped_gradients,
    compute_example_logits,
    compute_loss_gradients,
    count_weights,
)
from chatcore.pooled_model.optimizer import DEFAULT_ROUND_COUNT, NesterovOptimizer, fit_weights
from chatcore.pooled_model.pooling import (
    CONTEXT,
    CONTEXT_PSEUDO_COUNT,
    HEAD_COUNT,
    PEAK,
    PEAK_NORM,
    ROLE,
    Pooling,
)
from chatcore.pooled_model.span_pooling import SPAN_COUNT_PENALTY

pytestmark = pytest.mark.slow  # Imports torch.

DENSE_WIDTH, SPARSE_WIDTH = 5, 12
WEIGHT_COUNT = count_weights(DENSE_WIDTH + SPARSE_WIDTH)


def generate_examples(seed, count=12):
    """Return random examples. Even-numbered ones are positive, with author 0 as the target."""
    rng = np.random.default_rng(seed)
    sizes, positive = rng.integers(1, 9, count), np.arange(count) % 2 == 0
    offsets, messages = compute_offsets(sizes), sizes.sum()
    author = rng.integers(3, size=messages)
    author[offsets[:-1]] = 0
    span_counts = rng.integers(1, 4, messages)
    spans = span_counts.sum()
    dense = rng.normal(0, 0.3, (spans, DENSE_WIDTH)).astype(np.float32)
    sparse = csr_array(
        (rng.random((spans, SPARSE_WIDTH)) * (rng.random((spans, SPARSE_WIDTH)) < 0.3)).astype("f4")
    )
    by_target = (author == 0) & positive.repeat(sizes)
    return ExampleBatch(
        dense,
        sparse,
        author,
        by_target,
        offsets,
        positive,
        np.arange(count),
        span_counts,
        rng.choice(np.float32([1, 1 / 16]), messages),
    )


def generate_weights(seed, scale=2):
    return np.random.default_rng(seed).normal(0, scale, WEIGHT_COUNT).astype(np.float32)


def materialize_gradients(gradients):
    return np.array(
        [gradients.scale_examples(one_hot).sum_examples() for one_hot in np.eye(len(gradients.examples))]
    )


def pool_spans_with_torch(spans):
    peak = spans[:, PEAK].logsumexp(0) - SPAN_COUNT_PENALTY * np.log(len(spans))
    return torch.stack([peak, spans[:, CONTEXT].mean(), spans[:, PEAK].detach().softmax(0) @ spans[:, ROLE]])


def compute_autograd_gradient(weights, example):
    """Return one example's loss gradient. Unpacking is affine, so two calls reveal its constants."""
    zero, one = (
        EvidenceHeads.from_vector(np.zeros(WEIGHT_COUNT)),
        EvidenceHeads.from_vector(np.ones(WEIGHT_COUNT)),
    )
    vector = torch.tensor(weights, dtype=torch.float64, requires_grad=True)
    features = torch.tensor(np.hstack([example.dense, example.sparse.toarray()]), dtype=torch.float64)
    evidence = features @ (
        vector[: INTERCEPT_SLICE.start].reshape(-1, HEAD_COUNT) * torch.tensor(one.weights)
    )
    evidence = evidence + vector[INTERCEPT_SLICE] * torch.tensor(one.intercepts)
    evidence = torch.stack(list(map(pool_spans_with_torch, evidence.split(example.span_counts.tolist()))))
    strengths = torch.nn.functional.softplus(evidence[:, PEAK])
    logit = zero.bias + (one.bias - zero.bias) * vector[BIAS_INDEX] + strengths.norm(PEAK_NORM)
    lengths = torch.tensor(example.message_weights, dtype=torch.float64)
    logit = logit + lengths @ evidence[:, CONTEXT] / (lengths.sum() + CONTEXT_PSEUDO_COUNT)
    loss = log_loss(logit, logit.new_tensor(example.positive[0] * 1.0))
    for author in np.unique(example.author) if example.positive[0] else []:
        is_author = example.author == author
        message_weights = lengths[is_author] * strengths[is_author].detach() ** Pooling.role_power
        role = (
            message_weights @ evidence[is_author, ROLE] / (message_weights.sum() + Pooling.role_pseudo_count)
        )
        loss = loss + log_loss(role, role.new_tensor(example.by_target[is_author][0] * 1.0))
    loss.backward()
    return vector.grad.numpy()


@pytest.mark.parametrize("seed", range(3))
def test_loss_gradients_match_autograd(seed):
    examples, weights = generate_examples(seed), generate_weights(seed, scale=seed)
    expected = [
        compute_autograd_gradient(weights, examples.take(np.array([e]))) for e in range(len(examples))
    ]
    np.testing.assert_allclose(
        materialize_gradients(compute_loss_gradients(weights, examples)), expected, atol=1e-5
    )


def test_example_logits_match_pooling():
    examples, heads = generate_examples(0), EvidenceHeads.from_vector(generate_weights(0))
    pooling = Pooling(heads.bias, context=Pooling.context._replace(recent_pseudo_count=np.inf))
    windows = examples.author, examples.offsets[:-1], examples.offsets[1:]
    expected = pooling.compute_logits(
        np.column_stack([heads.compute_evidence(examples), examples.message_weights]), *windows
    )
    np.testing.assert_allclose(compute_example_logits(heads, examples), expected, atol=1e-5)


@pytest.mark.parametrize("groups", [range(13), [0, 1, 5, 6, 12], [0, 12]], ids=str)
def test_gradient_norms_match_materialized_sums(groups):
    gradients = compute_loss_gradients(generate_weights(1), generate_examples(1))
    vectors = materialize_gradients(gradients)
    expected = [np.linalg.norm(vectors[a:b].sum(axis=0)) for a, b in pairwise(groups)]
    np.testing.assert_allclose(gradients.compute_norms(np.array(groups)), expected, rtol=1e-5)


@pytest.fixture(scope="module")
def clipping():
    """Examples, their clipped and raw gradient vectors, and the reported norms."""
    examples, weights = generate_examples(2, 40), generate_weights(2, scale=1)
    clipped, norms = compute_clipped_gradients(weights, examples)
    vectors = materialize_gradients(clipped)
    raw = materialize_gradients(compute_loss_gradients(weights, examples))[:, :POSITIVE_COUNT_INDEX]
    return examples, vectors, raw, norms


def test_clipped_gradients_norms_match_and_reach_one(clipping):
    _, vectors, _, norms = clipping
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), norms, rtol=1e-5)
    assert norms.max() == pytest.approx(1)
    assert norms.min() < 0.9


def test_clipped_gradients_keep_direction(clipping):
    _, vectors, raw, _ = clipping
    clipped_norms, raw_norms = (
        np.linalg.norm(vectors[:, :POSITIVE_COUNT_INDEX], axis=1),
        np.linalg.norm(raw, axis=1),
    )
    np.testing.assert_allclose(
        vectors[:, :POSITIVE_COUNT_INDEX] / clipped_norms[:, None], raw / raw_norms[:, None], atol=1e-5
    )


def test_clipped_gradients_carry_counts(clipping):
    examples, vectors, _, _ = clipping
    clipped_norms = np.linalg.norm(vectors[:, :POSITIVE_COUNT_INDEX], axis=1)
    np.testing.assert_allclose(vectors[:, POSITIVE_COUNT_INDEX] / COUNT_SCALE, examples.positive, atol=1e-6)
    np.testing.assert_allclose(
        vectors[:, RELATIVE_NORM_INDEX] / COUNT_SCALE, clipped_norms / clipped_norms.max(), atol=1e-5
    )


@pytest.mark.parametrize("scale", [1e2, 1e6, 1e13, 1e20, 1e37, np.inf, np.nan])
def test_clipped_gradients_extreme_weights_norm_at_most_one(scale):
    with np.errstate(all="ignore"):
        weights = generate_weights(3) * np.float32(scale)
    gradients, norms = compute_clipped_gradients(weights, generate_examples(3, 40))
    np.testing.assert_allclose(np.linalg.norm(materialize_gradients(gradients), axis=1), norms, atol=1e-5)
    assert norms.max() <= 1 + 1e-6


@pytest.mark.parametrize(
    ("authors", "peaks"),
    [([0, 1], [30, 2]), ([0, 1], [2, 30]), ([0, 1], [9, 9]), ([0, 0], [9, 2])],
    ids=["first", "second", "alike", "alone"],
)
def test_role_gradients_unknown_target_are_zero(authors, peaks):
    example = ExampleBatch(
        np.array(peaks, np.float32)[:, None],
        csr_array((2, 0), dtype=np.float32),
        np.array(authors),
        np.zeros(2, bool),
        np.array([0, 2]),
        np.array([True]),
        np.array([0]),
    )
    weights = np.zeros(count_weights(1), np.float32)
    weights[PEAK] = 1
    assert compute_loss_gradients(weights, example).evidence_gradients[:, ROLE].tolist() == [0, 0]


def test_examples_are_segments_of_reviewed_conversations():
    corpus = Corpus.from_columns(
        "aaabcdd", "xyxxzzw", ["hi", "hi", "hi", "", "hi", "hi", "hi"], segment=[0, 0, 1, 0, 0, 0, 0]
    )
    labels = Labels(frozenset("x"), confirmed=frozenset("a"), cleared=frozenset("bd"))
    examples = ExampleBatch.from_corpus(
        corpus.nonempty_messages, labels, np.arange(6)[:, None], csr_array((6, 1))
    )
    assert examples.dense[:, 0].tolist() == [0, 1, 2, 4, 5]
    assert examples.offsets.tolist() == [0, 2, 3, 5]
    assert (examples.conversation.tolist(), examples.positive.tolist()) == ([0, 0, 3], [True, True, False])
    assert examples.by_target.tolist() == [True, False, True, False, False]


def split_into_batches(examples):
    return [examples.take(rows) for rows in (np.arange(0), np.arange(7), np.arange(7, 40))]


def test_clipped_gradients_sum_independent_of_batching():
    examples = generate_examples(4, 40)
    batches = split_into_batches(examples)
    total = compute_clipped_gradients(generate_weights(4), examples)[0].sum_examples()
    batched_total = sum(
        compute_clipped_gradients(generate_weights(4), batch)[0].sum_examples() for batch in batches
    )
    np.testing.assert_allclose(total, batched_total, atol=1e-5)


def test_fit_weights_batches_classify_training_examples():
    examples = generate_examples(4, 40)
    logits = compute_example_logits(
        EvidenceHeads.from_vector(fit_weights(split_into_batches(examples))), examples
    )
    assert np.mean((logits > 0) == examples.positive) > 0.8


def test_fit_weights_no_positive_stay_zero():
    assert not fit_weights([generate_examples(0).take(np.arange(1, 12, 2))]).any()


def compute_first_step(positives, noise=0.0, reliability=1.0):
    gradient = np.full(WEIGHT_COUNT, positives, np.float32)
    gradient[POSITIVE_COUNT_INDEX:] = COUNT_SCALE * positives
    optimizer = NesterovOptimizer.from_weights(np.zeros(WEIGHT_COUNT, np.float32))
    optimizer.step(gradient, DEFAULT_ROUND_COUNT, noise, reliability)
    assert not optimizer.weights[POSITIVE_COUNT_INDEX:].any()
    return -optimizer.weights[0]


def test_optimizer_step_independent_of_corpus_size():
    assert compute_first_step(1e5) == pytest.approx(compute_first_step(1e7))


def test_optimizer_step_proportional_to_reliability():
    assert compute_first_step(1e5, reliability=0.25) == pytest.approx(compute_first_step(1e5) / 4)


def test_optimizer_step_shrinks_with_noise():
    steps = [compute_first_step(1e3, noise) for noise in (0, 3, 30, 100, 1e4)]
    assert steps == sorted(set(steps), reverse=True)
    assert steps[-1] < 1e-9 * steps[0]
