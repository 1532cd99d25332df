"""Static int8: weights by channel, and activations in the ranges that given windows produce."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnxruntime import quantization

from fedwear_client.edge.answers import Array
from fedwear_client.edge.bundle import INPUT


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, windows: Array) -> None:
        self._feeds = ({INPUT: window[None]} for window in windows)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantise(graph: onnx.ModelProto, layers: Sequence[str], windows: Array) -> onnx.ModelProto:
    """Features stay in float, as do the first layer and the last unless there is no other.

    They are small, and 8 bits cannot hold both a tremor and a heel strike.
    """
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph, source)
        logging.disable(logging.WARNING)  # It advises a preprocessing that this graph has had.
        try:
            quantization.quantize_static(
                source,
                target,
                _Reader(windows),
                op_types_to_quantize=["Conv", "Gemm"],
                nodes_to_quantize=list(layers[1:-1] or layers[:1]),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                # Processors without VNNI overflow on full 8-bit weights, and bundles travel.
                reduce_range=True,
            )
        finally:
            logging.disable(logging.NOTSET)
        quantised = onnx.load(target)
    del quantised.graph.value_info[:]
    return quantised
