"""Each conversion takes seconds, so one graph checks many things."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from edge.specimens import FATIGUE, MOTION, model, save_run
from fedwear.export.conversion import convert
from fedwear.export.samples import synthetic_windows
from fedwear_client.edge.bundle import Bundle, Graph
from fedwear_common.errors import InputError
from fedwear_common.learning.encoders import ENCODERS
from fedwear_common.signals.sensors import SENSORS, columns


@torch.no_grad()
def assert_converts(modules, function, windows, tolerance):
    example = {"window": torch.from_numpy(windows[:2])}
    graph = convert(nn.ModuleList(modules), lambda rows: [function(rows)], example, ["answer"])
    onnx.checker.check_model(graph, full_check=True)
    expected = function(torch.from_numpy(windows)).numpy()
    assert np.isfinite(expected).all()
    found = Graph(graph.SerializeToString())(windows).values
    np.testing.assert_allclose(found, expected, atol=tolerance)


def test_every_sensors_features_are_torchs_even_if_it_is_absent():
    built = model(tuple(SENSORS), (FATIGUE.replace(window=333),), encoder="none", hidden=16)
    windows = synthetic_windows(built.spec.contract, "fatigue", range(9, 10))[5:45].copy()
    for index, place in enumerate(columns(SENSORS).values()):
        windows[index, :, place] = np.nan

    def everything(rows):
        inputs = built.inputs("fatigue", rows)
        scaled = built.heads["fatigue"].scaling(inputs)
        return torch.cat([scaled, built.answer("fatigue", inputs)[:, None]], 1)

    assert_converts([built], everything, windows, 0.02)


def test_the_other_encoders_embeddings_are_torchs():
    names = "paper", "pooled", "separable"
    models = [model(MOTION, (), encoder=name, inputs="raw") for name in names]
    windows = np.random.default_rng(0).normal(size=(5, 200, 6)).astype(np.float32)
    assert_converts(
        models, lambda rows: torch.cat([m.embed(rows) for m in models], 1), windows, 1e-3
    )


def test_fourier_transforms_are_torchs_and_code_may_fix_the_batch_size():
    def spectra(rows):
        parts = [torch.fft.rfft(rows[:, :length].mT) for length in (21, 400, 1100)]
        return torch.cat([torch.view_as_real(part).reshape(len(rows), -1) for part in parts], 1)

    windows = np.random.default_rng(0).normal(size=(3, 1100, 2)).astype(np.float32)
    assert_converts([], spectra, windows, 0.01)


def test_an_encoder_of_ordinary_layers_exports_in_float_and_int8(own_encoder_bundle):
    graph = onnx.load(own_encoder_bundle / "activity.float.onnx").graph
    assert {"Conv", "GRU", "Erf", "Softmax"} <= {node.op_type for node in graph.node}
    checks = Bundle(own_encoder_bundle, "int8").manifest.graphs
    assert checks["activity.float.onnx"].error < 1e-5 < checks["activity.int8.onnx"].error


def test_an_encoder_without_an_onnx_form_is_named(export, tmp_path, monkeypatch):
    class Branching(nn.Conv1d):
        def forward(self, signals):
            return super().forward(signals if signals.isfinite().all() else 0 * signals).mean(2)

    monkeypatch.setitem(ENCODERS.built_in, "odd", lambda channels: Branching(channels, 4, 3))
    with pytest.raises(InputError, match="encoder 'odd' has no ONNX form"):
        export(save_run(tmp_path / "run", encoder="odd", features="none"), tmp_path / "bundle")
