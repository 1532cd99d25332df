"""Views a second in local SimCLR training, beside the paper's encoder in stock PyTorch.

    python benchmarks/local_training.py

Everything runs on one core. fedwear's figures are whole answers of a device: unpacking the
instruction, cutting batches, views, training and encoding the update.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from statistics import median

import torch
from torch import nn

from fedwear_client.device import Device
from fedwear_client.ledger import Ledger
from fedwear_client.policy import Policy
from fedwear_common.instruction import Instruction
from fedwear_common.layers import resolve
from fedwear_common.learning.model import Model
from fedwear_common.learning.objectives.simclr import nt_xent
from fedwear_common.learning.spec import Contract, ModelSpec
from fedwear_common.messages import Request
from fedwear_common.tasks import Goal, Train
from fedwear_simulation.datasets.catalogue import open_dataset

WINDOW, BATCH, STEPS = 400, 64, 4


def stock():
    """The published network on views made in advance, so that it is charged for no augmentation."""
    layers, channels = [], 3
    for filters, kernel in (32, 24), (64, 16), (96, 8):
        layers += [nn.Conv1d(channels, filters, kernel), nn.ReLU(), nn.Dropout(0.1)]
        channels = filters
    layers += [nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(96, 256), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 50))
    optimiser, views = torch.optim.SGD(network.parameters(), 0.1), torch.randn(2 * BATCH, 3, WINDOW)

    def train():
        for _ in range(STEPS):
            optimiser.zero_grad()
            nt_xent(network(views), 0.1).backward()
            optimiser.step()
        return 2 * BATCH * STEPS

    return train


def ours(recipe):
    settings = resolve({"recipe": recipe, "pretrain.batch": BATCH, "pretrain.steps": STEPS})
    contract = Contract(sensors=("acc",), rate=50, window=WINDOW, hop=100)
    model = Model.initial(ModelSpec(contract=contract, architecture=settings.model), 0)
    goal = Goal(objective="simclr", parts=("encoder", "projection"), views=settings.pretrain.views)
    instruction = Instruction(
        stage="pretrain",
        cohort=("1",),
        disclosure="summed",
        spec=model.spec,
        weights=model.weights(),
        task=Train(goal=goal, training=settings.pretrain.shared()),
    )
    request = Request(notes={"1": b""}, contributors=("1",), instruction=instruction.pack())
    policy = Policy(private=False, require_masks=False, smallest_cohort=1)
    load = partial(open_dataset("synthetic").load, "1")
    device, mechanism = (
        Device("1", load, policy, Ledger(Path()), b"", {}),
        instruction.mechanism(model),
    )

    def train():
        total = device.answer(request, b"")[0].total
        windows = int.from_bytes(total[-24:-16], "little") * mechanism.grid
        return 2 * round(windows)

    return train


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    torch.set_num_threads(1)
    trainers = {
        "paper's encoder, stock PyTorch": stock(),
        "paper's encoder, fedwear": ours("paper"),
        "default encoder, fedwear": ours("fast"),
    }
    rates = {name: [] for name in trainers}
    for _ in range(repeats + 1):
        for name, train in trainers.items():
            start = time.process_time()
            rates[name].append(train() / (time.process_time() - start))
    base = median(next(iter(rates.values()))[1:])
    for name, measured in rates.items():
        rate = median(measured[1:])
        print(f"{name:32} {rate:7.0f} views/s  {rate / base:5.1f}x")


if __name__ == "__main__":
    main()
