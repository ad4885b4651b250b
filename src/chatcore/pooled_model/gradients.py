"""The loss of the pooled model, and per-example clipped gradients.

Weights and gradients are flat vectors, so that a privacy mechanism can clip and noise them as a whole.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from chatcore.arrays import Floats, Ints, sigmoid
from chatcore.pooled_model.examples import ExampleBatch
from chatcore.pooled_model.pooling import (
    CONTEXT,
    HEAD_COUNT,
    PEAK,
    PEAK_NORM,
    ROLE,
    Pooling,
    compute_strength,
)
from chatcore.pooled_model.span_pooling import pool_spans
from chatcore.pooled_model.span_products import (
    compute_squared_norms,
    multiply_features,
    multiply_transposed_features,
)

# A weight vector has HEAD_COUNT weights for each feature, followed by these entries:
INTERCEPT_SLICE = slice(-HEAD_COUNT - 3, -3)  # One for each head.
BIAS_INDEX = -3  # The bias of the window logit.
# The last two entries are not weights. In a gradient they hold counts, which are clipped and noised with it.
POSITIVE_COUNT_INDEX = -2  # 1 for a positive example.
RELATIVE_NORM_INDEX = -1  # The gradient's norm relative to the clip norm: the example's remaining error.
COUNT_SCALE = 0.15  # Scales both counts, which leaves 98% of the clip norm for the gradient.

# Most misclassified examples reach this norm. Clipping, with or without privacy, limits the influence of
# mislabelled examples.
_CLIP_NORM = 0.3
# The constant feature that the intercepts multiply. Every message has it, so a larger value overshoots.
_INTERCEPT_FEATURE = 0.05
_INITIAL_BIAS = -5.0  # Positives are rare.
# The averaged heads are scaled up, because a mean has a smaller norm than one message.
_HEAD_SCALES = np.array([1, 2, 2], np.float32)


def count_weights(feature_count: int) -> int:
    """Return the length of a weight vector for `feature_count` features."""
    return feature_count * HEAD_COUNT - INTERCEPT_SLICE.start


@dataclass(frozen=True)
class EvidenceHeads:
    """An unpacked weight vector. A span's evidence is `features @ weights + intercepts`."""

    weights: Floats  # [dense and then sparse features, HEAD_COUNT]
    intercepts: Floats
    bias: float

    @classmethod
    def from_vector(cls, vector: Floats) -> EvidenceHeads:
        """Unpack and scale a flat weight vector."""
        vector = vector.astype(np.float32, copy=False)
        return cls(
            vector[: INTERCEPT_SLICE.start].reshape(-1, HEAD_COUNT) * _HEAD_SCALES,
            _INTERCEPT_FEATURE * vector[INTERCEPT_SLICE] * _HEAD_SCALES,
            _INITIAL_BIAS + _INTERCEPT_FEATURE * float(vector[BIAS_INDEX]),
        )

    def compute_evidence(self, examples: ExampleBatch) -> Floats:
        """Return the `[messages, HEAD_COUNT]` evidence of `examples`."""
        return pool_spans(self.compute_span_evidence(examples), examples.span_offsets)[0]

    def compute_span_evidence(self, examples: ExampleBatch) -> Floats:
        """Return the `[spans, HEAD_COUNT]` evidence of `examples`."""
        dense, sparse = np.split(self.weights, [examples.dense.shape[1]])
        return examples.dense @ dense + multiply_features(examples.sparse, sparse) + self.intercepts


@dataclass(frozen=True)
class ExampleGradients:
    """Per-example gradients in factored form, since dense vectors would be too large."""

    examples: ExampleBatch
    # [spans, HEAD_COUNT]: a head's gradient is the sum of these times the span features.
    evidence_gradients: Floats
    tail: Floats  # [examples, 6]: each gradient's last entries, starting at the intercepts

    def compute_norms(self, group_offsets: Ints) -> Floats:
        """Return the L2 norm of the summed gradient of each group of consecutive examples."""
        examples = self.examples
        span_offsets = examples.span_offsets[examples.offsets[group_offsets]]
        squared_norms = compute_squared_norms(
            examples.dense, examples.sparse, self.evidence_gradients, span_offsets
        )
        tail = np.add.reduceat(self.tail, group_offsets[:-1]) if len(group_offsets) > 1 else self.tail
        return np.sqrt(squared_norms + np.square(tail).sum(axis=1))

    def scale_examples(self, factors: Floats) -> ExampleGradients:
        """Multiply each example's gradient by its factor. A factor of 0 also clears non-finite values."""
        evidence_gradients = (
            self.evidence_gradients * factors.astype(np.float32)[self.examples.span_example_indices, None]
        )
        tail = self.tail * factors[:, None]
        if not factors.all():
            evidence_gradients[(factors == 0)[self.examples.span_example_indices]] = tail[factors == 0] = 0
        return replace(self, evidence_gradients=evidence_gradients, tail=tail)

    def sum_examples(self) -> Floats:
        """Return the sum of all gradients as a flat vector."""
        dense = self.examples.dense.T @ self.evidence_gradients
        sparse = multiply_transposed_features(self.examples.sparse, self.evidence_gradients)
        return np.concatenate([dense.ravel(), sparse.ravel(), self.tail.sum(axis=0)], dtype=np.float32)


def compute_example_logits(heads: EvidenceHeads, examples: ExampleBatch) -> Floats:
    """Return the `Pooling` logit of a window over each whole example, without the recent mean."""
    return _pool_examples(heads, examples, heads.compute_evidence(examples))[0]


def compute_loss_gradients(weights: Floats, examples: ExampleBatch) -> ExampleGradients:
    """Differentiate the log loss of each example and, in positive examples, of each speaker's role."""
    heads, example_indices = EvidenceHeads.from_vector(weights), examples.example_indices
    evidence, span_weights = pool_spans(heads.compute_span_evidence(examples), examples.span_offsets)
    logits, strengths, peak_norms = _pool_examples(heads, examples, evidence)
    residuals = sigmoid(logits) - examples.positive
    relative_strengths = strengths / peak_norms.astype(np.float32)[example_indices]
    evidence_gradients = np.empty_like(evidence)
    # The derivative of softplus is the sigmoid, which equals 1 - exp(-softplus).
    evidence_gradients[:, PEAK] = (
        residuals[example_indices] * relative_strengths ** (PEAK_NORM - 1) * -np.expm1(-strengths)
    )
    evidence_gradients[:, CONTEXT] = residuals[example_indices] * examples.context_weights
    evidence_gradients[:, ROLE] = _compute_role_gradients(examples, evidence[:, ROLE], strengths)
    evidence_gradients *= _HEAD_SCALES
    tail = np.zeros((len(examples), -INTERCEPT_SLICE.start))
    tail[:, INTERCEPT_SLICE] = _INTERCEPT_FEATURE * np.column_stack(
        [examples.sum_by_example(head_gradient) for head_gradient in evidence_gradients.T]
    )
    tail[:, BIAS_INDEX] = _INTERCEPT_FEATURE * residuals
    span_weights *= evidence_gradients.repeat(np.diff(examples.span_offsets), axis=0)
    return ExampleGradients(examples, span_weights, tail)


def compute_clipped_gradients(weights: Floats, examples: ExampleBatch) -> tuple[ExampleGradients, Floats]:
    """Return the per-example gradients and counts in units of the clip norm, and their norms (at most 1)."""
    with np.errstate(all="ignore"):  # A client's weights come from an untrusted server.
        gradients = compute_loss_gradients(weights, examples)
        norms = gradients.compute_norms(np.arange(len(examples) + 1))
        is_finite, available_norm = np.isfinite(norms), math.sqrt(1 - 2 * COUNT_SCALE**2)
        relative_norms = np.where(is_finite, np.minimum(norms / _CLIP_NORM, 1), 0)
        gradients = gradients.scale_examples(
            np.where(is_finite, available_norm / np.maximum(norms, _CLIP_NORM), 0)
        )
    gradients.tail[:, POSITIVE_COUNT_INDEX] = COUNT_SCALE * examples.positive
    gradients.tail[:, RELATIVE_NORM_INDEX] = COUNT_SCALE * relative_norms
    return gradients, np.hypot(
        available_norm * relative_norms, np.linalg.norm(gradients.tail[:, POSITIVE_COUNT_INDEX:], axis=1)
    )


def _pool_examples(
    heads: EvidenceHeads, examples: ExampleBatch, evidence: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each example's logit, each message's strength, and each example's norm of the strengths."""
    strengths = compute_strength(evidence[:, PEAK])
    peak_norms = (examples.sum_by_example(strengths * strengths ** (PEAK_NORM - 1)) + 1e-30) ** (
        1 / PEAK_NORM
    )
    context = examples.sum_by_example(evidence[:, CONTEXT] * examples.context_weights)
    return heads.bias + peak_norms + context, strengths, peak_norms


def _compute_role_gradients(examples: ExampleBatch, evidence: Floats, strengths: Floats) -> Floats:
    """Return the role loss's gradient for each message's role evidence. Strengths are held constant.

    Only positive examples with a labelled target have a role loss. Elsewhere the stronger evidence may be the
    partner's, so inferring a target from it could teach the model to attribute to the partner.
    """
    speakers = examples.speakers
    example = speakers.conversation
    message_weights = speakers.normalize_weights(
        examples.weigh_messages(strengths**Pooling.role_power), Pooling.role_pseudo_count
    )
    is_target = speakers.sum_by_speaker(examples.by_target) > 0
    is_labelled = examples.positive[example] & (np.bincount(example, is_target) > 0)[example]
    residuals = sigmoid(speakers.sum_by_speaker(message_weights * evidence)) - is_target
    return (is_labelled * residuals)[speakers.speaker_indices] * message_weights
