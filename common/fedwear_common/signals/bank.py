"""A wide bank of fixed motion features, for heads that are fitted in closed form.

Most are the energies of random dilated filters, after ROCKET (Dempster et al. 2020). Their
logarithms need no thresholds, so nothing in the bank is fitted to anybody's data.
"""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedwear_common.signals.invariants import compress, decimate, device_axes, invariant_signals

_SLOWEST_RATE = 20  # Hz. A faster signal is decimated towards it.
_FEWEST_SAMPLES = 25
_TAPS = 9
_DILATIONS = (1, 2, 4, 8)
_SHORT = 40  # Samples. A shorter signal is padded, and filtered at every step.
_SHAPES = 4
_POSTURES = 96

Weights = NDArray[np.float32]


def _generator(*seed: int) -> np.random.RandomState:
    """Stored models depend on these draws. NumPy keeps only this generator's stream for good."""
    return np.random.RandomState(seed)


@lru_cache(maxsize=32)
def _filters(channels: int, samples: int, count: int) -> dict[int, Weights]:
    """Returns about `count` filters of zero mean and unit norm, on one to three channels each."""
    rng, filters = _generator(channels, count), {}
    dilations = [d for d in _DILATIONS if d == 1 or (_TAPS - 1) * d < 0.7 * samples]
    shares = np.array(dilations) ** -0.5
    for dilation, share in zip(dilations, shares / shares.sum(), strict=True):
        taps = rng.standard_normal((round(count * share), channels, 1, _TAPS))
        ranks = rng.random_sample((len(taps), channels, 1, 1)).argsort(1)
        used = ranks < rng.choice([1, 1, 2, 3], (len(taps), 1, 1, 1))
        taps = (taps - taps.mean(3, keepdims=True)) * used
        taps /= np.sqrt((taps**2).sum((1, 2, 3), keepdims=True))
        filters[dilation] = taps.astype(np.float32)
    return filters


def _constant(values: NDArray[np.floating], like: Tensor) -> Tensor:
    return torch.from_numpy(values).to(like)


def _energies(signals: Tensor, count: int, *, one_sided: bool = False) -> Tensor:
    """Returns each filter's log mean response. A `one_sided` one tells a push from a pull."""
    _, channels, samples = signals.shape
    image = signals[:, :, None].contiguous(memory_format=torch.channels_last)
    energies = []
    for dilation, taps in _filters(channels, samples, count).items():
        # An odd stride meets every phase of each dilation.
        stride, padding = (1, _TAPS // 2 * dilation) if samples < _SHORT else (3, 0)
        geometry = (1, stride), (0, padding), (1, dilation)
        response = functional.conv2d(image, _constant(taps, image), None, *geometry)
        energies.append((response.relu().square() if one_sided else response.abs()).mean((2, 3)))
    return (torch.cat(energies, 1) + (1e-5 if one_sided else 0.003)).log()


def _course(signals: Tensor) -> Tensor:
    """Returns the first cosine coefficients: the level, the drift and the slowest turns."""
    samples = signals.shape[2]
    waves = np.cos(np.pi * np.outer(np.arange(samples) + 0.5, np.arange(_SHAPES)) / samples)
    return signals @ _constant(waves / samples, signals)


def _distribution(signals: Tensor) -> dict[str, Tensor]:
    """Describes how each signal's values are spread, and how the signals vary together."""
    _, channels, samples = signals.shape
    centred = signals - signals.mean(2, keepdim=True)
    spread = centred.square().mean(2, keepdim=True).sqrt() + 0.02
    unit = centred / spread
    shares = [(2 * (unit - level)).clamp(-1, 1).mean(2) for level in (-1, 0, 1)]
    rows, columns = np.triu_indices(channels, 1)
    pairs = torch.from_numpy(rows * channels + columns).to(signals.device)
    return {
        "range": torch.stack([signals.amin(2), signals.amax(2), spread[..., 0]], 2),
        "shares": torch.stack(shares, 2),
        "correlation": (unit @ unit.mT / samples).flatten(1).index_select(1, pairs),
    }


@lru_cache(maxsize=1)
def _posture_weights(inputs: int) -> tuple[Weights, Weights]:
    rng = _generator(inputs)
    weights = rng.standard_normal((inputs, _POSTURES))
    weights *= 0.7 * (rng.random_sample(weights.shape) < 0.4)
    return weights.astype(np.float32), rng.standard_normal(_POSTURES).astype(np.float32)


def _postures(acc: Tensor) -> Tensor:
    """Returns random smooth units on where each axis points, and how far it strays."""
    level, drift = _course(acc)[..., :2].unbind(2)
    ends = compress(torch.cat([acc.amin(2), acc.amax(2)], 1)) / 3
    summary = torch.cat([2 * level, 3 * drift, ends], 1)
    weights, biases = _posture_weights(summary.shape[1])
    return (summary @ _constant(weights, acc) + _constant(biases, acc)).tanh()


def bank_features(acc: Tensor, gyro: Tensor | None, rate: float) -> dict[str, Tensor]:
    """Computes the bank's blocks of features, each (windows, ...).

    Only the blocks whose names begin with `signed` change when the device is turned upside down.

    Args:
        acc: (windows, time, 3) in g.
        gyro: (windows, time, 3) in rad/s, or None. Both must be finite.
        rate: The sampling rate in Hz.
    """
    factor = min(int(rate // _SLOWEST_RATE), acc.shape[1] // _FEWEST_SAMPLES)
    acc = decimate(acc.mT, factor)
    gyro = None if gyro is None else decimate(gyro.mT, factor)
    invariant, upright = invariant_signals(acc, gyro), device_axes(acc, gyro, upright=True)
    signed = device_axes(acc, gyro, upright=False)
    moving, swaying = (axes - axes.mean(2, keepdim=True) for axes in (upright, signed))
    return {
        "invariant_energy": _energies(invariant, 16 * invariant.shape[1]),
        "axis_energy": _energies(moving, 36 * moving.shape[1]),
        "invariant_course": _course(invariant),
        "axis_course": compress(_course(upright)),
        **_distribution(torch.cat([invariant, compress(moving)], 1)),
        "signed_course": compress(_course(signed)),
        "signed_energy": _energies(swaying, 16 * swaying.shape[1], one_sided=True),
        "signed_posture": _postures(acc),
    }
