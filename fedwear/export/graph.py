"""An ONNX graph under construction, for one window.

Small operators cost more to start than to run, and onnxruntime is slow along a short last axis.
So a value keeps whatever layout it has, views emit nothing, and no node is emitted twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 8
Shape = tuple[int, ...]
Axes = tuple[int | None, ...]


@dataclass(frozen=True)
class Value:
    """`shape` is torch's. `axes` says which of its axes each stored one is; None has size 1."""

    name: str
    shape: Shape
    axes: Axes
    rolled: "tuple[Value, int] | None" = None  # What it is a roll of, and by how much.

    @classmethod
    def of(cls, name: str, shape: Sequence[int], axes: Sequence[int | None]) -> "Value":
        return cls(name, tuple(shape), _long(shape, axes))

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(axis for axis in self.axes if axis is not None)

    def sizes(self, axes: Sequence[int | None]) -> Shape:
        return tuple(1 if axis is None else self.shape[axis] for axis in axes)

    def relabelled(self, shape: Sequence[int], moves: dict[int, int]) -> "Value":
        return Value.of(self.name, shape, [a if a is None else moves[a] for a in self.axes])

    def widened(self, rank: int) -> "Value":
        extra = rank - len(self.shape)
        return self.relabelled((1,) * extra + self.shape, {a: a + extra for a in self.order})


def _long(shape: Sequence[int], axes: Sequence[int | None]) -> Axes:
    return tuple(None if axis is None or shape[axis] == 1 else axis for axis in axes)


class Graph:
    def __init__(self) -> None:
        self.layers: list[str] = []  # The nodes that hold learned weights, in order.
        self._nodes: dict[object, onnx.NodeProto] = {}
        self._constants: dict[object, onnx.TensorProto] = {}
        self._reshaped: dict[str, tuple[str, Shape]] = {}

    def constant(self, values: Any, kind: type | None = None) -> str:
        array = np.asarray(values, kind)
        key = array.dtype, array.shape, array.tobytes()
        fresh = numpy_helper.from_array(array, f"c{len(self._constants)}")
        return str(self._constants.setdefault(key, fresh).name)

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def node(self, operator: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        """The name of its first output."""
        names = [f"n{len(self._nodes)}" + "_" * index for index in range(outputs)]
        fresh = helper.make_node(operator, inputs, names, **attributes)
        return str(self._nodes.setdefault((operator, inputs, repr(attributes)), fresh).output[0])

    def reshape(self, name: str, old: Shape, new: Shape) -> str:
        name, old = self._reshaped.get(name, (name, old)) if old != new else (name, old)
        if old == new:
            return name
        reshaped = self.node("Reshape", name, self.integers(*new))
        self._reshaped[reshaped] = name, old
        return reshaped

    def arrange(self, value: Value, axes: Sequence[int | None]) -> str:
        """The value stored along `axes`, which name each of its long axes."""
        wanted = replace(value, axes=_long(value.shape, axes))
        name, sizes = value.name, value.sizes(value.axes)
        if wanted.order != value.order:
            units = [place for place, axis in enumerate(value.axes) if axis is None]
            moves = units + [value.axes.index(axis) for axis in wanted.order]
            name = self.node("Transpose", name, perm=moves)
            sizes = tuple(sizes[place] for place in moves)
        return self.reshape(name, sizes, value.sizes(axes))

    def broadcast(self, value: Value, axes: Sequence[int | None]) -> str:
        """As `arrange`, but without the leading axes that broadcasting supplies."""
        extra = max(len(axes) - len(value.axes), 0)
        return self.arrange(value, axes[extra:] if prod(value.sizes(axes[:extra])) == 1 else axes)

    def model(self, source: onnx.ValueInfoProto, name: str, result: Value) -> onnx.ModelProto:
        """With only the nodes that the result needs."""
        last = self.arrange(result, range(len(result.shape)))
        nodes, needed = [helper.make_node("Identity", [last], [name])], {last}
        for node in reversed(self._nodes.values()):
            if node.output[0] in needed:
                node.name = node.output[0] if node.output[0] in self.layers else ""
                nodes.append(node)
                needed.update(node.input)
        constants = [tensor for tensor in self._constants.values() if tensor.name in needed]
        output = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, result.shape)
        return helper.make_model(
            helper.make_graph(nodes[::-1], name, [source], [output], constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="fedwear",
        )
