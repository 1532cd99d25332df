"""The public encoder, the bank, personal features and the discriminant."""

import numpy as np
import pytest
import torch

from fedwear_common.errors import InputError
from fedwear_common.learning.discriminant import TEMPERATURES, ClassStatistics, HeldOut
from fedwear_common.learning.model import Model
from fedwear_common.learning.public import SHIPPED_FILE, public_encoder
from fedwear_common.learning.spec import Contract, ModelSpec
from fedwear_common.settings.layers import resolve
from fedwear_common.settings.schema import ModelSettings, Views
from fedwear_common.settings.targets import public_targets, slow_window
from fedwear_common.signals.features import FixedFeatures
from fedwear_common.signals.views import Augmenter
from fedwear_common.targets.kinds import Classification

MOTION, WRISTBAND = ("acc", "gyro"), ("acc", "ppg", "eda", "temp")


def model(sensors=MOTION, rate=50, seconds=4.0):
    window = round(rate * seconds)
    target = Classification(name="state", window=window, hop=window, classes=("a", "b"))
    contract = Contract(sensors=sensors, rate=rate, window=window, hop=window, targets=(target,))
    built = Model(ModelSpec(contract=contract, architecture=ModelSettings().architecture()))
    built.encoder.load_state_dict(public_encoder().weights)
    return built.requires_grad_(False)


def movements(rate=50, seconds=4.0, count=6):
    """The same slow waves, about a tilted gravity, at any rate."""
    rng = np.random.default_rng(0)
    hertz, phase, size = rng.uniform((0.5, 0, 0.05), (3, 6, 0.5), (count, 1, 6, 3)).T.swapaxes(1, 3)
    time = (np.arange(round(rate * seconds))[:, None] + 0.5) / rate
    waves = size * np.sin(2 * np.pi * hertz * time + phase) + (0.5, -0.7, 0.5, 0, 0, 0)
    return torch.tensor(waves, dtype=torch.float32)


def test_the_shipped_encoder_is_small_and_credits_only_its_sources():
    assert SHIPPED_FILE.stat().st_size < 2e6
    credits = public_encoder().sources
    assert [
        name in own for name, own in zip(("Weiss", "Altun", "Matey"), credits, strict=True)
    ] == [True] * 3


@pytest.mark.parametrize("sensors", [MOTION, MOTION[:1]])
def test_public_whitening_brings_movement_to_about_unit_size(sensors):
    windows, whitening = movements()[..., : 3 * len(sensors)], public_encoder().whitening[sensors]
    rich = FixedFeatures(sensors, 50, 200, "rich")(windows)
    centred = torch.cat([model(sensors).embed(windows), rich], 1) - whitening.mean
    whitened = centred @ whitening.components / whitening.deviations
    assert 0.4 < whitened[:, :16].square().mean().sqrt() < 3


@pytest.mark.parametrize("rate", [20, 32, 100])
def test_a_movement_is_nearest_to_itself_at_another_rate(rate):
    distances = torch.cdist(model(rate=rate).embed(movements(rate)), model().embed(movements()))
    assert distances.argmin(1).tolist() == list(range(6))


def test_the_embedding_does_not_see_how_the_device_is_turned():
    turned = Augmenter(Views(apply=("rotation",)), MOTION, np.random.default_rng(0))(movements())
    built = model()
    torch.testing.assert_close(built.embed(turned), built.embed(movements()), atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("sensors", "signs"),
    [(MOTION, (-1, -1, 1) * 2), (MOTION, (1, -1, -1) * 2), (("acc",), (-1,) * 3)],
)
def test_only_signed_features_see_a_device_upside_down(sensors, signs):
    built, windows = model(sensors), movements()[..., : len(signs)]
    usual, turned = (built.features("state", windows * torch.tensor(s)) for s in (1, signs))
    changed = (usual - turned).abs().amax(0) > 1e-4
    signed = torch.tensor([column.group == "signed" for column in built.fixed["state"].columns])
    assert not changed[~signed].any() and changed[signed].float().mean() > 0.5


def test_the_bank_is_the_one_that_stored_models_were_fitted_to():
    features = model().features("state", movements())
    weights = torch.arange(features.shape[1]).cos()
    assert (features @ weights).tolist() == pytest.approx(
        [47.76, 47.277, 12.163, -17.147, 22.414, 25.237], abs=2e-3
    )


@pytest.mark.parametrize(("rate", "seconds"), [(10, 0.8), (20, 0.5), (50, 0.16), (1000, 0.01)])
def test_the_shortest_windows_have_finite_inputs(rate, seconds):
    windows = movements(rate, seconds)
    windows[0] = 0
    assert model(MOTION, rate, seconds).inputs("state", windows).isfinite().all()


def test_a_missing_gyroscope_leaves_the_embedding_of_acceleration_alone():
    windows = movements()
    windows[..., 3:] = torch.nan
    alone = model(("acc",)).embed(windows[..., :3])
    torch.testing.assert_close(model().embed(windows), alone, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("sensors", "seconds"), [(MOTION, 4), (WRISTBAND, 30), (("acc", "hr"), 20)]
)
def test_every_input_has_a_name_of_its_own(sensors, seconds):
    built = model(sensors, seconds=seconds)
    assert len(dict(built.input_names("state"))) == built.heads["state"].width


def wristband(gain):
    """Twelve windows of one person, whose skin conducts `gain` times as well as another's."""
    generator, time = torch.Generator().manual_seed(0), torch.arange(1500) / 50
    levels = torch.rand(3, 12, 1, generator=generator)
    pulse = 40 * (2 * torch.pi * (1 + levels[0] / 2) * time).sin()
    eda = gain * (2 + levels[1] + levels[2] * (time / 2).sin() / 10)
    body = torch.stack([pulse, eda, 33 + levels[2] * time / 100], 2)
    return torch.cat([movements(seconds=30, count=12)[..., :3], body], 2)


def test_a_baseline_takes_out_what_differs_between_people():
    built, tonic = model(WRISTBAND, seconds=30), []
    names = [name for name, _ in built.input_names("state")]
    for windows in wristband(1), wristband(5):
        terms = built.baseline_terms("state", windows)
        baseline = torch.cat([terms.sum(0), torch.tensor([12.0])])
        inputs = built.inputs("state", windows, baseline)
        torch.testing.assert_close(built.inputs("state", windows, baseline.expand(12, -1)), inputs)
        tonic.append(inputs[:, [names.index(f"{own}eda_slow_tonic") for own in ("", "personal_")]])
    difference = (tonic[0] - tonic[1]).abs().mean(0)
    assert difference[0] > 1.5 and difference[1] < 0.02 and tonic[0][:, 1].std() > 0.7
    assert not built.inputs("state", windows)[:, -built.fixed["state"].personal_width :].any()


def test_only_long_windows_with_physiology_need_a_baseline():
    assert model(WRISTBAND, seconds=8).baseline_terms("state", wristband(1)[:, :400]) is None
    assert model(seconds=30).baseline_terms("state", movements(seconds=30)) is None
    assert [slow_window(WRISTBAND, bout) for bout in (100, 130, 360)] == [None, 30, 60]
    assert slow_window((*MOTION, "baro"), 360) is None


def rows(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 4 % 3
    inputs = torch.randn(count, 5, generator=generator).cumsum(1) + 2 * torch.eye(3, 5)[labels]
    design = torch.cat([inputs, torch.ones(count, 1), torch.eye(3)[labels]], 1).double()
    return inputs, labels, design.T @ design


def test_the_discriminant_from_sums_is_the_one_from_pooled_rows():
    parts = [rows(40, seed) for seed in range(3)]
    inputs, labels = (torch.cat([part[index] for part in parts]) for index in (0, 1))
    statistics = ClassStatistics.of(sum(part[2] for part in parts), 5)
    groups = ["motion"] * 4 + ["signed"]
    weights, biases = statistics.discriminant(groups, (0.1, ("motion",)))
    means = torch.stack([inputs[labels == index, :4].mean(0) for index in range(3)])
    covariance = (inputs[:, :4] - means[labels]).T.cov(correction=0) + 0.1 * torch.eye(4)
    densities = torch.distributions.MultivariateNormal(means, covariance)
    expected = densities.log_prob(inputs[:, None, :4]).softmax(1)
    torch.testing.assert_close((inputs @ weights + biases).softmax(1), expected, atol=1e-4, rtol=0)


def test_cross_validation_finds_the_temperature_of_a_true_model():
    inputs, labels, _ = rows(4000, 1)
    others = ClassStatistics.of(rows(4000, 0)[2], 5)
    measured = HeldOut.measure(others, ["motion"] * 5, [(1e-3, ("motion",))], inputs, labels)
    held_out = HeldOut.from_vector(measured.vector())
    assert len(measured.vector()) == HeldOut.size(1) and held_out.windows == 4000
    assert TEMPERATURES[held_out.brier.argmin()] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("chosen", "encoder", "public"),
    [
        ({}, "invariant", True),
        ({"model.start": "random"}, "invariant", False),
        ({"model.inputs": "raw"}, "strided", False),
        ({"data.sensors": "ppg,eda"}, "strided", False),
        ({"recipe": "paper"}, "paper", False),
    ],
)
def test_the_public_start_is_taken_wherever_it_can_serve(chosen, encoder, public):
    usual = {"data.sensors": "acc,eda", "data.tasks": "none"}
    settings = public_targets(resolve(usual | chosen), "")
    assert (settings.model.encoder, settings.model.starts_public) == (encoder, public)


@pytest.mark.parametrize("size", [0, 100, 200_000])
def test_a_damaged_public_file_is_refused_by_name(tmp_path, size):
    (file := tmp_path / "cut.safetensors").write_bytes(SHIPPED_FILE.read_bytes()[:size])
    with pytest.raises(InputError, match=r"cut\.safetensors.*model\.public_file"):
        public_encoder(str(file))
