"""Static int8: weights by channel, and activations in the ranges that given windows produce."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnxruntime import quantization

from fedwear.export.conversion import quietly
from fedwear_client.edge.predictor import Array

_LAYERS = ["Conv", "Gemm"]


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterator[dict[str, Array]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantise(graph: onnx.ModelProto, feeds: Iterator[dict[str, Array]]) -> onnx.ModelProto:
    """Returns the graph with its inner convolutions and linear layers in int8.

    Features stay in float, as do the first layer and the last unless there is no other. They are
    small, and 8 bits cannot hold both a tremor and a heel strike.
    """
    layers = [node.name for node in graph.graph.node if node.op_type in _LAYERS]
    with TemporaryDirectory() as folder, quietly():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph, source)
        quantization.quantize_static(
            source,
            target,
            _Reader(feeds),
            op_types_to_quantize=_LAYERS,
            nodes_to_quantize=layers[1:-1] or layers[:1],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # Processors without VNNI overflow on full 8-bit weights, and bundles travel.
            reduce_range=True,
        )
        quantised = onnx.load(target)
    del quantised.graph.value_info[:]
    return quantised
