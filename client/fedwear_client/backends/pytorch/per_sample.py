"""Per-sample gradients from Opacus's sampler, without its wrapper.

`GradSampleModule` also computes each layer's batch gradient, which DP-SGD throws away, and unfolds
convolutions slowly. Here the backward pass stops at the layers' outputs, and a convolution is
handed to Opacus as the linear layer that it is on patches.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from opacus.grad_sample import compute_linear_grad_sample
from torch import Tensor, nn
from torch.nn import functional

from fedwear_common.learning.convolution import Depthwise, TimeConv

# glibc keeps freed memory only up to twice the largest block that it has seen freed, of at most
# 32 MiB. Showing it such a block saves faulting every batch's gradients in afresh.
torch.empty(2**25 - 2**16, dtype=torch.uint8)


@contextmanager
def _products_in(precision: str) -> Iterator[None]:
    products: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, precision
    try:
        yield
    finally:
        products.fp32_precision = before


@cache
def _fastest_exact_precision() -> str:
    """Allowing bf16 is torch's only way to send float32 products to oneDNN, which is twice as fast
    as MKL on AMD. Most processors then still compute in float32; one that rounds is not asked."""
    probe = torch.full((8, 64, 64), 1 + 2**-12)
    with _products_in("bf16"):
        return "bf16" if (probe.mT @ probe > 64).all() else "ieee"


def per_sample_gradients(
    model: nn.Module, weights: list[nn.Parameter], losses: Callable[[], Tensor]
) -> list[Tensor]:
    """A (samples, size) block for each weight. `losses` runs each trainable layer once."""
    seen: list[tuple[nn.Module, Tensor, Tensor]] = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear | Depthwise) and layer.weight.requires_grad:
                hooks.enter_context(
                    layer.register_forward_hook(lambda m, x, y: seen.append((m, x[0].detach(), y)))
                )
        total = losses().sum()
    backprops = torch.autograd.grad(total, [output for _, _, output in seen])
    gradients = {}
    for (layer, inputs, _), backprop in zip(seen, backprops, strict=True):
        if isinstance(layer, Depthwise):
            size = layer.kernel_size[1]
            patches = functional.pad(inputs, (0, 0, size // 2, size // 2)).unfold(1, size, 2)
            gradients[layer.weight] = (patches * backprop[..., None]).sum(1)
        else:
            patches = layer.patches(inputs).contiguous() if isinstance(layer, TimeConv) else inputs
            with _products_in(_fastest_exact_precision()):
                gradients.update(compute_linear_grad_sample(layer, [patches], backprop))
    return [gradients[weight].flatten(1) for weight in weights]
