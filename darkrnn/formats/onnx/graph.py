"""Builds an ONNX graph from ordinary arithmetic on its values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

OPSET = 17


@dataclass(frozen=True)
class Value:
    graph: "Graph"
    name: str

    __array_ufunc__ = None  # an array on the left defers to the operators below

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.node(kind, [self, *others], **attributes)[0]

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    __radd__, __rmul__ = __add__, __mul__

    def reshape(self, *shape: int) -> "Value":
        return self.op("Reshape", integers(*shape))

    def part(self, start: int, stop: int, axis: int = 1) -> "Value":
        return self.op("Slice", integers(start), integers(stop), integers(axis))

    def split(self, parts: int) -> list["Value"]:
        return self.graph.node("Split", [self], outputs=parts, axis=1)


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def joined(values: Sequence[Value], axis: int = 1) -> Value:
    return values[0].op("Concat", *values[1:], axis=axis) if len(values) > 1 else values[0]


def by_channel(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32).reshape(1, -1, 1, 1)


class Graph:
    def __init__(self) -> None:
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._names = (f"v{number}" for number in count())

    def input(self, name: str, shape: Sequence[int | str]) -> Value:
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, shape: Sequence[int | str]) -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def constant(self, values: Any) -> Value:
        array = np.asarray(values)
        array = array if isinstance(values, np.ndarray) and array.dtype == np.int64 else array.astype(np.float32)
        self._constants.append(numpy_helper.from_array(array, next(self._names)))
        return Value(self, self._constants[-1].name)

    def node(self, kind: str, inputs: Sequence[Any], outputs: int = 1, **attributes: Any) -> list[Value]:
        """An input may be a value, a number or array, or None for one that is left out."""
        names = ["" if x is None else (x if isinstance(x, Value) else self.constant(x)).name for x in inputs]
        results = [next(self._names) for _ in range(outputs)]
        self._nodes.append(helper.make_node(kind, names, results, name=f"{kind}_{results[0]}", **attributes))
        return [Value(self, name) for name in results]

    def scan(
        self, step: Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]],
        state: Sequence[Value], sequences: Sequence[Value], reverse: bool,
    ) -> tuple[list[Value], list[Value]]:  # fmt: skip
        """Runs `step(inputs, state) -> (outputs, state)` along the first axis."""
        rows = [sequence.op("Unsqueeze", integers(1)) for sequence in sequences]
        outer = (self._nodes, self.inputs, self.outputs)
        self._nodes = []
        self.inputs = []
        self.outputs = []
        given = [self.input(next(self._names), [1, *(next(self._names) for _ in "CHW")]) for _ in (*state, *sequences)]
        ys, after = step(given[len(state) :], given[: len(state)])
        for value in (*after, *ys):
            self.output(next(self._names), value, [1, *(next(self._names) for _ in "CHW")])
        body = helper.make_graph(self._nodes, next(self._names), self.inputs, self.outputs)
        self._nodes, self.inputs, self.outputs = outer
        directions = {
            "scan_input_directions": [int(reverse)] * len(rows),
            "scan_output_directions": [int(reverse)] * len(ys),
        }
        results = self.node(
            "Scan", [*state, *rows], len(state) + len(ys), body=body, num_scan_inputs=len(rows), **directions
        )
        return [y.op("Squeeze", integers(1)) for y in results[len(state) :]], results[: len(state)]

    def finished(self, name: str) -> GraphProto:
        return helper.make_graph(self._nodes, name, self.inputs, self.outputs, self._constants)
