"""Fixed features of movement. They need no training, so they cost no privacy budget.

Every feature is a function of one window, with a typical magnitude of about a half, so that one
public clipping bound suits them all.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_BAND_CENTRES = (0.5, 0.8, 1.15, 1.5, 1.85, 2.25, 2.8, 3.6, 5, 7, 11, 18)  # Hz
_STILL = 0.03  # g. Keeps sensor noise from being normalised into a gait.


def length(vectors: Tensor) -> Tensor:
    """Returns the norm over the last axis. `vector_norm` is slow over an axis of three."""
    return (vectors * vectors).sum(-1).sqrt()


def gravity(acc: Tensor) -> Tensor:
    """Maps (windows, time, 3) to the unit direction of each window's mean, (windows, 1, 3)."""
    return functional.normalize(acc.mean(1, keepdim=True), dim=2)


def split(vectors: Tensor, down: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the part along gravity, (windows, time), and the rest, (windows, time, 3)."""
    along = vectors @ down.mT
    return along[..., 0], vectors - along * down


@lru_cache(maxsize=16)
def _band_weights(samples: int, rate: float) -> Tensor:
    frequencies = np.fft.rfftfreq(samples, 1 / rate)
    triangles = [np.interp(frequencies, _BAND_CENTRES, peak) for peak in np.eye(len(_BAND_CENTRES))]
    return torch.tensor(np.stack(triangles, 1) * 16 / 3 / samples**2, dtype=torch.float32)


def _band_power(along: Tensor, across: Tensor, rate: float) -> Tensor:
    """Returns the power along gravity and across it, (windows, 2, bands)."""
    signals = torch.cat([along[:, None], across.mT], 1)
    spectra = torch.fft.rfft(signals * torch.hann_window(along.shape[1], device=along.device))
    power = (spectra.real**2 + spectra.imag**2) @ _band_weights(along.shape[1], rate).to(along)
    return torch.stack([power[:, 0], power[:, 1:].sum(1)], 1)


def _delayed(signal: Tensor, seconds: tuple[float, ...], rate: float) -> Tensor:
    """Maps (..., time) to (..., delays, time)."""
    return torch.stack([signal.roll(round(delay * rate), -1) for delay in seconds], -2)


def acceleration(acc: Tensor, rate: float, *, rich: bool) -> dict[str, Tensor]:
    """Describes (windows, time, 3) of acceleration in g, by named blocks of features."""
    down, motion = gravity(acc), acc - acc.mean(1, keepdim=True)
    vertical, horizontal = split(motion, down)
    signals = torch.stack([vertical, length(horizontal), length(acc)], 1)
    signals = signals - signals.mean(2, keepdim=True)
    spread = signals.square().mean(2, keepdim=True).sqrt()
    power = _band_power(vertical, horizontal, rate)
    shapes = signals / (spread + _STILL)
    skew = ((shapes**3).mean(2) / 2).tanh() / 2
    # A small private cohort cannot afford to learn correlations, so the plain ones are taken out
    # here: all bands rise together with vigour, and orientation tells postures apart, not gaits.
    bands = power.flatten(1) ** 0.25
    vigour = bands.mean(1, keepdim=True)
    stillness = torch.sigmoid((0.15 - vigour) * 40)
    # Large only while an axis is all but vertical, so that a linear head can take a half-way tilt
    # for another posture.
    posture = 0.75 * stillness * down[:, 0] ** 8
    if not rich:
        excess = bands - vigour
        return {"posture": posture, "band_excess": excess, "vigour": vigour, "skew": skew[:, 0]}
    return {
        "posture": posture,
        "tilt": down.abs(),
        "band": bands,
        "spread": spread.sqrt(),
        "skew": skew,
        "band_share": (power / (power.sum(2, keepdim=True) + 1e-3)).sqrt(),
        "leaning": _leaning(acc),
        **_waveform(shapes[:, ::2], rate),
    }


def _leaning(acc: Tensor) -> Tensor:
    """Measures how each axis tips from the first quarter to the last, whichever end is up."""
    quarter = acc.shape[1] // 4
    ends = torch.stack([acc[:, :quarter].mean(1), acc[:, -quarter:].mean(1)], 1)
    first, last = functional.normalize(ends, dim=2).abs().unbind(1)
    return last - first


def _waveform(shapes: Tensor, rate: float) -> dict[str, Tensor]:
    """Measures how lopsided the steps are in time, in which stairs up differ from stairs down.

    `shapes` is (windows, 2, time): the standardised vertical motion, and the total.
    """
    changes = shapes[:, :, None] - _delayed(shapes, (0.02, 0.06, 0.12, 0.24), rate)
    vertical, total = shapes.unbind(1)
    delays = (-0.32, -0.22, -0.14, -0.08, -0.04, 0.0, 0.04, 0.08, 0.14, 0.22, 0.32)
    return {
        "asymmetry": ((changes**3).mean(3) / 4).tanh(),
        "phase": _delayed(vertical - total, delays, rate) @ total[..., None] / shapes.shape[2],
    }


def rotation(gyro: Tensor, acc: Tensor | None, rate: float, *, rich: bool) -> dict[str, Tensor]:
    """Describes (windows, time, 3) of rotation in rad/s, split by the gravity in `acc` if given."""
    down = torch.zeros_like(gyro[:, :1]) if acc is None else gravity(acc.nan_to_num())
    turning, swinging = split(gyro / 2, down)
    compact = {
        "turn": turning.mean(1).abs().sqrt(),
        "turn_spread": turning.std(1).sqrt(),
        "swing": length(swinging).mean(1).sqrt(),
    }
    if not rich:
        return compact
    mean = swinging.mean(1)
    power = _band_power(turning - turning.mean(1, keepdim=True), swinging - mean[:, None], rate)
    return compact | {
        "signed_tipping": mean.tanh(),
        "tipping": length(mean).sqrt(),
        "swing_spread": swinging.std(1).sqrt(),
        "band": power**0.25,
    }
