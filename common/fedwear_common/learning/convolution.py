"""Convolutions over time, and quicker ways to their gradients.

Signals are (windows, time, channels): the layout in which oneDNN needs no copies.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def as_image(signal: Tensor) -> Tensor:
    return signal[:, None].permute(0, 3, 1, 2)


def as_signal(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1)[:, 0]


class TimeConv(nn.Linear):
    """A convolution over time, stored as the linear layer that it applies to each patch.

    It computes in the type of its input.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> None:
        super().__init__(inputs * kernel, outputs)
        self.kernel, self.stride, self.padding = kernel, stride, padding
        nn.init.kaiming_normal_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        if input.dtype == self.weight.dtype:
            return self.convolve(input, self.weight, self.bias)
        return _brief(input, self.weight.to(input), self.bias.to(input), self)

    def filters(self, weight: Tensor) -> Tensor:
        return weight.view(self.out_features, 1, self.kernel, -1).permute(0, 3, 1, 2)

    def convolve(self, signal: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        geometry = (1, self.stride), (0, self.padding)
        return as_signal(functional.conv2d(as_image(signal), self.filters(weight), bias, *geometry))

    def patches(self, signal: Tensor) -> Tensor:
        """Returns (windows, steps, kernel * channels), as overlapping views."""
        flat = functional.pad(signal, (0, 0, self.padding, self.padding)).flatten(1)
        return flat.unfold(1, self.in_features, self.stride * signal.shape[2])

    def peaks(self, signal: Tensor, keep: Tensor) -> Tensor:
        """`(self(signal) * keep).amax(1)`, for a stride of 1 and no padding."""
        return _peaks(signal, self.weight, self.bias, keep, self)


class Depthwise(nn.Conv2d):
    """Filters each channel alone, and halves the length."""

    def __init__(self, channels: int, kernel: int) -> None:
        padding = 0, kernel // 2
        super().__init__(
            channels, channels, (1, kernel), (1, 2), padding, groups=channels, bias=False
        )

    def forward(self, input: Tensor) -> Tensor:
        if input.dtype != self.weight.dtype and input.shape[1] < self.kernel_size[1]:
            # In bfloat16, oneDNN gives garbage as the weights' gradient for a very short signal.
            return self.forward(input.to(self.weight)).to(input)
        weight = self.weight if input.dtype == self.weight.dtype else self.weight.to(input)
        return as_signal(self._conv_forward(as_image(input), weight, None))


class _Brief(torch.autograd.Function):
    """In bfloat16, a matrix product gives the weights' gradient up to twice as fast as oneDNN's
    convolution does."""

    @staticmethod
    def forward(ctx: Any, signal: Tensor, weight: Tensor, bias: Tensor, layer: TimeConv) -> Tensor:
        ctx.save_for_backward(signal, weight)
        ctx.layer = layer
        # Autograd forbids changing a function's output in place if it knows it as a view.
        return layer.convolve(signal, weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (signal, weight), layer = ctx.saved_tensors, ctx.layer
        rows, of_signal = gradient.flatten(0, 1), None
        if ctx.needs_input_grad[0]:
            images = as_image(gradient), as_image(signal), layer.filters(weight)
            geometry = (1, layer.stride), (0, layer.padding), (1, 1), False, (0, 0), 1
            wanted = True, False, False
            of_signal = as_signal(
                torch.ops.aten.convolution_backward(*images, None, *geometry, wanted)[0]
            )
        return of_signal, rows.T @ layer.patches(signal).flatten(0, 1), rows.sum(0), None


class _Peaks(torch.autograd.Function):
    """One step of each filter reaches the maximum, so its gradients are short sums of rows."""

    @staticmethod
    def forward(
        ctx: Any, signal: Tensor, weight: Tensor, bias: Tensor, keep: Tensor, layer: TimeConv
    ) -> Tensor:
        weight = weight.to(signal)
        steps = as_image(layer.convolve(signal, weight, bias.to(signal)).mul_(keep))
        peaks, at = functional.max_pool2d_with_indices(steps, (1, steps.shape[3]))
        ctx.save_for_backward(signal, weight, at.flatten(1), keep.gather(1, as_signal(at))[:, 0])
        return peaks.flatten(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        signal, weight, at, keep = ctx.saved_tensors
        (count, length, channels), gradient = signal.shape, gradient * keep
        samples, taps = signal.reshape(-1, channels), weight.view(-1, channels)
        kernel = weight.shape[1] // channels
        first = at + length * torch.arange(count, device=at.device)[:, None]
        # (windows, taps): the sample that each tap of each filter met, and its gradient.
        met = (first[..., None] + torch.arange(kernel, device=at.device)).flatten(1)
        pulls = gradient.repeat_interleave(kernel, 1)
        of_weight = functional.embedding_bag(met.T, samples, mode="sum", per_sample_weights=pulls.T)
        of_signal = None
        if ctx.needs_input_grad[0]:
            order = met.flatten().int().argsort(stable=True)
            sizes = met.flatten().bincount(minlength=len(samples))
            of_signal = functional.embedding_bag(
                order % len(taps),
                taps,
                sizes.cumsum(0) - sizes,
                mode="sum",
                per_sample_weights=pulls.flatten()[order],
            ).view_as(signal)
        return of_signal, of_weight.view_as(weight), gradient.float().sum(0), None, None


_brief: Callable[..., Tensor] = _Brief.apply
_peaks: Callable[..., Tensor] = _Peaks.apply
