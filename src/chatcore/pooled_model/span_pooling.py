"""Pool the evidence of a message's spans into the message's evidence. One span keeps its own evidence."""

import math

import numpy as np
from numba import njit

from chatcore.arrays import Floats, Ints
from chatcore.pooled_model.pooling import CONTEXT, PEAK, ROLE

# Every span can raise a false alarm, so SPAN_COUNT_PENALTY * ln(span count) is subtracted from the peak
# evidence. Beyond TYPICAL_SPAN_COUNT, SPAN_COUNT_PENALTY * ln(span count / that) is subtracted too.
SPAN_COUNT_PENALTY = 1.0
TYPICAL_SPAN_COUNT = 4


def pool_spans(span_evidence: Floats, span_offsets: Ints) -> tuple[Floats, Floats]:
    """Return the `[messages, HEAD_COUNT]` evidence, and each span's `[spans, HEAD_COUNT]` weight in it.

    Peak evidence is the spans' log-sum-exp minus the span count penalty, so benign spans hardly lower it.
    Context evidence is their mean. Role evidence is their mean under the softmax of the peak evidence.
    The weights are the derivatives of each head's pooled value with respect to that head's span values.

    Args:
        span_evidence: `[spans, HEAD_COUNT]`.
        span_offsets: The offsets of each message's spans. Every message has at least one.
    """
    return _pool_spans(np.ascontiguousarray(span_evidence, np.float32), span_offsets)


@njit(cache=True, nogil=True, error_model="numpy")
def _pool_spans(spans: Floats, offsets: Ints) -> tuple[Floats, Floats]:
    evidence, weights = np.empty((len(offsets) - 1, spans.shape[1]), np.float32), np.ones_like(spans)
    for message in range(len(evidence)):
        start, end = offsets[message], offsets[message + 1]
        max_peak = spans[start, PEAK]
        for span in range(start + 1, end):
            max_peak = max(max_peak, spans[span, PEAK])
        total = context = role = 0.0
        for span in range(start, end):
            if spans[span, PEAK] != max_peak:
                weights[span, PEAK] = math.exp(spans[span, PEAK] - max_peak)
            total += weights[span, PEAK]
        for span in range(start, end):
            weights[span, PEAK] = weights[span, ROLE] = weights[span, PEAK] / total
            weights[span, CONTEXT] = 1 / (end - start)
            context += spans[span, CONTEXT] / (end - start)
            role += weights[span, ROLE] * spans[span, ROLE]
        count = end - start
        penalty = SPAN_COUNT_PENALTY * math.log(count * max(1, count / TYPICAL_SPAN_COUNT))
        evidence[message, PEAK] = max_peak + math.log(total) - penalty
        evidence[message, CONTEXT], evidence[message, ROLE] = context, role
    return evidence, weights
