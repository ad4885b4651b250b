"""The encoder in standard operators, quantized as Python quantizes it, with the signals' LoRA delta."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chatcore.arrays import Floats
from chatcore.encoders import Encoder
from chatcore.encoders.bert_graph import BertGraph
from chatcore.encoders.bert_network import build_calibration_sample, load_bert_weights
from groomwatch.export.graph_builder import Tensor
from groomwatch.export.spans import Spans

# The layers that each of `BertGraph`'s matrix products computes, in order.
_PRODUCT_LAYERS = (
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    ("attention.output.dense",),
    ("intermediate.dense",),
    ("output.dense",),
)


def embed_spans(
    spans: Spans, encoder: Encoder, factors: Mapping[str, Floats], adapted_count: Tensor | None = None
) -> Tensor:
    """Return each span's unit embedding. A loop encodes them singly, so nothing is padded.

    Args:
        spans: Any number of spans, without special tokens.
        encoder: A plain BERT with mean pooling.
        factors: The LoRA factors, named `<layer>.up` and `<layer>.down`.
        adapted_count: The delta applies to this many leading spans, as a side branch. With None it applies
            to all of them, and is merged into the weights.
    """
    graph, config = spans.token_ids.graph, encoder.source.config
    layers = [name.removesuffix(".up") for name in factors if name.endswith(".up") and adapted_count is None]
    deltas = {f"{layer}.weight": factors[f"{layer}.up"] @ factors[f"{layer}.down"] for layer in layers}
    weights = load_bert_weights(encoder.source, deltas, int8_embeddings=adapted_count is None)
    sample = build_calibration_sample(weights, encoder.tokenizer)
    activations = BertGraph(config, weights, first_token=False).compute_activations(sample)
    first_id, last_id = encoder.tokenizer.build_sequence([])
    words, positions, types = (
        weights[f"embeddings.{kind}_embeddings.weight"] for kind in ("word", "position", "token_type")
    )

    def embed_span(index: Tensor) -> Tensor:
        start, length = spans.starts[index], spans.lengths[index]
        ids = graph.concatenate([first_id], spans.token_ids[start : start + length], [last_id])
        position_table = graph.add_constant(positions[: encoder.tokenizer.max_length] + types[0])
        summed = (graph.gather_quantized(words, ids) + position_table[: length + 2]).unsqueeze(0)
        is_adapted = None if adapted_count is None else index < adapted_count
        states = _StandardBertGraph(config, weights, activations, summed, factors, is_adapted).get_states()
        return states.apply("ReduceMean", axes=[0]).apply("LpNormalization")

    return graph.map_rows(spans.starts.count_rows(), config["hidden_size"], embed_span)


class _StandardBertGraph(BertGraph):
    """Writes `BertGraph`'s int8 layers for one sequence into another graph, without contrib operators."""

    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, Floats],
        activations: Sequence[Floats],
        summed_embeddings: Tensor,
        factors: Mapping[str, Floats],
        is_adapted: Tensor | None,
    ) -> None:
        self._input, self._graph = summed_embeddings, summed_embeddings.graph
        self._factors, self._is_adapted = factors, is_adapted
        super().__init__(config, weights, False, activations)

    def get_states(self) -> Tensor:
        return self._to_tensor(self._output)

    def _to_tensor(self, value: Any) -> Tensor:
        if not isinstance(value, str):
            return self._graph.add_constant(value)
        return self._input if value == "input" else Tensor(self._graph, value)

    def _add_node(self, op_type: str, *inputs: Any, output_count: int = 1, **attributes: Any) -> Any:
        if op_type == "MatMulIntegerToFloat":
            states, weight, input_scale, weight_scales, zero_point = inputs
            product = self._to_tensor(states).apply("MatMulInteger", weight, zero_point)
            return (product.cast(np.float32) * (input_scale * weight_scales)).name
        if op_type == "BiasGelu":
            biased = self._to_tensor(inputs[0]) + inputs[1]
            return (biased * ((biased * 0.5**0.5).apply("Erf") + 1.0) * 0.5).name
        if op_type == "MultiHeadAttention":
            return self._add_attention(inputs[:3], inputs[3], attributes["num_heads"]).name
        outputs = self._graph.add_node(
            op_type, *map(self._to_tensor, inputs), output_count=output_count, **attributes
        )
        return outputs.name if output_count == 1 else [output.name for output in outputs]

    def _add_attention(self, projections: Sequence[str], bias: Floats, head_count: int) -> Tensor:
        hidden_size = self._config["hidden_size"]
        head_size = hidden_size // head_count
        query, key, value = (
            (self._to_tensor(name) + part).reshape(-1, head_count, head_size).apply("Transpose", perm=axes)
            for name, part, axes in zip(
                projections, np.split(bias, 3), ([1, 0, 2], [1, 2, 0], [1, 0, 2]), strict=True
            )
        )
        attended = ((query @ key) * head_size**-0.5).apply("Softmax") @ value
        return attended.apply("Transpose", perm=[1, 0, 2]).reshape(1, -1, hidden_size)

    def _add_linear(
        self, states: str, weight: Floats, bias: Floats, after_gelu: bool = False
    ) -> tuple[str, Floats]:
        layer_index, product_index = divmod(len(self._linear_inputs), len(_PRODUCT_LAYERS))
        layers = [f"encoder.layer.{layer_index}.{name}" for name in _PRODUCT_LAYERS[product_index]]
        product, bias = super()._add_linear(states, weight, bias, after_gelu)
        if self._is_adapted is None or f"{layers[0]}.up" not in self._factors:
            return product, bias

        def add_delta() -> Tensor:
            deltas = [
                self._to_tensor(states)
                @ self._graph.add_half_constant(self._factors[f"{layer}.down"].T)
                @ self._graph.add_half_constant(self._factors[f"{layer}.up"].T)
                for layer in layers
            ]
            return self._to_tensor(product) + self._graph.concatenate(*deltas, axis=1)

        return self._graph.add_branch(self._is_adapted, add_delta, self._to_tensor(product)).name, bias
