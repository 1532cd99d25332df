"""Views of a motion window that do not depend on how the device is worn.

Signals here are (windows, channels, time). Acceleration is in g, and rotation in rad/s.
"""

import torch
from torch import Tensor
from torch.nn import functional

OF_ACCELERATION, OF_ROTATION = 5, 5
"""How many invariant signals each sensor gives."""
_USUAL_ROTATION = 3.0  # rad/s. It brings rotation to the size of acceleration.


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)


def _length(vectors: Tensor) -> Tensor:
    return (_dot(vectors, vectors) + 1e-10).sqrt()


def _delayed(signal: Tensor, samples: int) -> Tensor:
    return torch.cat([signal[..., :samples], signal[..., :-samples]], 2)


def _signed_root(product: Tensor) -> Tensor:
    return product / (product.abs() + 1e-4).sqrt()


def compress(signal: Tensor) -> Tensor:
    """Takes a signed logarithm, so that a tremor and a jump both fall in a useful range."""
    return signal.sign() * (1 + 10 * signal.abs()).log()


def decimate(signal: Tensor, factor: int) -> Tensor:
    """Averages each run of `factor` samples, and drops an incomplete last one."""
    return functional.avg_pool1d(signal, factor) if factor > 1 else signal


def invariant_signals(acc: Tensor, gyro: Tensor | None) -> Tensor:
    """Returns compressed signals that no rotation of the device changes.

    Each vector is split into its parts along and across gravity. The products keep what lengths
    alone lose: whether a movement keeps its direction, and how it lies to the axis of rotation.

    Args:
        acc: (windows, 3, time).
        gyro: (windows, 3, time), or None.

    Returns:
        (windows, signals, time): acceleration's signals, then rotation's if there is a gyroscope.
    """
    mean = acc.mean(2, keepdim=True)
    down, movement = mean / _length(mean), acc - mean
    vertical = _dot(movement, down)
    level = movement - vertical * down
    signals = [
        vertical,
        _length(level),
        _length(acc) - 1,
        _signed_root(_dot(level, _delayed(level, 2))),
        _length(level - _delayed(level, 1)),
    ]
    if gyro is not None:
        gyro = gyro / _USUAL_ROTATION
        turning = _dot(gyro, down)
        swinging = gyro - turning * down
        sideways = down.roll(-1, 1) * level.roll(1, 1) - down.roll(1, 1) * level.roll(-1, 1)
        signals += [
            turning,
            _length(swinging),
            _signed_root(_dot(level, swinging)),
            _signed_root(_dot(sideways, swinging)),
            _length(swinging - _delayed(swinging, 1)),
        ]
    return compress(torch.cat(signals, 1))


def device_axes(acc: Tensor, gyro: Tensor | None, *, upright: bool) -> Tensor:
    """Returns the device's own axes, (windows, 3 or 6, time), at like sizes.

    With `upright`, each axis is reversed where gravity points against it. Which axis moves still
    shows, but turning the device upside down or negating its acceleration changes nothing.
    """
    signs = torch.ones_like(acc[..., :1])
    if upright:
        signs = torch.where(acc.mean(2, keepdim=True) < 0, -signs, signs)
    if gyro is None:
        return acc * signs
    # Rotation about one axis changes its sense when exactly one of the other two is reversed.
    senses = signs.roll(1, 1) * signs.roll(2, 1) / _USUAL_ROTATION
    return torch.cat([acc * signs, gyro * senses], 1)
