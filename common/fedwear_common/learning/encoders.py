"""Encoders: (windows, time, channels) to (windows, width).

None has BatchNorm, so a window's embedding never depends on its batch. All tensors stay
channels-last, the layout in which oneDNN needs no copies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwear_common.settings import EncoderName, Inputs
from fedwear_common.signals import motion
from fedwear_common.signals.sensors import SENSORS, SensorName, channel_count, columns


def _as_image(signal: Tensor) -> Tensor:
    return signal[:, None].permute(0, 3, 1, 2)


def _as_signal(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1)[:, 0]


class TimeConv(nn.Linear):
    """A convolution over time, stored as the linear layer that it applies to each patch."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> None:
        super().__init__(inputs * kernel, outputs)
        self.kernel, self.stride, self.padding = kernel, stride, padding
        nn.init.kaiming_normal_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight.view(self.out_features, 1, self.kernel, -1).permute(0, 3, 1, 2)
        stride, padding = (1, self.stride), (0, self.padding)
        return _as_signal(functional.conv2d(_as_image(input), weight, self.bias, stride, padding))

    def patches(self, signal: Tensor) -> Tensor:
        """(windows, steps, kernel * channels), as overlapping views."""
        flat = functional.pad(signal, (0, 0, self.padding, self.padding)).flatten(1)
        return flat.unfold(1, self.in_features, self.stride * signal.shape[2])


class Depthwise(nn.Conv2d):
    """Filters each channel alone, and halves the length."""

    def __init__(self, channels: int, kernel: int) -> None:
        padding = 0, kernel // 2
        super().__init__(
            channels, channels, (1, kernel), (1, 2), padding, groups=channels, bias=False
        )

    def forward(self, input: Tensor) -> Tensor:
        return _as_signal(super().forward(_as_image(input)))


class Normalise(nn.Module):
    """Each window over all its steps and channels."""

    def forward(self, signal: Tensor) -> Tensor:
        return functional.layer_norm(signal, signal.shape[1:])


class Halve(nn.Module):
    def forward(self, signal: Tensor) -> Tensor:
        return _as_signal(functional.max_pool2d(_as_image(signal), (1, 2), ceil_mode=True))


class OverTime(nn.Module):
    def __init__(self, *, mean: bool, maximum: bool) -> None:
        super().__init__()
        self.mean, self.maximum = mean, maximum

    def forward(self, signal: Tensor) -> Tensor:
        pooled = [signal.mean(1)] if self.mean else []
        if self.maximum:
            peak = functional.max_pool2d(_as_image(signal), (1, signal.shape[1]))
            pooled.append(peak.flatten(1))
        return torch.cat(pooled, 1)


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
        layers += [TimeConv(channels, filters, kernel, 1, 0), nn.ReLU(), nn.Dropout(0.1)]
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
    """For a model on fixed features alone."""

    def forward(self, windows: Tensor) -> Tensor:
        return windows.new_zeros(len(windows), 0)


@dataclass(frozen=True)
class EncoderKind:
    layers: Callable[[int], list[nn.Module]]
    width: int
    shortest: int = 2


ENCODERS: dict[EncoderName, EncoderKind] = {
    "strided": EncoderKind(_strided, 192),
    "paper": EncoderKind(_paper, 96, shortest=46),
    "pooled": EncoderKind(_pooled, 64),
    "separable": EncoderKind(_separable, 128),
    "none": EncoderKind(lambda channels: [Nothing()], 0),
}


def build_encoder(
    name: EncoderName, inputs: Inputs, sensors: Sequence[SensorName]
) -> nn.Sequential:
    if inputs == "raw" or "acc" not in sensors or name == "none":
        return nn.Sequential(*ENCODERS[name].layers(channel_count(sensors)))
    front = AlongGravity(sensors, keep_raw=inputs == "both")
    return nn.Sequential(front, *ENCODERS[name].layers(front.channels))
