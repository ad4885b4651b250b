"""BERT's layers as an ONNX graph, with float32 or int8 matrix products.

Standard dynamic quantization uses one scale for a whole batch. BERT's few outlier channels then dominate that
scale, and an embedding depends on the other texts in its batch. Here each token has its own scale, after the
channels are centered and rescaled against the weights (SmoothQuant, Xiao et al., arXiv:2211.10438).
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from chatcore.arrays import Floats
from chatcore.execution.environment import disable_telemetry

with disable_telemetry():  # ONNX Runtime reads ORT_DISABLE_TELEMETRY once, on import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # In case the host program imported it first.

_TENSOR_TYPES = {
    "float32": TensorProto.FLOAT,
    "int64": TensorProto.INT64,
    "int8": TensorProto.INT8,
    "uint8": TensorProto.UINT8,
}
_CONTRIB_OPERATORS = {"BiasGelu", "MatMulIntegerToFloat", "MultiHeadAttention"}
_MAX_QUANTIZED_WEIGHT = 63  # 7 bits, so that AVX2's 16-bit accumulators cannot saturate.
_GELU_MAX_NEGATIVE_MAGNITUDE = 0.17


class BertGraph:
    """Maps summed embeddings `[batch, tokens, hidden]` to the last hidden states, one row for each token.

    The on-device bundle overrides `_add_node` and `_add_linear`, to write the same layers into its own graph.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, Floats],
        first_token: bool,
        activations: Sequence[Floats] | None = None,
    ) -> None:
        """Build the graph.

        Args:
            config: The content of the model's `config.json`.
            weights: The parameters, by name.
            first_token: Compute the last layer for [CLS] only.
            activations: Calibration inputs of each linear layer. If given, matrix products use int8.
        """
        self._config, self._weights, self._first_token = config, weights, first_token
        self._activations = activations
        self._nodes: list[Any] = []
        self._constants: dict[str, np.ndarray] = {}
        self._linear_inputs: list[str] = []
        self._shape = self._add_node("Shape", "input")
        states = self._add_layer_norm(self._flatten("input"), "embeddings.LayerNorm")
        for layer in range(config["num_hidden_layers"]):
            is_last = layer == config["num_hidden_layers"] - 1
            states = self._add_layer(states, f"encoder.layer.{layer}", first_token and is_last)
        self._output = states

    def quantize(self, sample: Floats) -> BertGraph:
        """Return an int8 graph that is calibrated on the summed embeddings `sample`."""
        return BertGraph(self._config, self._weights, self._first_token, self.compute_activations(sample))

    def compute_activations(self, sample: Floats) -> Sequence[Floats]:
        """Return the input of each linear layer, given the summed embeddings `sample`."""
        return self.create_session(self._linear_inputs).run(None, {"input": sample})

    def create_session(
        self, outputs: Sequence[str] = (), thread_count: int = 1
    ) -> onnxruntime.InferenceSession:
        float_type = {"tensor_type": {"elem_type": _TENSOR_TYPES["float32"]}}
        graph = {
            "name": "bert",
            "node": self._nodes,
            "input": [{"name": "input", "type": float_type}],
            "output": [{"name": name, "type": float_type} for name in outputs or [self._output]],
            "initializer": [
                {
                    "name": name,
                    "data_type": _TENSOR_TYPES[array.dtype.name],
                    "dims": array.shape,
                    "raw_data": array.tobytes(),
                }
                for name, array in self._constants.items()
            ],
        }
        opsets = [{"domain": "", "version": 17}, {"domain": "com.microsoft", "version": 1}]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # ONNX Runtime's fused operators are slower than this graph.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        model = ModelProto(graph=graph, opset_import=opsets, ir_version=9)
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def _add_node(self, op_type: str, *inputs: Any, output_count: int = 1, **attributes: Any) -> Any:
        """Add a node. Inputs that are not names become constants."""
        input_names = []
        for value in inputs:
            input_names.append(value if isinstance(value, str) else f"constant{len(self._constants)}")
            if not isinstance(value, str):
                array = np.asarray(value)
                self._constants[input_names[-1]] = (
                    array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
                )
        output_names = [f"node{len(self._nodes)}.{i}" for i in range(output_count)]
        domain = "com.microsoft" if op_type in _CONTRIB_OPERATORS else ""
        node_attributes = [_build_attribute(name, value) for name, value in attributes.items()]
        self._nodes.append(
            {
                "op_type": op_type,
                "input": input_names,
                "output": output_names,
                "domain": domain,
                "attribute": node_attributes,
            }
        )
        return output_names[0] if output_count == 1 else output_names

    def _flatten(self, states: str) -> str:
        return self._add_node("Flatten", states, axis=2)

    def _get_parameters(self, name: str) -> tuple[Floats, Floats]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def _add_layer_norm(self, states: str, name: str) -> str:
        epsilon = self._config.get("layer_norm_eps", 1e-12)
        return self._add_node("LayerNormalization", states, *self._get_parameters(name), epsilon=epsilon)

    def _add_layer(self, states: str, name: str, first_token: bool) -> str:
        parts = [self._get_parameters(f"{name}.attention.self.{part}") for part in ("query", "key", "value")]
        weight, bias = map(np.concatenate, zip(*parts, strict=True))
        product, bias = self._add_linear(states, weight, bias)
        query, key, value = (
            self._add_node("Reshape", part, self._shape)
            for part in self._add_node("Split", product, output_count=3, axis=1)
        )
        if first_token:
            query = self._add_node("Gather", query, [0], axis=1)
            states = self._add_node("Gather", self._add_node("Reshape", states, self._shape), 0, axis=1)
        head_count = self._config["num_attention_heads"]
        attended = self._flatten(
            self._add_node("MultiHeadAttention", query, key, value, bias, num_heads=head_count)
        )
        states = self._add_residual(attended, states, f"{name}.attention.output", after_gelu=False)
        intermediate = self._add_node(
            "BiasGelu", *self._add_linear(states, *self._get_parameters(f"{name}.intermediate.dense"))
        )
        return self._add_residual(intermediate, states, f"{name}.output", after_gelu=True)

    def _add_residual(self, states: str, residual: str, name: str, after_gelu: bool) -> str:
        projected = self._add_node(
            "Add", *self._add_linear(states, *self._get_parameters(f"{name}.dense"), after_gelu)
        )
        return self._add_layer_norm(self._add_node("Add", projected, residual), f"{name}.LayerNorm")

    def _add_linear(
        self, states: str, weight: Floats, bias: Floats, after_gelu: bool = False
    ) -> tuple[str, Floats]:
        """Add a matrix product. Return its output, and the bias that the caller must add."""
        self._linear_inputs.append(states)
        if self._activations is None:
            return self._add_node("MatMul", states, weight.T), bias
        sample = self._activations[len(self._linear_inputs) - 1]
        channel_scales = np.sqrt((sample.std(axis=0) + 0.1 * sample.std()) / (weight.std(axis=0) + 1e-9))
        if after_gelu:  # GELU is barely negative, so nearly all 256 levels encode positive values.
            channel_scales, zero_point = np.maximum(channel_scales / np.median(channel_scales), 1), 15
            states = self._add_node("Mul", states, 1 / channel_scales)
            token_scales = self._add_node(
                "Mul", self._add_node("ReduceMax", states, axes=[1], keepdims=0), 1 / (255 - zero_point)
            )
            token_scales = self._add_node("Max", token_scales, _GELU_MAX_NEGATIVE_MAGNITUDE / zero_point)
        else:
            mean, zero_point = sample.mean(axis=0), 128
            states, bias = (
                self._add_node("Mul", self._add_node("Sub", states, mean), 1 / channel_scales),
                bias + weight @ mean,
            )
            max_magnitude = self._add_node("ReduceMax", self._add_node("Abs", states), axes=[1], keepdims=0)
            token_scales = self._add_node("Max", self._add_node("Mul", max_magnitude, 1 / 127), 1e-12)
        zero_points = self._add_node("Expand", np.uint8(zero_point), self._add_node("Shape", token_scales))
        quantized_states = self._add_node("QuantizeLinear", states, token_scales, zero_points, axis=0)
        weight = weight * channel_scales
        weight_scales = np.abs(weight).max(axis=1) / _MAX_QUANTIZED_WEIGHT + 1e-12
        quantized_weight = np.rint(weight / weight_scales[:, None]).astype(np.int8).T
        product = self._add_node(
            "MatMulIntegerToFloat",
            quantized_states,
            quantized_weight,
            1.0,
            weight_scales,
            np.uint8(zero_point),
        )
        if after_gelu:  # The input was not centered, so correct the weights' rounding error at its mean.
            bias = bias + (weight - quantized_weight.T * weight_scales[:, None]) @ (
                sample.mean(axis=0) / channel_scales
            )
        return self._add_node("Mul", product, self._add_node("Unsqueeze", token_scales, [1])), bias


def _build_attribute(name: str, value: float | list[int]) -> dict[str, Any]:
    kind, field = {int: ("INT", "i"), float: ("FLOAT", "f"), list: ("INTS", "ints")}[type(value)]
    return {"name": name, "type": kind, field: value}
