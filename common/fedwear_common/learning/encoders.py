"""Encoders map (windows, time, channels) to (windows, width).

None has BatchNorm, so a window's embedding never depends on its batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from math import ceil, prod

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwear_common.learning.convolution import Depthwise, TimeConv, as_image, as_signal
from fedwear_common.learning.plugin_encoder import build_plugin
from fedwear_common.plugins import Registry
from fedwear_common.settings.schema import INVARIANT_ENCODER, Inputs
from fedwear_common.signals import invariants, motion
from fedwear_common.signals.sensors import SENSORS, SensorName, channel_count, columns

_PIECE = 20_000  # Samples through the layers at once in training: activations stay in cache.
_COINS = 2**22
_INVARIANT_RATE = 25.0  # Hz. Body movement has little above half of this.


@lru_cache(maxsize=2)
def _coins(share: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    kept = torch.rand(_COINS, generator=torch.Generator().manual_seed(0)) >= share
    return (kept / (1 - share)).to(device, dtype)


class Dropout(nn.Dropout):
    """Reads its mask from a random place in one long one. Drawing it would take as long as the
    convolutions do."""

    def mask(self, shape: Sequence[int], like: Tensor) -> Tensor:
        coins, size = _coins(self.p, like.dtype, like.device), prod(shape)
        if 2 * size > _COINS:
            return functional.dropout(like.new_ones(shape), self.p)
        first = int(torch.randint(_COINS - size, ()))
        return coins[first : first + size].view(shape)

    def forward(self, input: Tensor) -> Tensor:
        return input * self.mask(input.shape, input) if self.training else input


class Normalise(nn.Module):
    """Normalises each window over all its steps and channels."""

    def forward(self, signal: Tensor) -> Tensor:
        return functional.layer_norm(signal, signal.shape[1:])


class Halve(nn.Module):
    def forward(self, signal: Tensor) -> Tensor:
        return as_signal(functional.max_pool2d(as_image(signal), (1, 2), ceil_mode=True))


class OverTime(nn.Module):
    def __init__(self, *, mean: bool, maximum: bool) -> None:
        super().__init__()
        self.mean, self.maximum = mean, maximum

    def forward(self, signal: Tensor) -> Tensor:
        pooled = [signal.mean(1)] if self.mean else []
        if self.maximum:
            peak = functional.max_pool2d(as_image(signal), (1, signal.shape[1]))
            pooled.append(peak.flatten(1))
        return torch.cat(pooled, 1).float() if self.training else torch.cat(pooled, 1)


class AlongGravity(nn.Module):
    """Turns each vector sensor into three signals that no rotation of the device changes."""

    def __init__(self, sensors: Sequence[SensorName], *, keep_raw: bool) -> None:
        super().__init__()
        self.columns, self.keep_raw = columns(sensors), keep_raw
        vectors = sum(SENSORS[name].is_vector for name in sensors)
        self.channels = channel_count(sensors) + 3 * vectors * keep_raw

    def forward(self, windows: Tensor) -> Tensor:
        down = motion.gravity(windows[..., self.columns["acc"]])
        parts = []
        for name, place in self.columns.items():
            signal = windows[..., place]
            if self.keep_raw or not SENSORS[name].is_vector:
                parts.append(signal)
            if SENSORS[name].is_vector:
                size = motion.length(signal)
                if name == "acc":
                    signal, size = signal - signal.mean(1, keepdim=True), size - 1
                along, across = motion.split(signal, down)
                parts.append(torch.stack([along, motion.length(across), size], 2))
        return torch.cat(parts, 2)


class InvariantSignals(nn.Module):
    """Gives the same ten signals at 25 Hz, whatever the rate, with or without a gyroscope.

    It takes scaled acceleration, then rotation if there is any. A missing gyroscope reads zero.
    """

    channels = invariants.OF_ACCELERATION + invariants.OF_ROTATION

    def __init__(self, sensors: Sequence[SensorName], rate: float) -> None:
        super().__init__()
        self.spreads, self.rate = [SENSORS[name].spread for name in sensors], rate

    def forward(self, windows: Tensor) -> Tensor:
        samples = max(4, round(windows.shape[1] * _INVARIANT_RATE / self.rate))
        signal = invariants.decimate(windows.mT, windows.shape[1] // samples)
        if signal.shape[2] != samples:
            signal = functional.interpolate(signal, samples, mode="linear")
        acc, *gyro = (v * s for v, s in zip(signal.split(3, 1), self.spreads, strict=True))
        signals = invariants.invariant_signals(acc, gyro[0] if gyro else None)
        return functional.pad(signals.mT, (0, self.channels - signals.shape[1])).contiguous()


class SquareRoot(nn.Module):
    """Evens out mean activations, most of which are near zero and a few large."""

    def forward(self, values: Tensor) -> Tensor:
        return (values + 1e-4).sqrt()


def _invariant(channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for filters, kernel, stride in (48, 5, 1), (64, 5, 2), (96, 3, 2), (256, 1, 1):
        layers += [TimeConv(channels, filters, kernel, stride, kernel // 2), nn.ReLU(True)]
        channels = filters
    return [*layers, OverTime(mean=True, maximum=False), SquareRoot()]


def _strided(channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for filters, kernel in (32, 9), (64, 5), (64, 5), (96, 5):
        layers += [TimeConv(channels, filters, kernel, 2, kernel // 2), Normalise(), nn.ReLU(True)]
        channels = filters
    return [*layers, OverTime(mean=True, maximum=True)]


def _separable(channels: int) -> list[nn.Module]:
    """Depthwise-separable convolutions (Howard et al. 2017): an eighth of `strided`."""
    layers: list[nn.Module] = [TimeConv(channels, 24, 9, 2, 4), Normalise(), nn.ReLU(True)]
    for inputs, filters in (24, 40), (40, 48), (48, 64):
        layers += [
            Depthwise(inputs, 7),
            TimeConv(inputs, filters, 1, 1, 0),
            Normalise(),
            nn.ReLU(True),
        ]
    return [*layers, OverTime(mean=True, maximum=True)]


def _paper(channels: int) -> list[nn.Module]:
    """Tang et al. 2020, arXiv 2011.11542."""
    layers: list[nn.Module] = []
    for filters, kernel in (32, 24), (64, 16), (96, 8):
        layers += [TimeConv(channels, filters, kernel, 1, 0), nn.ReLU(True), Dropout(0.1)]
        channels = filters
    return [*layers, OverTime(mean=False, maximum=True)]


def _pooled(channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for filters, kernel in (64, 7), (128, 5), (128, 3):
        layers += [TimeConv(channels, filters, kernel, 1, kernel // 2), Normalise(), nn.ReLU(True)]
        layers.append(Halve())
        channels = filters
    return [*layers[:-1], OverTime(mean=True, maximum=False), nn.Linear(channels, 64)]


class Nothing(nn.Module):
    """Stands in for the encoder of a model on fixed features alone."""

    def forward(self, windows: Tensor) -> Tensor:
        return windows.new_zeros(windows.shape[0], 0)


@dataclass(frozen=True)
class BuiltIn:
    """One of fedwear's own encoders.

    Attributes:
        layers: Builds its layers for a number of channels.
        stride: The samples between the steps that it pools.
        shortest: The fewest samples that it takes.
    """

    layers: Callable[[int], list[nn.Module]]
    width: int
    stride: int
    shortest: int = 2


ENCODERS: Registry[BuiltIn | Callable[[int], nn.Module]] = Registry(
    "encoders",
    {
        INVARIANT_ENCODER: BuiltIn(_invariant, 256, stride=4),
        "strided": BuiltIn(_strided, 192, stride=16),
        "paper": BuiltIn(_paper, 96, stride=1, shortest=46),
        "pooled": BuiltIn(_pooled, 64, stride=4),
        "separable": BuiltIn(_separable, 128, stride=16),
        "none": BuiltIn(lambda channels: [Nothing()], 0, stride=1),
    },
)


def _through(layers: Sequence[nn.Module], signal: Tensor) -> Tensor:
    return reduce(lambda values, layer: layer(values), layers, signal)


class Encoder(nn.Sequential):
    """Maps scaled windows, (windows, time, channels), to embeddings, (windows, width).

    In training, a built-in encoder's convolutions compute in `precision`.
    """

    def __init__(
        self, name: str, inputs: Inputs, sensors: Sequence[SensorName], window: int, rate: float
    ) -> None:
        front: list[AlongGravity | InvariantSignals] = []
        if name == INVARIANT_ENCODER:
            front = [InvariantSignals(sensors, rate)]
        elif inputs != "raw" and "acc" in sensors and name != "none":
            front = [AlongGravity(sensors, keep_raw=inputs == "both")]
        channels = front[0].channels if front else channel_count(sensors)
        if isinstance(entry := ENCODERS[name], BuiltIn):
            body, width = entry.layers(channels), entry.width
        else:
            plugin, width = build_plugin(name, entry, channels, window)
            body = [plugin]
        super().__init__(*front, *body)
        self.built_in = entry if isinstance(entry, BuiltIn) else None
        self.width, self.channels, self.precision = width, channels, torch.float32
        self._front, self._body = front, body

    def layers(self) -> list[nn.Module]:
        """Returns the layers that have weights, from the input on. They are what can be frozen."""
        body = self._body
        # A plug-in's layers are the first level of its modules that has several.
        while len(body) == 1 and not list(body[0].parameters(recurse=False)):
            body = [child for child in body[0].children() if list(child.parameters())]
        return [layer for layer in body if list(layer.parameters())]

    def signals(self, windows: Tensor) -> Tensor:
        """Returns what the first convolution sees, (windows, time, self.channels)."""
        return _through(self._front, windows)

    def forward(self, input: Tensor) -> Tensor:
        signals = self.signals(input)
        if not (self.training and self.built_in):
            return _through(self._body, signals)
        return torch.cat([self._pooled(piece) for piece in self._pieces(signals)])

    def steps(self, signals: Tensor, every: int) -> Tensor:
        """Returns (windows, steps, width): the embedding of one step in `every` samples."""
        if self.built_in is None:
            raise ValueError(
                "it needs an embedding of each step, which only built-in encoders give"
            )
        at = next(i for i, layer in enumerate(self._body) if isinstance(layer, OverTime))
        apart = every // self.built_in.stride
        steps = torch.cat([_through(self._body[:at], p)[:, ::apart] for p in self._pieces(signals)])
        embedded = _through(self._body[at:], steps.flatten(0, 1)[:, None])
        return embedded.view(*steps.shape[:2], -1)

    def _pieces(self, signals: Tensor) -> Sequence[Tensor]:
        count, length, _ = signals.shape
        pieces = min(count, ceil(count * length / _PIECE)) if signals.is_cpu else 1
        return signals.to(self.precision).tensor_split(pieces)

    def _pooled(self, signals: Tensor) -> Tensor:
        match self._body:
            case [
                *first,
                TimeConv(stride=1, padding=0) as last,
                nn.ReLU(),
                Dropout() as drop,
                OverTime(mean=False),
            ]:
                signal = _through(first, signals)
                shape = len(signal), signal.shape[1] - last.kernel + 1, last.out_features
                return torch.relu(last.peaks(signal, drop.mask(shape, signal)).float())
        return _through(self._body, signals)
