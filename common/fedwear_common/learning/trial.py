"""Tries a model and its losses on invented windows, so that one that cannot learn costs nothing.

A failure on real recordings must not show, so under DP it would only turn the update into noise.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from fedwear_common.errors import InputError
from fedwear_common.learning.losses import augmenter, training
from fedwear_common.learning.model import Model, flatten
from fedwear_common.learning.objectives import OBJECTIVES
from fedwear_common.learning.objectives.batch import Batch
from fedwear_common.learning.spec import Contract, ModelSpec
from fedwear_common.protocol.tasks import LossSpec
from fedwear_common.signals.sensors import SENSORS, columns

_BATCH = 4


def invented_windows(contract: Contract, length: int, seed: int = 0) -> Tensor:
    """Returns a few windows of noisy waves, at each sensor's usual level and spread."""
    rng = np.random.default_rng(seed)
    sensors = [SENSORS[name] for name in contract.sensors for _ in SENSORS[name].channels]
    centre, spread = np.transpose([(sensor.centre, sensor.spread) for sensor in sensors])
    hertz, level = rng.uniform((1, -0.5), (2, 0.5), (_BATCH, 1, len(sensors), 2)).transpose(
        3, 0, 1, 2
    )
    waves = np.sin(2 * np.pi * hertz * np.arange(length)[:, None] / contract.rate)
    signal = level + waves / 2 + rng.normal(0, 0.05, waves.shape)
    return torch.tensor(centre + spread * signal, dtype=torch.float32)


@torch.no_grad()
def check_sensors_count(model: Model) -> None:
    """Raises InputError unless every sensor of the contract reaches every head."""
    contract = model.spec.contract
    for target in contract.targets:
        windows, others = (invented_windows(contract, target.window, seed) for seed in (0, 1))
        for name, place in columns(contract.sensors).items():
            if model.width and name in model.spec.encoder_sensors:
                continue
            changed = windows.clone()
            changed[..., place] = others[..., place]
            before, after = (model.features(target.name, each) for each in (windows, changed))
            if torch.equal(before.nan_to_num(), after.nan_to_num()):
                raise InputError(
                    f"The sensor {name} would not reach the {target.name} head. Leave it out of "
                    '--sensors, or give the model an encoder or model.features = "rich".'
                )


@lru_cache(maxsize=16)
def check_loss(spec: ModelSpec, loss: LossSpec, *, by_segment: bool) -> None:
    """Raises InputError unless a model of this spec gets a true gradient from the loss.

    Args:
        by_segment: The unit of privacy is the segment, so no window may affect another's view,
            and a supervised loss needs per-sample gradients.
    """
    model, rng = Model.initial(spec, 0), np.random.default_rng(0)
    for head in model.heads.values():  # Its zeros would let no gradient through.
        for weight in head.layers[-1].parameters():
            weight.data = torch.tensor(rng.normal(0, 0.02, weight.shape)).to(weight)
    try:
        with training(loss, model, rng) as weights:
            if by_segment:
                model.eval()
                _check_views_apart(model, loss)
            _check_gradient(model, loss, weights, per_sample=by_segment and not loss.objective)
    except InputError:
        raise
    except Exception as error:  # It may be a plug-in's own code that fails.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or repr(error)
        what = f"the objective {loss.objective!r}" if loss.objective else "its labels"
        raise InputError(
            f"The encoder {spec.architecture.encoder!r} cannot learn from {what}: {cause}. "
            "Correct the plug-in, or change model.encoder, the views or the objective."
        ) from error


def _check_views_apart(model: Model, loss: LossSpec) -> None:
    contract = model.spec.contract
    windows, changed = (
        model.scaled(invented_windows(contract, contract.window, s)) for s in (0, 1)
    )
    changed[1] = windows[1]
    one, other = (
        augmenter(loss, model, np.random.default_rng(0))(each) for each in (windows, changed)
    )
    if not torch.allclose(one[1], other[1], 1e-4, 1e-5):
        raise ValueError("a view mixes the windows of a batch, or does not draw from its `rng`")


def _losses(model: Model, loss: LossSpec) -> Callable[[], Tensor]:
    contract = model.spec.contract

    def losses() -> Tensor:
        augment = augmenter(loss, model, np.random.default_rng(0))
        if loss.objective:
            windows = invented_windows(contract, contract.window)
            batch = Batch(windows, windows.roll(3, 1), augment)
            return OBJECTIVES[loss.objective].loss(model, batch, loss).value
        total = torch.zeros(_BATCH)
        for target in map(contract.target, loss.targets):
            windows = invented_windows(contract, target.window)
            parts = model.embed(windows, augment), model.features(target.name, windows)
            labels = torch.arange(_BATCH) % 2
            total = total + model.heads[target.name].losses(torch.cat(parts, 1), labels, 0)
        return total

    return losses


def _check_gradient(
    model: Model, loss: LossSpec, weights: list[nn.Parameter], *, per_sample: bool
) -> None:
    losses, encoder = _losses(model, loss), set(model.encoder.parameters())
    if not (total := losses().sum()).requires_grad:
        raise ValueError("the loss gives no gradient")
    gradients = torch.autograd.grad(total, weights, materialize_grads=True)
    learning = [g.any() for w, g in zip(weights, gradients, strict=True) if w in encoder]
    if not flatten(gradients).isfinite().all() or (loss.encoder and not any(learning)):
        raise ValueError("its weights get no gradient, or one that is not finite")
    if per_sample:
        from fedwear_common.learning.per_sample import per_sample_gradients  # Opacus is slow.

        rows, true = torch.cat(per_sample_gradients(model, weights, losses), 1), flatten(gradients)
        if not (rows.sum(0) - true).norm() <= 1e-2 * true.norm():
            raise ValueError("its per-sample gradients do not add up to its gradient")
