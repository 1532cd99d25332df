import math
from itertools import product

import numpy as np
import pytest
import torch
from torch.nn import functional

from fedwear_common.errors import InputError
from fedwear_common.learning.convolution import Depthwise, TimeConv
from fedwear_common.learning.encoders import ENCODERS, Dropout
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import Provenance, load_model, save_model
from fedwear_common.learning.objectives.simclr import nt_xent
from fedwear_common.learning.ridge import pack_gram, solve_ridge, unpack_gram
from fedwear_common.learning.spec import Contract, ModelSpec, Snapshot
from fedwear_common.settings.schema import Architecture, Views
from fedwear_common.signals.physiology import heart, trend
from fedwear_common.signals.views import Augmenter
from fedwear_common.targets.kinds import Classification, Regression

SENSORS = ("acc", "gyro", "ppg", "eda", "temp")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def model(hidden=(), **architecture):
    contract = Contract(
        sensors=SENSORS,
        rate=50,
        window=100,
        hop=50,
        targets=(
            Classification(name="activity", window=100, hop=50, classes=("a", "b")),
            Regression(name="fatigue", window=500, hop=500),
        ),
    )
    return Model.initial(
        ModelSpec(contract=contract, architecture=Architecture(**architecture), hidden=hidden), 0
    )


def test_nt_xent_equals_its_definition():
    z, terms = torch.randn(10, 4), []
    for i in range(10):
        near = [math.exp(functional.cosine_similarity(z[i], other, 0) / 0.3) for other in z]
        terms.append(-math.log(near[(i + 5) % 10] / (sum(near) - near[i])))
    assert nt_xent(z, 0.3).item() == pytest.approx(np.mean(terms), rel=1e-5)


def test_time_conv_is_a_convolution_and_a_linear_layer_on_its_patches():
    layer, signal = TimeConv(3, 8, 5, 2, 2), torch.randn(4, 31, 3)
    stock = functional.conv1d(signal.mT, layer.weight.view(8, 5, 3).mT, layer.bias, 2, 2).mT
    torch.testing.assert_close(layer(signal), stock)
    torch.testing.assert_close(layer.patches(signal) @ layer.weight.T + layer.bias, stock)


def gradients(output, layer, signal):
    pulls = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output.float(), *torch.autograd.grad(
        (output.float() * pulls).sum(), [signal, *layer.parameters()]
    )


def test_the_sparse_gradient_of_the_peaks_is_the_dense_one():
    layer, signal = TimeConv(4, 6, 3, 1, 0), torch.randn(5, 20, 4, requires_grad=True)
    keep = Dropout(0.3).mask((5, 18, 6), signal)
    dense = gradients((layer(signal) * keep).amax(1), layer, signal)
    torch.testing.assert_close(gradients(layer.peaks(signal, keep), layer, signal), dense)


@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (2, 2)])
def test_gradients_in_bfloat16_are_within_a_hundredth_of_those_in_float32(stride, padding):
    layer, signal = TimeConv(8, 16, 5, stride, padding), torch.randn(6, 31, 8, requires_grad=True)
    brief = gradients(layer(signal.bfloat16()), layer, signal)
    for ours, exact in zip(brief, gradients(layer(signal), layer, signal), strict=True):
        assert (ours - exact).norm() < 0.01 * exact.norm()


@pytest.mark.parametrize("length", [1, 2, 3, 7, 8])
def test_depthwise_gradients_in_bfloat16_are_right_for_the_shortest_signals(length):
    for channels, count in product((24, 40, 48), (1, 3, 6)):
        layer = Depthwise(channels, 7)
        signal = torch.randn(count, length, channels, requires_grad=True)
        patches = functional.pad(signal, (0, 0, 3, 3)).unfold(1, 7, 2)
        obvious = gradients((patches * layer.weight.view(-1, 7)).sum(3), layer, signal)
        brief = gradients(layer(signal.bfloat16()), layer, signal)
        for ours, exact in zip(brief, obvious, strict=True):
            assert (ours - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize("size", [10**5, 3 * 10**6])
def test_dropout_drops_its_share_afresh_each_time_and_keeps_the_mean(size):
    first, second = (Dropout(0.1)(torch.ones(size)) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.005)
    assert (first + second == 0).float().mean() == pytest.approx(0.01, abs=0.002)
    assert first.mean() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("encoder", ["strided", "paper", "pooled", "separable"])
def test_the_training_pass_computes_what_the_deployed_one_does(encoder):
    built, windows = model(encoder=encoder), torch.randn(400, 100, 9)
    for layer in built.modules():
        if isinstance(layer, Dropout):
            layer.p = 0.0
    deployed = built.embed(windows)
    torch.testing.assert_close(built.train().embed(windows), deployed, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("encoder", ENCODERS.built_in)
@pytest.mark.parametrize(("task", "length"), [("activity", 100), ("fatigue", 500)])
def test_a_windows_inputs_do_not_depend_on_its_batch(encoder, task, length):
    built, windows = model(encoder=encoder), torch.randn(5, length, 9)
    windows[1], windows[2], windows[3, :, 3:] = 1e30, 0, torch.nan
    together, alone = built.inputs(task, windows), built.inputs(task, windows[:1])
    assert built.embed(windows).shape == (5, ENCODERS[encoder].width)
    torch.testing.assert_close(together[:1], alone, atol=1e-4, rtol=1e-4)
    assert built.answer(task, together).isfinite().all()


def test_the_default_encoder_does_not_see_how_the_device_is_turned():
    built, windows = model(), torch.randn(4, 100, 9) + torch.eye(9)[1]
    turned = Augmenter(Views(apply=("rotation",)), SENSORS, np.random.default_rng(0))(windows)
    torch.testing.assert_close(built.embed(turned), built.embed(windows), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("bpm", "jitter"), [(55, 0.05), (75, 0.03), (120, 0.01)])
def test_heart_rate_and_variability_are_recovered(bpm, jitter):
    intervals = 60 / bpm + np.random.default_rng(0).normal(0, jitter, 80)
    time, beats = np.arange(1500) / 50, intervals.cumsum()
    ppg = 500 + 40 * np.exp(-(((time[:, None] - beats) / 0.09) ** 2)).sum(1)
    rate, rmssd = heart(torch.tensor(ppg[None], dtype=torch.float32), 50)
    seen = np.diff(beats[beats < 30])
    assert rate.item() == pytest.approx(60 / seen.mean(), rel=0.02)
    assert rmssd.item() == pytest.approx(np.sqrt(np.mean(np.diff(seen) ** 2)), rel=0.25)


def test_trend_is_the_slope_a_minute():
    rising = 3 + 0.4 * torch.arange(1500.0)[None] / 50 / 60
    assert (trend(rising, 50) * 2).sinh().item() == pytest.approx(0.4, rel=1e-3)


def test_ridge_from_summed_statistics_equals_ridge_on_pooled_rows():
    x, y = torch.randn(90, 6).double(), torch.randn(90, 2).double() + 5
    rows = torch.cat([x, torch.ones(90, 1), y], 1)
    summed = sum(pack_gram(part.T @ part) for part in rows.split(30))
    solved = solve_ridge(unpack_gram(summed, 9), 6, 2, (3.0, 0.1))
    centred, penalty = x - x.mean(0), torch.tensor([3.0] * 2 + [0.1] * 4).diag()
    weights = torch.linalg.solve(centred.T @ centred / 90 + penalty, centred.T @ y / 90)
    torch.testing.assert_close(solved[:-1], weights)
    torch.testing.assert_close(solved[-1], y.mean(0) - x.mean(0) @ weights)


def test_a_model_comes_back_whole_from_a_file_and_from_the_wire(tmp_path):
    built, provenance = (
        model(hidden=(8, 0)),
        Provenance(synthetic=True, private=False, subjects={"1": ()}),
    )
    built.score_scaling("fatigue").centre += 3
    save_model(tmp_path / "model.safetensors", built, provenance)
    loaded, told = load_model(tmp_path)
    assert (loaded.snapshot(), told) == (built.snapshot(), provenance.anonymous())
    assert Model.restore(Snapshot.unpack(built.snapshot().pack())).weights() == built.weights()


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b"", lambda b: b.replace(b'at\\":2', b'at\\":9')]
)
def test_a_damaged_or_newer_model_file_is_refused(tmp_path, damage):
    path = tmp_path / "model.safetensors"
    save_model(path, model(), Provenance(synthetic=True, private=False, subjects={}))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)
