"""Torch's operators as ONNX nodes. Each takes the graph, its result's shape, and torch's arguments.

An argument that depends on the window is a `Value`; any other is a constant.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import pi, prod
from typing import Any

import numpy as np
from onnx import TensorProto
from torch import Tensor

from fedwear.export.graph import Axes, Graph, Shape, Value

Operand = Value | Tensor | float
# Up to here a product with a matrix is far quicker than onnxruntime's DFT at any odd length.
_LONGEST_MATRIX = 512


def _operand(graph: Graph, given: Operand, axes: Axes, rank: int, *, exact: bool = False) -> str:
    if isinstance(given, Value):
        return (graph.arrange if exact else graph.broadcast)(given.widened(rank), axes)
    array = np.asarray(given.detach() if isinstance(given, Tensor) else given)
    array = array.reshape((1,) * (rank - array.ndim) + array.shape)
    order = [axis for axis in axes if axis is not None]
    sizes = [1 if axis is None else array.shape[axis] for axis in axes]
    array = np.moveaxis(array, order, range(len(order))).reshape(sizes)
    array = array.reshape(()) if array.size == 1 and not exact else array
    return graph.constant(array, bool if array.dtype == bool else np.float32)


def _with(axes: Axes, wanted: Sequence[int]) -> Axes:
    """An axis that the layout lacks goes outermost, so that time stays innermost."""
    for axis in reversed([axis for axis in wanted if axis not in axes]):
        free = next((i for i, a in enumerate(axes) if a is not None), len(axes)) - 1
        axes = (axis, *axes) if free < 0 else (*axes[:free], axis, *axes[free + 1 :])
    return axes


def _leading(operands: Sequence[object], rank: int) -> Axes:
    values = [operand for operand in operands if isinstance(operand, Value)]
    return max(values, key=lambda value: (prod(value.shape), len(value.axes))).widened(rank).axes


def each(operator: str, graph: Graph, shape: Shape, *operands: Operand | None, **how: Any) -> Value:
    axes = _with(_leading(operands, len(shape)), [a for a, size in enumerate(shape) if size > 1])
    names = ["" if o is None else _operand(graph, o, axes, len(shape)) for o in operands]
    return Value.of(graph.node(operator, *names, **how), shape, axes)


def view(graph: Graph, shape: Shape, value: Value, *_: object, **__: object) -> Value:
    """Axes that keep their place among the elements keep their layout."""
    old, new = ([a for a, size in enumerate(sizes) if size > 1] for sizes in (value.shape, shape))
    sizes = tuple(shape[axis] for axis in new)
    if value.sizes(old) == sizes:
        return value.relabelled(shape, dict(zip(old, new, strict=True)))
    ordered = value.axes if value.order == tuple(old) else old
    name = graph.reshape(graph.arrange(value, ordered), value.sizes(ordered), (1, *sizes))
    return Value.of(name, shape, (None, *new))


def permute(graph: Graph, shape: Shape, value: Value, dims: Sequence[int]) -> Value:
    return value.relabelled(shape, {old % len(shape): new for new, old in enumerate(dims)})


def _along(graph: Graph, value: Value, dim: int) -> tuple[str, int, Axes]:
    """The value's name, the place of `dim` in its layout, and that layout."""
    dim %= len(value.shape)
    axes = _with(value.axes, [dim])
    return graph.arrange(value, axes), axes.index(dim), axes


def slice_(graph: Graph, shape: Shape, value: Value, dim: int = 0, *bounds: int | None) -> Value:
    if shape == value.shape:
        return value
    name, place, axes = _along(graph, value, dim)
    start, stop, step = slice(*(*bounds, None, None, None)[:3]).indices(value.shape[dim])
    numbers = (start, stop, place, step)[: 3 + (step > 1)]
    return Value.of(graph.node("Slice", name, *map(graph.integers, numbers)), shape, axes)


def _rolls(graph: Graph, shape: Shape, value: Value, shifts: Sequence[int]) -> Value:
    """(..., time) to its rolls, (..., shifts, time). The runtime computes the indices once."""
    *outer, length = value.shape
    rows, flat = prod(outer), (prod(outer), len(shifts) * length)
    starts = graph.constant([[[-shift % length] for shift in shifts]] * rows, np.int64)
    steps = graph.node("Range", *(graph.constant(n, np.int64) for n in (0, length, 1)))
    indices = graph.node("Mod", graph.node("Add", starts, steps), graph.integers(length))
    source = graph.arrange(view(graph, (rows, length), value), (0, 1))
    indices = graph.reshape(indices, (rows, len(shifts), length), flat)
    name = graph.node("GatherElements", source, indices, axis=1)
    long = [axis for axis, size in enumerate(shape) if size > 1]
    return Value.of(graph.reshape(name, flat, tuple(shape[axis] for axis in long)), shape, long)


def roll(graph: Graph, shape: Shape, value: Value, shifts: list[int], dims: list[int]) -> Value:
    if [dim % len(shape) for dim in dims] != [len(shape) - 1]:
        raise NotImplementedError("roll along any axis but the last")
    return replace(_rolls(graph, shape, value, shifts), rolled=(value, shifts[0]))


def stack(graph: Graph, shape: Shape, parts: Sequence[Value | Tensor], dim: int = 0) -> Value:
    """Rolls of one signal take a single node."""
    dim, found = dim % len(shape), [p.rolled for p in parts if isinstance(p, Value) and p.rolled]
    if len(found) == len(parts) and len({v for v, _ in found}) == 1 and dim == len(shape) - 2:
        return _rolls(graph, shape, found[0][0], [shift for _, shift in found])
    one = (*shape[:dim], 1, *shape[dim + 1 :])
    return cat(
        graph,
        shape,
        [view(graph, one, p) if isinstance(p, Value) else p.view(one) for p in parts],
        dim,
    )


def cat(graph: Graph, shape: Shape, parts: Sequence[Value | Tensor], dim: int = 0) -> Value:
    parts, rank = [part for part in parts if prod(part.shape)], len(shape)
    if len(parts) == 1 and isinstance(parts[0], Value):
        return parts[0]
    axes = (0, 1) if rank == 2 and shape[0] == 1 else _with(_leading(parts, rank), [dim % rank])
    names = [_operand(graph, part, axes, rank, exact=True) for part in parts]
    return Value.of(graph.node("Concat", *names, axis=axes.index(dim % rank)), shape, axes)


def reduce(
    operator: str, graph: Graph, shape: Shape, value: Value, dims: Sequence[int], *_: bool
) -> Value:
    gone = {dim % len(value.shape) for dim in dims}
    places = [place for place, axis in enumerate(value.axes) if axis in gone]
    name = graph.node(operator, value.name, graph.integers(*places)) if places else value.name
    kept = [1 if axis in gone else size for axis, size in enumerate(value.shape)]
    return view(graph, shape, Value.of(name, kept, value.axes))


def topk(
    graph: Graph, shape: Shape, value: Value, k: int, dim: int = -1, top: bool = True
) -> Value:
    name, place, axes = _along(graph, value, dim)
    found = graph.node("TopK", name, graph.integers(k), outputs=2, axis=place, largest=int(top))
    return Value.of(found, shape, axes)


def softmax(graph: Graph, shape: Shape, value: Value, dim: int, _: bool) -> Value:
    name, place, axes = _along(graph, value, dim)
    return Value.of(graph.node("Softmax", name, axis=place), shape, axes)


def mm(graph: Graph, shape: Shape, left: Value | Tensor, right: Value | Tensor) -> Value:
    """The longer side of the product goes innermost; Gemm reads either operand transposed."""
    axes = (0, 1) if shape[0] <= shape[1] else (1, 0)
    names, turned = [], []
    for operand in (left, right) if axes == (0, 1) else (right, left):
        turned.append(isinstance(operand, Value) and operand.order == axes[::-1])
        names.append(_operand(graph, operand, axes[:: -1 if turned[-1] else 1], 2, exact=True))
    flags = dict.fromkeys([f for f, t in zip(("transA", "transB"), turned, strict=True) if t], 1)
    return Value.of(graph.node("Gemm", *names, **flags), shape, axes)


def _layer(graph: Graph, operator: str, source: str, *weights: Tensor | None, **how: Any) -> str:
    constants = [graph.constant(weight.detach()) for weight in weights if weight is not None]
    graph.layers.append(graph.node(operator, source, *constants, **how))
    return graph.layers[-1]


def addmm(graph: Graph, shape: Shape, bias: Tensor, value: Value, weight: Tensor) -> Value:
    name = _layer(graph, "Gemm", graph.arrange(value, (0, 1)), weight.T, bias, transB=1)
    return Value.of(name, shape, (0, 1))


# Encoders and features treat a signal as an image of one row: (pieces, channels, 1, time).
_SIGNAL = (0, 1, 3)


def convolution(
    graph: Graph, shape: Shape, value: Value, weight: Tensor, bias: Tensor | None, *how: Any
) -> Value:
    stride, padding, dilation, _, _, groups = how
    sizes = {"strides": stride[1:], "pads": padding[1:] * 2, "dilations": dilation[1:]}
    source = graph.arrange(value, _SIGNAL)
    name = _layer(graph, "Conv", source, weight[:, :, 0], bias, group=groups, **sizes)
    return Value.of(name, shape, _SIGNAL)


def max_pool(
    graph: Graph,
    shape: Shape,
    value: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0, 0),
    *_: object,
) -> Value:
    length, step, before = value.shape[-1], (stride or kernel)[-1], padding[-1]
    if kernel[-1] == length and not before:
        return reduce("ReduceMax", graph, shape, value, [-1])
    after = max((shape[-1] - 1) * step + kernel[-1] - length - before, 0)
    axes = _SIGNAL if len(shape) == 4 else (None, 0, 2)
    sizes = {"kernel_shape": kernel[-1:], "strides": [step], "pads": [before, after]}
    return Value.of(graph.node("MaxPool", graph.arrange(value, axes), **sizes), shape, axes)  # type: ignore[arg-type]


def layer_norm(graph: Graph, shape: Shape, value: Value, *how: Any) -> Value:
    """Over all but the first axis and without weights, for which the layout does not matter."""
    if tuple(how[0]) != shape[1:] or how[1] is not None:
        raise NotImplementedError("layer_norm with weights, or over some axes only")
    axes = value.axes if shape[0] == 1 else (0, *(axis for axis in value.order if axis))
    sizes, flat = value.sizes(axes), (shape[0], 1, prod(shape[1:]))
    source = graph.reshape(graph.arrange(value, axes), sizes, flat)
    scale, shift = graph.constant([1], np.float32), graph.constant([0], np.float32)
    name = graph.node("InstanceNormalization", source, scale, shift, epsilon=how[3])
    return Value.of(graph.reshape(name, flat, sizes), shape, axes)


def fourier(graph: Graph, shape: Shape, value: Value, *_: object) -> Value:
    """Forward and unscaled, along each row. A complex number is a last axis of two."""
    (rows, frequencies, _two), length = shape, value.shape[1]
    real = len(value.shape) == 2
    if not real or length > _LONGEST_MATRIX:
        source = graph.arrange(value, (0, 1, None if real else 2))
        return Value.of(graph.node("DFT", source, axis=1, onesided=int(real)), shape, (0, 1, 2))

    def number(value: object) -> str:
        return graph.constant(value, np.float32)

    def count(size: int) -> str:
        return graph.node("Range", number(0), number(size), number(1))

    # The runtime computes the matrix when it loads the file, which would otherwise have to hold it.
    column = graph.reshape(count(length), (length,), (length, 1, 1))
    turns = graph.node("Mod", graph.node("Mul", column, count(frequencies)), number(length), fmod=1)
    angles = graph.node("Mul", turns, number(2 * pi / length))
    waves = graph.node("Cos", graph.node("Add", angles, number([[0], [pi / 2]])))
    matrix = graph.reshape(waves, (length, 2, frequencies), (length, 2 * frequencies))
    product = graph.node("MatMul", graph.arrange(value, (0, 1)), matrix)
    name = graph.reshape(product, (rows, 2 * frequencies), (rows, 2, frequencies))
    return Value.of(name, shape, (0, 2, 1))


def as_float(graph: Graph, shape: Shape, value: Value, **_: object) -> Value:
    return each("Cast", graph, shape, value, to=TensorProto.FLOAT)


_ELEMENTWISE = {
    "abs": "Abs", "add": "Add", "asinh": "Asinh", "bitwise_and": "And", "clamp": "Clip",
    "clamp_min": "Clip", "div": "Div", "eq": "Equal", "exp": "Exp", "gt": "Greater", "log": "Log",
    "logical_not": "Not", "lt": "Less", "mul": "Mul", "neg": "Neg",
    "reciprocal": "Reciprocal", "relu": "Relu", "sigmoid": "Sigmoid", "sign": "Sign",
    "sqrt": "Sqrt", "sub": "Sub", "tanh": "Tanh", "where": "Where",
}  # fmt: skip
_VIEWS = "view _unsafe_view alias clone detach squeeze unsqueeze view_as_real view_as_complex"

OPERATORS: dict[str, Callable[..., Value]] = {
    **{name: partial(each, operator) for name, operator in _ELEMENTWISE.items()},
    **dict.fromkeys(_VIEWS.split(), view),
    "_fft_c2c": fourier,
    "_fft_r2c": fourier,
    "_softmax": softmax,
    "_to_copy": as_float,
    "addmm": addmm,
    "cat": cat,
    "convolution": convolution,
    "max_pool2d_with_indices": max_pool,
    "mean": partial(reduce, "ReduceMean"),
    "mm": mm,
    "native_layer_norm": layer_norm,
    "permute": permute,
    "roll": roll,
    "slice": slice_,
    "stack": stack,
    "sum": partial(reduce, "ReduceSum"),
    "topk": topk,
}
