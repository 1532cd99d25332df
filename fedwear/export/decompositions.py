"""Torch's operators that ONNX lacks or runs slowly, in terms of those in `operators`.

Each takes torch's own arguments. One that returns None leaves the operator as it is.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor


def _rfft(signal: Tensor, *_: object) -> Tensor | None:
    if signal.ndim == 2:
        return None
    parts = torch.view_as_real(torch.fft.rfft(signal.reshape(-1, signal.shape[-1])))
    return torch.view_as_complex(parts.reshape(*signal.shape[:-1], -1, 2))


def _irfft(spectrum: Tensor, _dims: object, _scaling: object, length: int) -> Tensor:
    """The real part of the conjugate's transform. Each inner frequency stands for two."""
    frequency = torch.arange(spectrum.shape[-1])[:, None]
    weights = (2 - (2 * frequency % length == 0).float()) * torch.tensor([1, -1]) / length
    parts = torch.view_as_real(spectrum).reshape(-1, *weights.shape) * weights
    padded = torch.cat([parts, parts * 0], 1)[:, :length].contiguous()
    signal = torch.view_as_real(torch.fft.fft(torch.view_as_complex(padded)))[..., 0]
    return signal.reshape(*spectrum.shape[:-1], length)


def _pow(values: Tensor, exponent: float) -> Tensor:
    if exponent in (0.25, 0.5):
        return values.sqrt() ** (2 * exponent)
    if exponent >= 1 and exponent % 1 == 0:
        return values if exponent == 1 else values ** (exponent - 1) * values
    return (values.log() * exponent).exp()


def _norm(values: Tensor, order: float, dims: list[int], keepdim: bool = False) -> Tensor:
    powers = values if order == 2 else values.abs()
    return (powers**order).sum(dims, keepdim) ** (1 / order)


def _std(values: Tensor, dims: list[int], correction: float = 1, keepdim: bool = False) -> Tensor:
    squares = (values - values.mean(dims, keepdim=True)).square().sum(dims, keepdim)
    return (squares / (prod(values.shape[dim] for dim in dims) - correction)).sqrt()


def _nanmedian(values: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, None]:
    """The lower median. It is infinite, not NaN, where there are no values."""
    known = values == values
    ordered = values.where(known, torch.inf).sort(dim).values
    ranks = torch.ones(values.shape).cumsum(dim)
    middle = (2 * ranks - known.sum(dim, keepdim=True) - 0.5).abs() < 1
    return ordered.where(middle, 0).sum(dim, keepdim), None


def _transpose(values: Tensor, first: int, second: int) -> Tensor:
    dims = list(range(values.ndim))
    dims[first], dims[second] = dims[second], dims[first]
    return values.permute(dims)


def _nan_to_num(values: Tensor, *fills: float) -> Tensor:
    """Whatever is not finite gets NaN's fill: fedwear never asks for two."""
    return values.where(values.abs() < torch.inf, fills[0] if fills else 0)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "_fft_c2r": _irfft,
    "_fft_r2c": _rfft,
    "bmm": lambda left, right: torch.stack([a @ b for a, b in zip(left, right, strict=True)]),
    "expand": lambda x, size: x.view(size) if list(x.shape) == size else x * torch.ones(size),
    "linalg_vector_norm": _norm,
    "log1p": lambda x: (x + 1).log(),
    "mul": lambda left, right: left & right if left.dtype == torch.bool else None,
    "mv": lambda matrix, vector: (matrix @ vector[:, None])[:, 0],
    "nan_to_num": _nan_to_num,
    "nanmedian": _nanmedian,
    "nansum": lambda x, *how: x.where(x == x, 0).sum(*how),
    "ne": lambda left, right: (left == right).logical_not(),
    "pow": _pow,
    "rsub": lambda x, number: torch.tensor(number) - x,
    "select": lambda x, dim, index: x.narrow(dim, index, 1).squeeze(dim),
    "sort": lambda x, dim=-1, descending=False: x.topk(x.shape[dim], dim, descending),
    "std": _std,
    "sum": lambda x, *how: x.float().sum(*how) if x.dtype == torch.bool else None,
    "t": lambda x: x.transpose(0, -1),
    "transpose": _transpose,
    "unbind": lambda x, dim=0: [x.select(dim, index) for index in range(x.shape[dim])],
}
