"""CPU time of a private fine-tuning step, beside stock Opacus on the same model and batch.

A step is a gradient for each segment, the clip, the sum and the noise. Ours is the device's own
code, from its windows to the bytes that it would mask. Opacus gets `GradSampleModule` and
`DPOptimizer` on stock layers with the same weights. Both get the fixed features ready made, and
neither augments. Opacus is also timed with the batch cut into smaller physical ones.

    python benchmarks/private_step.py [--batch 256] [--window 400] [--repeats 5] [--threads 1]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import Tensor, nn
from torch.nn import functional

from fedwear_client.backends.pytorch.context import TaskContext
from fedwear_client.backends.pytorch.examples import Examples, WindowCache
from fedwear_client.backends.pytorch.gradients import gradient
from fedwear_client.core.backend import Units
from fedwear_client.core.release import clipped_sum, release
from fedwear_client.recordings.windows import Windows
from fedwear_common.learning.convolution import TimeConv
from fedwear_common.learning.dimensions import dimension
from fedwear_common.learning.model import Model, flatten
from fedwear_common.learning.spec import Contract, ModelSpec
from fedwear_common.privacy.mechanism import Mechanism, Noise
from fedwear_common.protocol.tasks import Gradient, LossSpec
from fedwear_common.settings.schema import Architecture
from fedwear_common.targets.kinds import Classification
from fedwear_simulation.datasets.synthetic import Synthetic
from fedwear_simulation.datasets.synthetic.schedule import CLASSES

STEP = Gradient(loss=LossSpec(targets=("activity",), encoder=True))
NOISE = Noise(unit="segment", trust="local", multiplier=1, clip=1)


class Stock(nn.Module):
    """The strided encoder and its head, as anyone would write them for Opacus."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for ours in (layer for layer in model.encoder if isinstance(layer, TimeConv)):
            weight = ours.weight.detach().view(ours.out_features, ours.kernel, -1).mT
            layer = nn.Conv1d(weight.shape[1], len(weight), ours.kernel, ours.stride, ours.padding)
            layer.load_state_dict({"weight": weight, "bias": ours.bias})
            layers += [layer, nn.GroupNorm(1, len(weight), affine=False), nn.ReLU()]
        head = model.heads["activity"]
        self.front = nn.Sequential(model.scaling, model.encoder[0])
        self.body, self.scaling = nn.Sequential(*layers), head.scaling
        self.head = nn.Linear(head.width, head.outputs)
        self.head.load_state_dict(head.layers[0].state_dict())

    def forward(self, windows: Tensor, features: Tensor) -> Tensor:
        maps = self.body(self.front(windows).mT)
        inputs = torch.cat([maps.mean(2), maps.max(2).values, features], 1)
        outputs: Tensor = self.head(self.scaling(inputs))
        return outputs


@dataclass(frozen=True)
class Contest:
    context: TaskContext
    batch: tuple[Tensor, Tensor, Tensor]
    stock: GradSampleModule

    @classmethod
    def set_up(cls, size: int, window: int) -> Self:
        target = Classification(name="activity", window=window, hop=window, classes=CLASSES)
        contract = Contract(sensors=("acc",), rate=50, window=window, hop=window, targets=(target,))
        model = Model.initial(ModelSpec(contract=contract, architecture=Architecture()), 0)
        seeded = torch.Generator().manual_seed(0)
        # A new head is zero, and would pass no gradient to the encoder.
        nn.init.normal_(model.heads["activity"].layers[0].weight, std=0.05, generator=seeded)
        prepared = Synthetic().load("1", contract.preparation())
        every = Windows.cut(prepared, window, 8)
        labelled = np.flatnonzero(every.classes("activity", CLASSES) >= 0)
        chosen = np.random.default_rng(0).choice(labelled, size)
        windows = Windows(prepared, window, every.first[chosen], every.stretch[chosen])
        examples = Examples(WindowCache(windows), target, lambda c: np.ones(len(c), bool))
        everything = examples.everything
        batch = (
            examples.take(model, everything),
            examples.features(model, everything),
            examples.labels,
        )
        mechanism = Mechanism(dimension(STEP, model), 1, NOISE)
        context = TaskContext(model, mechanism, lambda _: examples, np.random.default_rng())
        return cls(context, batch, GradSampleModule(Stock(model), loss_reduction="sum"))

    def units(self) -> Units:
        return ([b.detach().numpy() for b in blocks] for blocks in gradient(STEP, self.context))

    def ours(self) -> None:
        release(self.units(), self.context.mechanism, None, {})

    def opacus(self, physical: int) -> Tensor:
        """The clipped sum, laid out as ours is."""
        weights = list(self.stock.parameters())
        optimiser = DPOptimizer(
            torch.optim.SGD(weights, lr=0),
            noise_multiplier=NOISE.multiplier,
            max_grad_norm=NOISE.clip,
            expected_batch_size=len(self.batch[0]),
            loss_reduction="sum",
        )
        parts = list(zip(*(tensor.split(physical) for tensor in self.batch), strict=True))
        for index, (windows, features, targets) in enumerate(parts, 1):
            optimiser.signal_skip_step(index < len(parts))
            optimiser.zero_grad()
            with warnings.catch_warnings(action="ignore"):  # Its hooks warn of a first layer.
                outputs = self.stock(windows, features)
                functional.cross_entropy(outputs, targets, reduction="sum").backward()
            optimiser.step()
        return flatten([w.summed_grad.mT if w.dim() == 3 else w.summed_grad for w in weights])

    def difference(self) -> float:
        """Between the two clipped sums, as a share of their length."""
        mechanism, theirs = self.context.mechanism, self.opacus(len(self.batch[0])).numpy()
        ours = clipped_sum(self.units(), mechanism) * mechanism.grid
        return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def seconds(step: Callable[[], object]) -> float:
    """Of one step among others like it, as in training."""
    step()
    started = time.process_time()
    for _ in range(3):
        step()
    return (time.process_time() - started) / 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("batch", 256), ("window", 400), ("repeats", 5), ("threads", 1):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    contest = Contest.set_up(given.batch, given.window)
    difference = contest.difference()
    assert difference < 1e-3, f"the clipped sums differ by {difference:.1e}"

    steps: dict[str, Callable[[], object]] = {"fedwear": contest.ours}
    for size in sorted({min(size, given.batch) for size in (32, 64, given.batch)}, reverse=True):
        steps[f"Opacus, {size} at once"] = partial(contest.opacus, size)
    times = [[seconds(step) for step in steps.values()] for _ in range(given.repeats)]
    rates = given.batch / np.median(times, axis=0)
    print(f"{'':22}{'examples per CPU-second':>24}{'fedwear / this':>16}")
    for name, rate in zip(steps, rates, strict=True):
        print(f"{name:22}{rate:24.0f}{rates[0] / rate:16.2f}")
    print(f"The clipped sums differ by {difference:.1e} of their length.")


if __name__ == "__main__":
    main()
