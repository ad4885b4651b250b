"""The signals as graph operations: the prefilter before the encoder, and the scores after it."""

from collections.abc import Mapping

import numpy as np

from chatcore.arrays import Floats
from groomwatch.export.graph_builder import Tensor
from groomwatch.export.replacements import CONTACT_MARKER
from groomwatch.export.sentence_graph import find_sentences
from groomwatch.export.spans import Spans
from groomwatch.signals import prefilter
from groomwatch.signals.classifier import BuiltinClassifier
from groomwatch.signals.contacts import CONTACT_SCORE, CONTACT_SIGNAL
from groomwatch.signals.scoring import MAX_ENCODED_SENTENCES


def select_sentences(
    marked_ids: Tensor, vocabulary: Mapping[str, int], classifier: BuiltinClassifier
) -> Spans:
    """Return the sentences of a message that pass the prefilter."""
    spans, has_letter = find_sentences(marked_ids, vocabulary)
    margins = has_letter.choose(_compute_margins(spans, classifier.read_tensors("prefilter.")), 0.0)
    passed_count = (margins > 0.0).cast(np.int64).sum().minimum(MAX_ENCODED_SENTENCES)
    # ONNX Runtime accepts k = 0.
    _, indices = margins.apply("TopK", passed_count.reshape(1), output_count=2)
    return spans.take_rows(indices)


def compute_scores(
    embeddings: Tensor, marked_ids: Tensor, vocabulary: Mapping[str, int], classifier: BuiltinClassifier
) -> Tensor:
    """Return a message's score for each of `classifier.signal_names`, from its sentences' `embeddings`."""
    graph, output = embeddings.graph, classifier.read_tensors("output.")
    sentence_scores = (embeddings @ output["weight"].T + output["bias"]).apply("Sigmoid")
    contact_scores = CONTACT_SCORE * (np.array([classifier.signal_names]) == CONTACT_SIGNAL)
    has_contact = graph.concatenate(marked_ids, [0])[0].equals(vocabulary[CONTACT_MARKER])
    return graph.concatenate(sentence_scores, has_contact.cast(np.float32) * contact_scores).max()


def _compute_margins(spans: Spans, tensors: Mapping[str, Floats]) -> Tensor:
    """Return the highest of each sentence's `Prefilter.compute_margins`."""
    ids, mask = spans.pad_ids()
    mask = mask.unsqueeze(1)
    states = ids.graph.gather_quantized(tensors["embedding.weight"], ids).apply("Transpose", perm=[0, 2, 1])
    states = states * mask
    for layer, dilation in enumerate(prefilter.DILATIONS):
        weight, bias = tensors[f"convolutions.{layer}.weight"], tensors[f"convolutions.{layer}.bias"]
        output = states.apply("Conv", weight, bias, dilations=[dilation], pads=[dilation, dilation])
        output = output.apply("Relu") * mask
        states = output + states if layer else output
    hidden = (states.max(axis=2) @ tensors["hidden.weight"].T + tensors["hidden.bias"]).apply("Relu")
    logits = hidden @ tensors["output.weight"].T + tensors["output.bias"]
    return logits.max(axis=1) - (spans.lengths + 2).cast(np.float32).apply("Log")
