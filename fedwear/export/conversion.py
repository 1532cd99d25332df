"""Converts a model's own torch code to ONNX with `torch.onnx.export`."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import tau
from sys import maxsize
from typing import Any

import onnx
import onnx_ir
import onnxruntime
import onnxscript.optimizer
import onnxscript.rewriter
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, CommonSubexpressionEliminationPass
from onnxscript.function_libs.torch_lib.ops.fft import aten__fft_r2c
from torch import Tensor, nn

OPSET = 18
_LONGEST_PRODUCT = 1024  # Samples. Beyond this, the matrix of a Fourier transform leaves the cache.
_LARGEST_FOLDED = 4096  # Values. Folding that would add more to the file is left to the runtime.


class _Function(nn.Module):
    def __init__(self, model: nn.Module, function: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.function(*inputs)


def convert(
    model: nn.Module,
    function: Callable[..., Sequence[Tensor]],
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
) -> onnx.ModelProto:
    """Returns the graph of `function`, which computes with `model`'s weights.

    Args:
        inputs: Two examples of each argument, by name, along the first axis.
        outputs: A name for each result.

    The graph takes any number of examples, or one at a time if the model's code fixes the number.

    Raises:
        torch.onnx.OnnxExporterError: The code has no ONNX form.
    """
    module = _Function(model, function).eval()
    for layer in model.modules():
        if vars(layer).get("inplace"):  # On a view it would become a scatter, which is very slow.
            vars(layer)["inplace"] = False
    with quietly(), torch.no_grad():
        graph = _export(module, inputs, outputs, batched=True)
        # The exporter may write the examples' number into a graph that claims to take any.
        three = {name: example[[1, 0, 1]] for name, example in inputs.items()}
        if _agrees(graph, three, function(*three.values())):
            return graph
        first = {name: example[:1] for name, example in inputs.items()}
        return _export(module, first, outputs, batched=False)


def _export(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], *, batched: bool
) -> onnx.ModelProto:
    program = torch.onnx.export(
        module,
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=list(outputs),
        opset_version=OPSET,
        dynamic_shapes=(({0: torch.export.Dim.AUTO},) * len(inputs),) if batched else None,
        custom_translation_table={torch.ops.aten._fft_r2c.default: _real_fourier_transform},
        optimize=False,
        verbose=False,
    )
    assert program is not None
    graph = program.model
    onnxscript.optimizer.optimize(
        graph, input_size_limit=maxsize, output_size_limit=_LARGEST_FOLDED
    )
    onnxscript.rewriter.rewrite(graph, [_squeeze_for_gather()])
    CommonSubexpressionEliminationPass()(graph)
    ClearMetadataAndDocStringPass()(graph)  # It holds stack traces, with this machine's paths.
    _shorten_names(graph.graph)
    converted = onnx_ir.to_proto(graph)
    del converted.graph.value_info[:]
    values: list[Any] = [*converted.graph.input, *converted.graph.output]
    for value in *values, *converted.graph.initializer:
        del value.metadata_props[:]
    return converted


def _agrees(
    graph: onnx.ModelProto, inputs: Mapping[str, Tensor], expected: Sequence[Tensor]
) -> bool:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
        found = session.run(None, {name: value.numpy() for name, value in inputs.items()})
        torch.testing.assert_close(
            [torch.from_numpy(each) for each in found],
            list(expected),
            rtol=0.02,
            atol=0.02,
            equal_nan=True,
        )
    except Exception:  # onnxruntime's errors have no narrower base in common.
        return False
    return True


def _squeeze_for_gather() -> onnxscript.rewriter.pattern.RewriteRule:
    """Rewrites `x[:, 0]` on an axis of size one, so that transposes around it can cancel."""

    def gather(op: Any, values: Any, index: Any) -> Any:
        return op.Gather(values, index, _allow_other_attributes=True, _outputs=["taken"])

    def axis(taken: Any) -> int:
        return int(taken.producer().attributes.get_int("axis", 0))

    def is_unit(_context: Any, values: Any, index: Any, taken: Any) -> Any:
        return values.shape is not None and values.shape[axis(taken)] == 1 and index.shape == ()

    def squeeze(op: Any, values: Any, taken: Any, **_: Any) -> Any:
        return op.Squeeze(values, op.Constant(value_ints=[axis(taken)]))

    return onnxscript.rewriter.pattern.RewriteRule(gather, squeeze, is_unit)


def _shorten_names(graph: onnx_ir.Graph) -> None:
    """The exporter's names would make up a tenth of an int8 file."""
    values = [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    for index, value in enumerate(values):
        if value.name and not value.is_graph_output():
            value.name = f"V{index}"
    for index, node in enumerate(graph):
        node.name = f"N{index}"


@contextmanager
def quietly() -> Iterator[None]:
    """Hides the advice that the exporter and the quantiser give to a model's programmer."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _real_fourier_transform(
    signal: Any, dim: Sequence[int], normalization: int, onesided: bool
) -> Any:
    """Writes a short transform as a matrix product.

    ONNX Runtime's own is slow unless the length is a power of two. At 400 samples it takes as long
    as the whole encoder.
    """
    length, last = signal.shape[-1], len(signal.shape) - 1
    if list(dim) != [last] or normalization or not onesided or length > _LONGEST_PRODUCT:
        return aten__fft_r2c(signal, dim, normalization, onesided)
    # Whole numbers keep the angles exact. A quarter turn on makes a cosine the negated sine.
    op: Any = onnxscript.opset18
    count = length // 2 + 1
    steps = op.Constant(value=onnx_ir.tensor(torch.arange(length)[:, None].numpy()))
    frequencies = op.Constant(value_ints=[4 * (column // 2) for column in range(2 * count)])
    quarters = op.Add(op.Mul(steps, frequencies), op.Constant(value_ints=[0, length] * count))
    quarters = op.CastLike(op.Mod(quarters, op.Constant(value_int=4 * length)), signal)
    matrix = op.Cos(op.Mul(quarters, op.Constant(value_float=tau / 4 / length)))
    return op.Reshape(op.MatMul(signal, matrix), op.Constant(value_ints=[0] * last + [count, 2]))
