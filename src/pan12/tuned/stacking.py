"""Add a span SVM to the context head, with weights that are fitted on out-of-fold scores.

The SVM takes every span of a positive conversation as positive. If evidence is spread over most messages, it
learns more from few conversations than the pooled loss does.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from chatcore.arrays import Bools, Floats, Ints, sum_by_group
from chatcore.corpus.corpus import Corpus
from chatcore.linear_models import cross_fit_svm, fit_logistic
from chatcore.pooled_model.gradients import EvidenceHeads
from chatcore.pooled_model.pooling import CONTEXT, CONTEXT_PSEUDO_COUNT, Pooling, get_message_weights

_MIN_POSITIVES = 50  # Fewer conversations give unstable weights.
_MIN_PRECISION_GAIN = 0.03  # In average precision. Padding dilutes the SVM's evidence, so it must be needed.
_MIN_POOLED_WEIGHT = 0.1  # Keeps some peak evidence even if the SVM alone ranks best.
_SVM_COST = 0.1
_RIDGE = 0.3  # On standardized features. Keeps the weights finite on separable data.


@dataclass(frozen=True)
class CrossFittedModel:
    heads: EvidenceHeads  # The mean of the fold models.
    pooling: Pooling
    evidence: Floats  # Each message's out-of-fold evidence.


def stack_span_svm(
    model: CrossFittedModel,
    messages: Corpus,
    span_vectors: csr_array,
    span_offsets: Ints,
    positive: Bools,
    negative: Bools,
    is_training: Bools,
    fold: Ints,
    seed: int,
) -> CrossFittedModel | None:
    """Return the stacked model, whose logits are calibrated, or None if the SVM adds too little.

    Args:
        model: The pooled model.
        messages: A corpus without empty messages.
        span_vectors: The features of each span.
        span_offsets: The offsets of each message's spans.
        positive: Which conversations are positive.
        negative: Which conversations are negative.
        is_training: Which conversations the SVM is trained on.
        fold: Each conversation's fold.
        seed: For the SVM's solver.
    """
    from sklearn.metrics import average_precision_score

    conversations = np.flatnonzero((positive | negative) & (np.diff(messages.offsets) > 0))
    labels, pooling = positive[conversations], model.pooling
    if labels.sum() < _MIN_POSITIVES:
        return None
    logits = replace(pooling, context=pooling.context._replace(recent_pseudo_count=np.inf)).compute_logits(
        model.evidence, messages.author, messages.offsets[conversations], messages.offsets[conversations + 1]
    )
    required_precision = average_precision_score(labels, logits) + _MIN_PRECISION_GAIN
    if required_precision > 1:
        return None

    span_counts = np.diff(span_offsets)
    spans = messages.conversation.repeat(span_counts)
    svm_weights, decisions = cross_fit_svm(
        span_vectors, positive[spans], is_training[spans], fold[spans], _SVM_COST, seed
    )
    decisions = np.add.reduceat(decisions, span_offsets[:-1]) / span_counts
    centre, weights = decisions[negative[messages.conversation]].mean(), get_message_weights(model.evidence)
    decisions -= centre
    totals, lengths = (
        sum_by_group(messages.conversation, values, len(positive))[conversations]
        for values in (weights * decisions, weights)
    )
    features = np.column_stack([logits, totals / (lengths + CONTEXT_PSEUDO_COUNT)])
    scale = features.std(axis=0) + 1e-9
    coefficients = fit_logistic(features / scale, labels, _RIDGE)[:-1] / scale
    coefficients = np.maximum(coefficients, [_MIN_POOLED_WEIGHT, 0])
    if average_precision_score(labels, features @ coefficients) < required_precision:
        return None
    slope, intercept = fit_logistic(features @ coefficients, labels).tolist()
    pooled_weight, svm_weight = (slope * coefficients).tolist()

    def combine_context(head_values: Floats, svm_values: Floats | float) -> Floats:
        combined = head_values.copy()
        combined[..., CONTEXT] = pooled_weight * head_values[..., CONTEXT] + svm_weight * svm_values
        return combined

    return CrossFittedModel(
        replace(
            model.heads,
            weights=combine_context(model.heads.weights, svm_weights[:, 0]),
            intercepts=combine_context(model.heads.intercepts, -centre),
        ),
        replace(pooling, bias=pooled_weight * pooling.bias + intercept, peak_weight=pooled_weight),
        combine_context(model.evidence, decisions),
    )
