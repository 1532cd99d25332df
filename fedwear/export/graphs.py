"""Makes one target's ONNX graphs, in float and int8, and checks each against torch."""

import numpy as np
import torch
from torch import Tensor

from fedwear.export.checking import compare
from fedwear.export.conversion import convert
from fedwear.export.quantisation import quantise
from fedwear.export.samples import CALIBRATION_SUBJECTS, CHECKED_SUBJECTS, synthetic_windows
from fedwear_client.edge.answers import baseline_share
from fedwear_client.edge.bundle import BASELINE, INPUT, Graph, GraphCheck, WeightFormat, output_name
from fedwear_client.edge.torch_predictor import TorchPredictor
from fedwear_common.errors import InputError
from fedwear_common.stored import cause
from fedwear_common.targets.kinds import Regression, Target


def checked_graphs(
    predictor: TorchPredictor, target: Target
) -> dict[WeightFormat, tuple[bytes, GraphCheck]]:
    """Raises InputError if the model's code has no ONNX form."""
    name, model = target.name, predictor.model
    checked = synthetic_windows(predictor.contract, name, CHECKED_SUBJECTS)
    calibration = synthetic_windows(predictor.contract, name, CALIBRATION_SUBJECTS)
    examples, baseline = {INPUT: torch.from_numpy(checked[:2])}, None
    if predictor.baseline_size(name):
        baseline = baseline_share(predictor, target, checked)
        examples[BASELINE] = torch.from_numpy(baseline).repeat(2, 1)

    def forward(*inputs: Tensor) -> list[Tensor]:
        return list(predictor.forward(name, *inputs).values())

    outputs = [output_name(name, field) for field in predictor.forward(name, *examples.values())]
    try:
        graph = convert(model, forward, examples, outputs)
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"The encoder {model.spec.architecture.encoder!r} has no ONNX form "
            f"({cause(error.__cause__ or error)}). Change it so that torch.onnx.export accepts it."
        ) from error
    contents: dict[WeightFormat, bytes] = {"float": graph.SerializeToString()}
    loaded = Graph(contents["float"])
    feeds = (loaded.feeds(window[None], baseline) for window in calibration)
    contents["int8"] = quantise(graph, feeds).SerializeToString()

    parts = np.array_split(checked, 4)
    expected = np.concatenate([predictor.answer(name, part, baseline).values for part in parts])
    # Scores are scaled to about four deviations, or to their stated range.
    span = 4 / float(model.score_scaling(name).scale) if isinstance(target, Regression) else 1.0
    return {
        precision: (content, compare(content, checked, baseline, expected, span))
        for precision, content in contents.items()
    }
