"""A model's own torch code, run once on a blank window and written down as ONNX.

Features are therefore written once, in torch. What does not depend on the window becomes a
constant. `torch.onnx` is not used: its graph of these many small operators is too large and slow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from fedwear.export.decompositions import DECOMPOSITIONS
from fedwear.export.graph import Graph, Value
from fedwear.export.operators import OPERATORS
from fedwear_client.edge.bundle import INPUT

_SHAPE_ONLY = ("new_zeros", "zeros_like")


class _Tracer(TorchDispatchMode):
    def __init__(self, graph: Graph) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph = graph
        self._values: dict[int, tuple[Tensor, Value]] = {}  # A kept tensor's id is never reused.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch spends seconds importing its compiler, to switch it off.

    def bind(self, tensor: Tensor, value: Value) -> None:
        self._values[id(tensor)] = tensor, value

    def look_up(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self.look_up(item) for item in given]
        return self._values[id(given)][1] if id(given) in self._values else given

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # An operator in place gives its tensor a new value. Views of that tensor keep the old one.
        name = func.overloadpacket.__name__.removesuffix("_")
        kwargs, operands = kwargs or {}, self.look_up(args)
        flat = [item for o in operands for item in (o if isinstance(o, list) else [o])]
        if name in _SHAPE_ONLY or not any(isinstance(item, Value) for item in flat):
            return func(*args, **kwargs)
        if name in DECOMPOSITIONS:
            with self:
                if (composed := DECOMPOSITIONS[name](*args, **kwargs)) is not None:
                    return composed
        if name not in OPERATORS:
            with self:  # Inside a decomposition, torch leaves its own composites whole.
                if (composed := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return composed
            raise NotImplementedError(f"export has no rule for {func}: add one to OPERATORS")
        result = func(*args, **kwargs)
        first = result[0] if isinstance(result, tuple) else result  # The rest are never used.
        if first.numel():
            shape = (*first.shape, 2) if first.is_complex() else tuple(first.shape)
            self.bind(first, OPERATORS[name](self._graph, shape, *operands, **kwargs))
        return result


@torch.no_grad()
def trace(
    function: Callable[[Tensor], Tensor], samples: int, channels: int, output: str
) -> tuple[onnx.ModelProto, list[str]]:
    """The graph for an input of (1, samples, channels), and the names of its learned layers."""
    graph, window = Graph(), torch.zeros(1, samples, channels)
    tracer, by_channel = _Tracer(graph), (2, 1)
    given = Value.of(INPUT, window.shape, (0, 1, 2))
    tracer.bind(window, Value.of(graph.arrange(given, by_channel), window.shape, by_channel))
    with tracer:
        answer = function(window)
    result = tracer.look_up(answer)
    if not isinstance(result, Value):
        result = Value.of(graph.constant(answer), answer.shape, range(answer.ndim))
    source = onnx.helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, window.shape)
    return graph.model(source, output, result), graph.layers
