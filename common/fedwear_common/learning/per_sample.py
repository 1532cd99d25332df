"""Per-sample gradients, from Opacus's table of samplers.

Opacus's `GradSampleModule` also computes each layer's batch gradient, which DP-SGD throws away.
Here the backward pass stops at the layers' outputs, and each layer's sampler does the rest.
`opacus.grad_sample.register_grad_sampler` adds a layer to the table.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from typing import Any, cast

import torch
from opacus.grad_sample import GradSampleModule, compute_linear_grad_sample, register_grad_sampler
from opacus.layers import DPGRU, DPLSTM, DPRNN
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedwear_common.learning.convolution import Depthwise, TimeConv
from fedwear_common.learning.plugin_encoder import PluginEncoder

Gradients = dict[nn.Parameter, Tensor]
_SAMPLERS = GradSampleModule.GRAD_SAMPLERS
_RECURRENT = {nn.GRU: DPGRU, nn.LSTM: DPLSTM, nn.RNN: DPRNN}

# glibc keeps freed memory only up to twice the largest block that it has seen freed, of at most
# 32 MiB. Showing it such a block saves faulting every batch's gradients in afresh.
torch.empty(2**25 - 2**16, dtype=torch.uint8)


def per_sample_gradients(
    model: nn.Module, weights: list[nn.Parameter], losses: Callable[[], Tensor]
) -> list[Tensor]:
    """Returns a (samples, size) block for each of the weights, which alone require gradients.

    Args:
        losses: Runs the model on a batch, and returns each sample's loss.
    """
    with ExitStack() as stack:
        for plugin in [each for each in model.modules() if isinstance(each, PluginEncoder)]:
            stack.callback(setattr, plugin, "module", plugin.module)
            plugin.module = _with_opacus_recurrence(plugin.module).train(plugin.training)
        gradients, count = _run_samplers(list(_sampled_layers(model)), losses)
    # A weight that the forward pass did not use has no gradient.
    return [
        gradients[w].reshape(count, -1) if w in gradients else w.new_zeros(count, w.numel())
        for w in weights
    ]


def _sampled_layers(module: nn.Module) -> Iterator[nn.Module]:
    trained = tuple(weight.requires_grad for weight in module.parameters())
    if isinstance(module, PluginEncoder) and any(trained) and _table_suffices(module, trained):
        yield from _sampled_layers(module.module)
    elif type(module) in _SAMPLERS:
        yield from [module] * any(trained)
    else:
        for child in module.children():
            yield from _sampled_layers(child)


def _run_samplers(layers: list[nn.Module], losses: Callable[[], Tensor]) -> tuple[Gradients, int]:
    """Returns the layers' per-sample gradients, and the number of samples."""
    calls: list[tuple[nn.Module, list[Tensor], Tensor]] = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        calls.append((layer, [each.detach() for each in inputs], output))
        return output.clone()  # The next layer may work in place.

    with ExitStack() as hooks:
        for layer in dict.fromkeys(layers):
            hooks.enter_context(layer.register_forward_hook(note))
        each = losses()
    backprops = torch.autograd.grad(each.sum(), [call[2] for call in calls], allow_unused=True)
    gradients: Gradients = {}
    for (layer, inputs, _), backprop in zip(calls, backprops, strict=True):
        if backprop is not None:
            with _products_in(_fastest_exact_precision()):
                sampled = _SAMPLERS[type(layer)](layer, inputs, backprop)
            for weight, own in sampled.items():  # A recurrent layer runs once for each step.
                gradients[weight] = gradients[weight] + own if weight in gradients else own
    return gradients, len(each)


@lru_cache(maxsize=4)
def _with_opacus_recurrence(module: nn.Module) -> nn.Module:
    """Returns a twin on the very same weights, whose recurrent layers are Opacus's own."""
    if type(module) in _RECURRENT:
        options = ("num_layers", "bias", "batch_first", "dropout", "bidirectional", "nonlinearity")
        given = {name: getattr(module, name) for name in options if hasattr(module, name)}
        twin: nn.Module = _RECURRENT[type(module)](module.input_size, module.hidden_size, **given)
        for path, name in cast(Any, twin).old_to_new.items():
            cell, _, own = path.rpartition(".")
            for holder, key in (twin.get_submodule(cell), own), (twin, name):
                setattr(holder, key, module.get_parameter(name))
        return twin
    shared: dict[int, Any] = {id(each): each for each in (*module.parameters(), *module.buffers())}
    for layer in module.modules():
        if type(layer) in _RECURRENT:
            shared[id(layer)] = _with_opacus_recurrence(layer)
    return copy.deepcopy(module, shared)


@lru_cache(maxsize=4)
def _table_suffices(plugin: PluginEncoder, trained: tuple[bool, ...]) -> bool:
    """Says whether the samplers of a plug-in's layers give its true per-sample gradients.

    They do not if a layer lacks one, as attention does, or if a layer's first axis is not the
    batch. Their rows would then mix samples, and clipping them would bound nothing.
    """
    weights = [weight for weight in plugin.parameters() if weight.requires_grad]
    generator = torch.Generator().manual_seed(0)
    signals = torch.randn(3, *plugin.shape, generator=generator).to(weights[0])

    def losses(batch: Tensor) -> Tensor:
        return plugin.forward(batch).sin().sum(1)

    with suppress(Exception):  # A sampler fails in its own way on axes that it does not expect.
        found, _ = _run_samplers(list(_sampled_layers(plugin.module)), lambda: losses(signals))
        for index, alone in enumerate(signals.split(1)):
            exact = torch.autograd.grad(losses(alone).sum(), weights)
            slack = 1e-5 * max(float(each.norm()) for each in exact)
            for weight, true in zip(weights, exact, strict=True):
                error = (found[weight].reshape(3, *weight.shape)[index] - true).norm()
                if not error <= 1e-3 * true.norm() + slack:
                    return False
        return True
    return False


def _sample_plugin(layer: PluginEncoder, inputs: list[Tensor], backprops: Tensor) -> Gradients:
    """Runs each sample through the whole encoder alone, as Opacus does for an unknown layer."""
    named = {name: weight for name, weight in layer.named_parameters() if weight.requires_grad}

    def pull(weights: dict[str, Tensor], signal: Tensor, backprop: Tensor) -> Tensor:
        embedded: Tensor = torch.func.functional_call(layer, weights, signal[None])
        return embedded[0] @ backprop

    with sdpa_kernel(SDPBackend.MATH):  # The fused kernels cannot be mapped over samples.
        detached = {name: weight.detach() for name, weight in named.items()}
        found = torch.vmap(torch.func.grad(pull), (None, 0, 0))(detached, inputs[0], backprops)
    return {weight: found[name].detach() for name, weight in named.items()}


def _sample_time_conv(layer: TimeConv, inputs: list[Tensor], backprops: Tensor) -> Gradients:
    """Treats a convolution as the linear layer that it is on patches, which unfolds quickly."""
    patches = layer.patches(inputs[0]).contiguous()
    gradients: Gradients = compute_linear_grad_sample(layer, [patches], backprops)
    return gradients


def _sample_depthwise(layer: Depthwise, inputs: list[Tensor], backprops: Tensor) -> Gradients:
    size = layer.kernel_size[1]
    patches = functional.pad(inputs[0], (0, 0, size // 2, size // 2)).unfold(1, size, 2)
    return {cast(nn.Parameter, layer.weight): (patches * backprops[..., None]).sum(1)}


register_grad_sampler(PluginEncoder)(_sample_plugin)
register_grad_sampler(TimeConv)(_sample_time_conv)
register_grad_sampler(Depthwise)(_sample_depthwise)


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
