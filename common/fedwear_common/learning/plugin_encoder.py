"""A user's encoder: any `nn.Module` from (batch, channels, time) to (batch, width)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fedwear_common.errors import InputError

_MOST_WIDTH, _MOST_WEIGHTS = 4096, 2**23


class PluginEncoder(nn.Module):
    """Gives the user's `module` its signals, which are (windows, time, channels) here."""

    def __init__(self, module: nn.Module, window: int, channels: int) -> None:
        super().__init__()
        self.module, self.shape = module, (window, channels)

    def forward(self, signals: Tensor) -> Tensor:
        embedded: Tensor = self.module(signals.transpose(1, 2).contiguous())
        return embedded


def build_plugin(
    name: str, factory: Callable[[int], nn.Module], channels: int, window: int
) -> tuple[PluginEncoder, int]:
    """Returns the encoder and its width, after trying it on invented windows.

    Raises:
        InputError: It cannot be built or run, or a window's embedding depends on its batch.
    """
    try:
        encoder = PluginEncoder(factory(channels), window, channels)
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            return encoder, _checked_width(encoder, channels, window)
    except Exception as error:  # It is the plug-in's own code that runs.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or repr(error)
        raise InputError(
            f"The encoder {name!r} cannot be used on {channels} channels of {window} samples: "
            f"{cause}. Correct it, or change model.encoder or data.window."
        ) from error


def _checked_width(encoder: PluginEncoder, channels: int, window: int) -> int:
    for layer in encoder.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) or getattr(
            layer, "track_running_stats", False
        ):
            raise ValueError(
                f"{type(layer).__name__} mixes the windows of a batch, so use GroupNorm instead"
            )
    generator = torch.Generator().manual_seed(0)
    signals, others = torch.randn(2, 3, window, channels, generator=generator)
    embedded = encoder.eval()(signals)
    if not (isinstance(embedded, Tensor) and embedded.ndim == 2 and len(embedded) == 3):
        raise ValueError("it must return one tensor of shape (batch, width)")
    weights = sum(weight.numel() for weight in encoder.parameters())
    if not (0 < embedded.shape[1] <= _MOST_WIDTH and weights <= _MOST_WEIGHTS):
        raise ValueError(f"its width is at most {_MOST_WIDTH}, and its weights {_MOST_WEIGHTS}")
    for training in True, False:
        for kept in range(3):
            changed = 3 * others + 1
            changed[kept] = signals[kept]
            before, after = (_seeded(encoder.train(training), b)[kept] for b in (signals, changed))
            if not (before.isfinite().all() and torch.allclose(before, after, 1e-4, 1e-5)):
                raise ValueError("it mixes the windows of a batch, or its output is not finite")
    return embedded.shape[1]


def _seeded(encoder: PluginEncoder, signals: Tensor) -> Tensor:
    torch.default_generator.manual_seed(0)  # Dropout then draws the same masks.
    return encoder.forward(signals)
