from functools import partial
from typing import get_args

import numpy as np
import onnx
import pytest
import torch

from edge.specimens import ALL, model
from fedwear.export.samples import synthetic_windows
from fedwear.export.tracing import trace
from fedwear_client.edge.bundle import Session
from fedwear_common.settings.schema import EncoderName, FeatureSet
from fedwear_common.signals.sensors import columns

KINDS = [
    *(
        {"encoder": e, "sensors": ("acc", "gyro"), "features": "none"}
        for e in get_args(EncoderName)
        if e != "none"
    ),
    *(
        {"encoder": "none", "sensors": ALL, "features": f}
        for f in get_args(FeatureSet)
        if f != "none"
    ),
    {"sensors": ALL, "inputs": "both", "hidden": 16, "fatigue": 1500},
    {"sensors": ALL, "encoder": "pooled", "inputs": "raw", "window": 101, "fatigue": 333},
    {"sensors": ("gyro",), "encoder": "separable", "fatigue": 450},
    {"sensors": ("ppg", "eda"), "classes": (), "fatigue": 400},
    {"sensors": ("acc", "ppg"), "window": 8, "rate": 10, "fatigue": 8},
    {"window": 801, "rate": 100},
]


def traced(function, windows):
    graph, _ = trace(function, *windows.shape[1:], output="answer")
    onnx.checker.check_model(graph, full_check=True)
    return Session(graph.SerializeToString())(windows)


@pytest.mark.parametrize("kind", KINDS, ids=str)
@torch.no_grad()
def test_every_input_of_a_head_and_every_answer_is_torchs(kind):
    built = model(**kind)
    contract = built.spec.contract
    for task, head in built.heads.items():
        windows = synthetic_windows(contract, task, range(9, 10))[5:45].copy()
        for index, place in enumerate(columns(contract.sensors).values()):
            windows[index, :, place] = np.nan

        def everything(windows, task=task, head=head):
            inputs = built.inputs(task, windows)
            answer = built.answer(task, inputs)
            return torch.cat([head.scaling(inputs), answer[..., None].flatten(1)], 1)

        expected = everything(torch.from_numpy(windows)).numpy()
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(traced(everything, windows), expected, atol=0.02)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mT.reshape(1, -1),
        lambda x: x.reshape(1, 6, 10).mean(1) + x[:, :10, 0],
        lambda x: torch.stack([x[:, ::2].std(1), x.sum(1) ** 3], 2),
        lambda x: torch.stack([x.mT.roll(shift, 2) for shift in (3, -2, 0)], 2),
        lambda x: torch.stack([x.roll(1, 2), (2 * x).roll(-1, 2)], 2),
        lambda x: x.mT @ x,
        lambda x: x.where(x > 0, torch.nan).nanmedian(1).values,
        lambda x: torch.fft.irfft(torch.fft.rfft(x.mT), 20),
        lambda x: x.new_zeros(1, 2),
    ],
)
def test_layouts_never_change_a_value(function):
    windows = np.random.default_rng(0).normal(size=(3, 20, 3)).astype(np.float32)
    expected = torch.cat([function(torch.from_numpy(window[None])) for window in windows])
    np.testing.assert_allclose(traced(function, windows), expected, atol=1e-4, rtol=1e-4)


def test_an_operator_without_a_rule_is_named():
    with pytest.raises(NotImplementedError, match="lgamma"):
        trace(partial(torch.lgamma), 8, 3, "answer")
