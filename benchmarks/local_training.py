"""Local SimCLR training, beside stock PyTorch and the processor's rate of matrix products.

    OPENBLAS_NUM_THREADS=1 python benchmarks/local_training.py

Everything runs on one core. fedwear's figures are whole answers of a device: unpacking the
instruction, cutting batches, views, training and encoding the update. Only the products that are
really computed count towards GFLOP/s.
"""

import argparse
import time
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from timeit import repeat

import torch
from torch.utils.flop_counter import FlopCounterMode

from fedwear_client.backends.pytorch.backend import TorchBackend
from fedwear_client.core.device import Device
from fedwear_client.core.ledger import Ledger
from fedwear_client.core.policy import Policy
from fedwear_common.learning.dimensions import dimension
from fedwear_common.learning.model import Model
from fedwear_common.learning.spec import Contract, ModelSpec
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Request
from fedwear_common.protocol.tasks import LossSpec, Train
from fedwear_common.settings.layers import resolve
from fedwear_simulation.datasets.catalogue import open_dataset
from peers.stock_torch import SimCLR

WINDOW, BATCH, STEPS = 400, 64, 4
MODELS = {"paper": {"recipe": "paper"}, "strided": {"model.encoder": "strided"}, "default": {}}


def stock():
    network, windows = SimCLR("paper"), torch.randn(BATCH, 3, WINDOW)
    optimiser = torch.optim.SGD(network.parameters(), 0.1)

    def train():
        for _ in range(STEPS):
            optimiser.zero_grad()
            network.loss(windows).backward()
            optimiser.step()
        return 2 * BATCH * STEPS

    return train


def product_rates():
    """GFLOP/s on large square matrices. For float32, the faster of torch's and numpy's."""

    def rate(square):
        fastest = min(repeat(lambda: square @ square, timer=time.process_time, number=1, repeat=20))
        return 2 * len(square) ** 3 / fastest / 1e9

    square = torch.randn(1024, 1024)
    full = max(rate(square), rate(square.numpy()))
    return {"full": full, "mixed": max(full, rate(square.bfloat16()))}


def ours(name, precision):
    work = {"pretrain.batch": BATCH, "pretrain.steps": STEPS, "pretrain.precision": precision}
    settings = resolve(MODELS[name] | work)
    contract = Contract(sensors=("acc",), rate=50, window=WINDOW, hop=100)
    model = Model.initial(
        ModelSpec(contract=contract, architecture=settings.model.architecture()), 0
    )
    views = {"views": settings.pretrain.views, "neighbours": settings.pretrain.neighbours}
    loss = LossSpec(objective="simclr", encoder=True, **views)
    task = Train(loss=loss, training=settings.pretrain.shared(), precision=precision)
    instruction = Instruction(
        stage="pretrain",
        cohort=("1",),
        disclosure="summed",
        spec=model.spec,
        weights=model.weights(),
        task=task,
        dimension=dimension(task, model),
    )
    request = Request(notes={"1": b""}, contributors=("1",), instruction=instruction.pack())
    policy = Policy(private=False, require_masks=False, smallest_cohort=1)
    load = partial(open_dataset("synthetic").load, "1")
    device, mechanism = (
        Device("1", TorchBackend("1", load, b""), policy, Ledger(Path()), b"", {}),
        instruction.mechanism,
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
    trainers = {("stock PyTorch", "paper", "full"): stock()}
    for name, precision in product(MODELS, ("full", "mixed")):
        trainers["fedwear", name, precision] = ours(name, precision)
    rates = {name: [] for name in trainers}
    for _ in range(repeats + 1):
        for name, train in trainers.items():
            start = time.process_time()
            rates[name].append(train() / (time.process_time() - start))
    base = median(next(iter(rates.values()))[1:])
    peaks = product_rates()
    print("Matrix products:", ", ".join(f"{name} {r:.0f} GFLOP/s" for name, r in peaks.items()))
    for name, measured in rates.items():
        with FlopCounterMode(display=False) as counter:
            views = trainers[name]()
        rate = median(measured[1:])
        flops = rate * counter.get_total_flops() / views / 1e9
        share = f"{flops:.0f} GFLOP/s, {flops / peaks[name[2]]:.0%}"
        print(*name, f"{rate:.0f} views/s, {rate / base:.1f}x", share, sep=" | ")


if __name__ == "__main__":
    main()
