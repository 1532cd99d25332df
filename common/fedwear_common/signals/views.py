"""Random views of windows. Each takes and returns (windows, time, channels).

A view of one window depends on that window and on fresh randomness alone, never on its
neighbours in the batch: the segment-level guarantee relies on this.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import pi

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwear_common.plugins import Registry
from fedwear_common.settings.schema import Views
from fedwear_common.signals.sensors import SENSORS, SensorName, columns


@dataclass(frozen=True)
class Augmenter:
    """Applies `views` in order to scaled windows of `sensors`. A view draws from `rng` alone."""

    views: Views
    sensors: Sequence[SensorName]
    rng: np.random.Generator

    def __call__(self, windows: Tensor) -> Tensor:
        for name in self.views.apply:
            windows = VIEWS[name](windows, self)
        return windows


def _like(windows: Tensor, values: NDArray[np.generic]) -> Tensor:
    return torch.from_numpy(values).to(windows)


def _take(windows: Tensor, rows: NDArray[np.integer]) -> Tensor:
    """Returns whole rows (windows, steps), each from its own window."""
    count, length, channels = windows.shape
    flat = torch.from_numpy((rows + length * np.arange(count)[:, None]).ravel())
    taken = windows.reshape(-1, channels).index_select(0, flat.to(windows.device))
    return taken.view(count, -1, channels)


def _sample(windows: Tensor, at: NDArray[np.floating]) -> Tensor:
    """Interpolates linearly at fractional rows, (windows, steps)."""
    across = _like(windows, at * (2 / (windows.shape[1] - 1)) - 1)
    grid = torch.stack([across, torch.zeros_like(across)], -1)[:, None]
    image = windows.transpose(1, 2)[:, :, None]
    sampled = torch.grid_sampler(image, grid, 0, 1, True)  # Bilinear, border, aligned corners.
    return sampled[:, :, 0].transpose(1, 2)


def _transform(windows: Tensor, by: Augmenter, matrices: NDArray[np.floating]) -> Tensor:
    """Applies one (3, 3) matrix a window to all its vector sensors, which share a device."""
    whole = np.tile(np.eye(windows.shape[2]), (len(windows), 1, 1))
    for name, place in columns(by.sensors).items():
        if SENSORS[name].is_vector:
            whole[:, place, place] = matrices
    return windows @ _like(windows, whole)


def _log_uniform(by: Augmenter, limit: float, count: int) -> NDArray[np.float64]:
    return limit ** by.rng.uniform(-1, 1, (count, 1))


def noise(windows: Tensor, by: Augmenter) -> Tensor:
    drawn = by.rng.standard_normal(windows.shape, dtype=np.float32)
    return windows.add(_like(windows, drawn), alpha=by.views.noise)


def scaling(windows: Tensor, by: Augmenter) -> Tensor:
    factors = by.rng.normal(1, by.views.scaling, (len(windows), 1, windows.shape[2]))
    return windows * _like(windows, factors)


def amplitude(windows: Tensor, by: Augmenter) -> Tensor:
    """Scales the motion about its mean, for more or less vigour. Gravity keeps its size."""
    mean = windows.mean(1, keepdim=True)
    factors = _like(windows, _log_uniform(by, by.views.amplitude, len(windows)))
    return torch.lerp(mean, windows, factors[:, None])


def rotation(windows: Tensor, by: Augmenter) -> Tensor:
    axes = by.rng.standard_normal((len(windows), 1, 3))
    cross = np.cross(axes / np.linalg.norm(axes, axis=2, keepdims=True), np.eye(3))
    angles = by.rng.uniform(-1, 1, (len(windows), 1, 1)) * min(by.views.rotation, pi)
    rodrigues = np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * cross @ cross
    return _transform(windows, by, rodrigues)


def negation(windows: Tensor, by: Augmenter) -> Tensor:
    return -windows


def flip(windows: Tensor, by: Augmenter) -> Tensor:
    return windows.flip(1)


def permutation(windows: Tensor, by: Augmenter) -> Tensor:
    count, length, _ = windows.shape
    cuts = by.rng.integers(length, size=(count, 1, by.views.cuts))
    piece = (np.arange(length)[:, None] >= cuts).sum(2)
    rank = np.take_along_axis(by.rng.random((count, by.views.cuts + 1)), piece, 1)
    return _take(windows, rank.argsort(1, kind="stable"))


@lru_cache(maxsize=8)
def _spline_basis(knots: int, length: int) -> NDArray[np.float64]:
    from scipy.interpolate import CubicSpline  # Slow to import, and only this view needs it.

    spline = CubicSpline(np.linspace(0, 1, knots + 2), np.eye(knots + 2))
    return np.asarray(spline(np.linspace(0, 1, length)).T)


def warp(windows: Tensor, by: Augmenter) -> Tensor:
    count, length, _ = windows.shape
    basis = _spline_basis(by.views.knots, length)
    pace = (by.rng.normal(1, by.views.warp, (count, len(basis))) @ basis).clip(min=0.05)
    elapsed = pace.cumsum(1) - pace[:, :1]
    return _sample(windows, elapsed / elapsed[:, -1:] * (length - 1))


def shuffle(windows: Tensor, by: Augmenter) -> Tensor:
    return _transform(windows, by, np.eye(3)[by.rng.random((len(windows), 3)).argsort(1)])


def mask(windows: Tensor, by: Augmenter) -> Tensor:
    count, length, _ = windows.shape
    width = round(by.views.mask * length)
    since = np.arange(length) - by.rng.integers(length - width + 1, size=(count, 1))
    return windows * _like(windows, (since < 0) | (since >= width))[:, :, None]


def _excerpt(windows: Tensor, by: Augmenter, fastest: float) -> Tensor:
    count, length, _ = windows.shape
    steps = max(2, round(by.views.crop * length))
    pace = _log_uniform(by, fastest, count).clip(max=(length - 1) / (steps - 1))
    first = by.rng.random((count, 1)) * (length - 1 - pace * (steps - 1))
    return _sample(windows, first + pace * np.arange(steps))


def crop(windows: Tensor, by: Augmenter) -> Tensor:
    return _excerpt(windows, by, 1.0)


def speed(windows: Tensor, by: Augmenter) -> Tensor:
    """Plays a crop faster or slower, for another cadence."""
    return _excerpt(windows, by, by.views.speed)


_BUILT_IN = {
    "noise": noise,
    "scaling": scaling,
    "rotation": rotation,
    "negation": negation,
    "flip": flip,
    "permutation": permutation,
    "warp": warp,
    "shuffle": shuffle,
    "mask": mask,
    "crop": crop,
    "speed": speed,
    "amplitude": amplitude,
}
VIEWS: Registry[Callable[[Tensor, Augmenter], Tensor]] = Registry("views", _BUILT_IN)
