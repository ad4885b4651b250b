"""A builder of ONNX graphs in the standard operator set, with NumPy-style operators on tensors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, helper, numpy_helper

from chatcore.arrays import Floats
from chatcore.encoders.bert_network import quantize_rows

OPSET_VERSION = 17
_IR_VERSION = 8
_END = 2**62  # `Slice` clamps it to the length.


def _bind_operator(op_type: str, *, is_reflected: bool = False) -> Callable[..., Tensor]:
    def apply_operator(self: Tensor, *others: Any) -> Tensor:
        return self.graph.add_node(op_type, *((*others, self) if is_reflected else (self, *others)))

    return apply_operator


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Operands must have one type: a Python int is int64, and a float is float32."""

    graph: GraphBuilder
    name: str

    __add__ = __radd__ = _bind_operator("Add")
    __mul__ = __rmul__ = _bind_operator("Mul")
    __sub__, __rsub__ = _bind_operator("Sub"), _bind_operator("Sub", is_reflected=True)
    __truediv__, __mod__, __pow__ = _bind_operator("Div"), _bind_operator("Mod"), _bind_operator("Pow")
    __matmul__ = _bind_operator("MatMul")
    __lt__, __le__ = _bind_operator("Less"), _bind_operator("LessOrEqual")
    __gt__, __ge__ = _bind_operator("Greater"), _bind_operator("GreaterOrEqual")
    __and__, __or__, __invert__ = _bind_operator("And"), _bind_operator("Or"), _bind_operator("Not")
    equals, minimum, maximum = _bind_operator("Equal"), _bind_operator("Min"), _bind_operator("Max")
    choose = _bind_operator("Where")  # `condition.choose(if_true, if_false)`

    def __getitem__(self, key: Any) -> Tensor:
        """Index the first axis by a slice of constant or one-element bounds, or by indices."""
        if not isinstance(key, slice):
            return self.apply("Gather", key)
        bounds = (key.start or 0, _END if key.stop is None else key.stop)
        return self.apply("Slice", *(bound if isinstance(bound, Tensor) else [bound] for bound in bounds))

    def apply(self, op_type: str, *inputs: Any, **attributes: Any) -> Any:
        """Add a node whose first input is this tensor."""
        return self.graph.add_node(op_type, self, *inputs, **attributes)

    def cast(self, dtype: type) -> Tensor:
        return self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: int) -> Tensor:
        return self.apply("Reshape", np.array(shape, np.int64))

    def unsqueeze(self, axis: int) -> Tensor:
        return self.apply("Unsqueeze", [axis])

    def select_rows(self, mask: Tensor) -> Tensor:
        """Return the rows at which `mask` is true."""
        return self.apply("Compress", mask, axis=0)

    def sum(self, axis: int = 0) -> Tensor:
        return self.apply("ReduceSum", [axis], keepdims=0)

    def max(self, axis: int = 0) -> Tensor:
        return self.apply("ReduceMax", axes=[axis], keepdims=0)

    def cumsum(self) -> Tensor:
        """Return the inclusive cumulative sum of a vector of integers or booleans."""
        return self.cast(np.int64).apply("CumSum", 0)

    def count_rows(self) -> Tensor:
        return self.apply("Shape")[0]

    def find_nonzero(self) -> Tensor:
        return self.apply("NonZero")[0]


@dataclass
class _Scope:
    nodes: list[Any] = field(default_factory=list)
    constants: dict[tuple[Any, ...], Any] = field(default_factory=dict)  # Keyed by content.


class GraphBuilder:
    """Collects nodes. Inside the function that builds a loop or a branch, they go into that subgraph."""

    def __init__(self) -> None:
        self._scope = _Scope()
        self._inputs: list[Any] = []
        self._names = (f"t{index}" for index in count())

    def add_input(self, name: str, dtype: str, shape: Sequence[int | str]) -> Tensor:
        self._inputs.append(_describe_tensor(name, dtype, shape))
        return Tensor(self, name)

    def add_constant(self, value: Any) -> Tensor:
        """Return `value` as a tensor. Equal constants of one subgraph are stored once."""
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        key, constants = (array.dtype, array.shape, array.tobytes()), self._scope.constants
        if key not in constants:
            constants[key] = numpy_helper.from_array(array, next(self._names))
        return Tensor(self, constants[key].name)

    def add_half_constant(self, array: Floats) -> Tensor:
        """Return a float32 constant that is stored as float16."""
        return self.add_constant(array.astype(np.float16)).cast(np.float32)

    def gather_quantized(self, table: Floats, indices: Tensor) -> Tensor:
        """Return `table[indices]`. The table is stored as int8, with a scale for each row."""
        quantized, scales = map(self.add_constant, quantize_rows(table))
        return quantized[indices].cast(np.float32) * scales[indices]

    def add_node(self, op_type: str, *inputs: Any, output_count: int = 1, **attributes: Any) -> Any:
        """Add a node, and return its output or a list of them. Other inputs than tensors become constants."""
        input_names = [self.add_constant(value).name for value in inputs]
        outputs = [Tensor(self, next(self._names)) for _ in range(output_count)]
        output_names = [output.name for output in outputs]
        self._scope.nodes.append(helper.make_node(op_type, input_names, output_names, **attributes))
        return outputs[0] if output_count == 1 else outputs

    def concatenate(self, *parts: Any, axis: int = 0) -> Tensor:
        return self.add_node("Concat", *parts, axis=axis)

    def build_range(self, stop: Tensor) -> Tensor:
        return self.add_node("Range", 0, stop, 1)

    def map_rows(self, row_count: Tensor, width: int, build_row: Callable[[Tensor], Tensor]) -> Tensor:
        """Return a float32 matrix whose rows a loop computes. `row_count` may be 0.

        Args:
            row_count: A scalar.
            width: The number of columns.
            build_row: Maps a row's index, as a vector of one element, to a matrix of one row.
        """
        index, condition, rows = (Tensor(self, next(self._names)) for _ in range(3))
        with self._open_scope():
            new_rows = self.concatenate(rows, build_row(index.reshape(1)))
            body = self._build_graph(
                [
                    _describe_tensor(index.name, "int64", []),
                    _describe_tensor(condition.name, "bool", []),
                    _describe_tensor(rows.name, "float32", None),
                ],
                [
                    _describe_tensor(condition.apply("Identity").name, "bool", []),
                    _describe_tensor(new_rows.name, "float32", None),
                ],
            )
        return self.add_node("Loop", row_count, True, np.zeros((0, width), np.float32), body=body)

    def add_branch(self, condition: Tensor, build_value: Callable[[], Tensor], default: Tensor) -> Tensor:
        """Return the float32 tensor of `build_value`, or `default` without computing it."""
        branches = {}
        for name, build in (("then_branch", build_value), ("else_branch", lambda: default.apply("Identity"))):
            with self._open_scope():
                branches[name] = self._build_graph([], [_describe_tensor(build().name, "float32", None)])
        return condition.apply("If", **branches)

    def build_model(self, outputs: Mapping[str, tuple[Tensor, str, Sequence[int | str]]]) -> ModelProto:
        """Return the model. `outputs` maps each output's name to its tensor, type and shape."""
        for name, (tensor, _, _) in outputs.items():
            self._scope.nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        described = [_describe_tensor(name, dtype, shape) for name, (_, dtype, shape) in outputs.items()]
        return helper.make_model(
            self._build_graph(self._inputs, described),
            opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
            ir_version=_IR_VERSION,
            producer_name="groomwatch",
        )

    @contextmanager
    def _open_scope(self) -> Iterator[None]:
        outer_scope, self._scope = self._scope, _Scope()
        yield
        self._scope = outer_scope

    def _build_graph(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> GraphProto:
        scope = self._scope
        return helper.make_graph(scope.nodes, next(self._names), inputs, outputs, scope.constants.values())


def _describe_tensor(name: str, dtype: str, shape: Sequence[int | str] | None) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
