import numpy as np
import pytest
import torch

from fedwear_common.settings.schema import Views
from fedwear_common.signals.views import VIEWS, Augmenter

SENSORS = ("acc", "gyro", "eda")
WINDOWS = torch.randn(6, 100, 7, generator=torch.Generator().manual_seed(0))
RAMP = torch.arange(100.0)[None, :, None].repeat(200, 1, 7)


def view(name, windows=WINDOWS, seed=0, **strengths):
    return Augmenter(Views(apply=(name,), **strengths), SENSORS, np.random.default_rng(seed))(
        windows
    )


@pytest.mark.parametrize("name", VIEWS.built_in)
def test_a_view_changes_its_window_and_depends_on_no_other(name):
    original, spoiled = WINDOWS.clone(), WINDOWS.clone()
    spoiled[2] = torch.nan
    others = [0, 1, 3, 4, 5]
    assert torch.equal(view(name)[others], view(name, spoiled)[others])
    assert not torch.equal(view(name), WINDOWS)
    assert torch.equal(WINDOWS, original)


@pytest.mark.parametrize("name", ["rotation", "shuffle"])
def test_all_vector_sensors_turn_together_and_scalars_stay(name):
    turned = view(name)
    before, after = (x[..., :6].unflatten(2, (2, 3)) for x in (WINDOWS, turned))
    torch.testing.assert_close(before @ before.mT, after @ after.mT, atol=1e-4, rtol=1e-4)
    assert torch.equal(turned[..., 6], WINDOWS[..., 6])


def test_rotation_is_proper_and_within_its_angle():
    axes = torch.eye(3, 7).repeat(200, 1, 1)
    matrices = view("rotation", axes, rotation=0.5)[..., :3]
    angles = ((matrices.diagonal(dim1=1, dim2=2).sum(1) - 1) / 2).clamp(max=1).acos()
    torch.testing.assert_close(matrices.det(), torch.ones(200))
    assert 0.45 < angles.max() < 0.501


def test_permutation_moves_whole_pieces():
    moved = view("permutation", RAMP, cuts=4)[..., 0]
    assert torch.equal(moved.sort(1).values, RAMP[..., 0])
    assert (moved.diff() != 1).sum(1).max() == 4


def test_warp_keeps_the_order_and_the_ends():
    warped = view("warp", RAMP)[..., 0]
    assert (warped.diff() > 0).all()
    torch.testing.assert_close(warped[:, [0, -1]], RAMP[:, [0, -1], 0])


def test_speed_plays_a_crop_at_an_even_pace_inside_the_window():
    pace = view("speed", RAMP, crop=0.5, speed=1.4)[..., 0].diff()
    assert pace.shape == (200, 49)
    assert pace.std(1).max() < 1e-3
    assert 1 / 1.41 < pace.min() < 0.75
    assert 1.35 < pace.max() < 1.41


def test_crop_keeps_the_pace_and_mask_hides_its_share():
    assert (view("crop", RAMP)[..., 0].diff() - 1).abs().max() < 1e-3
    assert ((view("mask", mask=0.15) == 0).all(2).sum(1) == 15).all()


def test_amplitude_keeps_gravity():
    torch.testing.assert_close(view("amplitude").mean(1), WINDOWS.mean(1))
