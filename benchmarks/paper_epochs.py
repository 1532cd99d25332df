"""Why the `paper` recipe's centralised score differs from the paper's.

    python benchmarks/paper_epochs.py A_DeviceMotion_data.zip runs/paper-table/simclr-centralised-0

It fine-tunes as the authors' notebook does, three times for each of two encoders: that run's, and
one pretrained with the notebook's details. It scores every epoch, and chooses nothing for fedwear.
"""

import argparse
from copy import deepcopy
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedwear_client.recordings.windows import Windows
from fedwear_common.learning.model import Model
from fedwear_common.learning.objectives.simclr import nt_xent
from fedwear_common.settings.schema import Views
from fedwear_common.signals.views import Augmenter
from fedwear_common.targets.f1 import f1_scores
from fedwear_server.study.checkpoint import Checkpoint
from fedwear_simulation.datasets.catalogue import open_dataset
from trials import kept, spread

EPOCHS, BATCH = 50, 200
STEPS, STEPS_AN_EPOCH = 1000, 9


def examples(dataset, subjects, contract):
    (target,) = contract.targets
    cut = [Windows.cut(dataset.load(s, contract.preparation()), 400, 200) for s in subjects]
    classes = np.concatenate([own.classes(target.name, target.classes) for own in cut])
    windows = np.concatenate([own.rows(np.arange(len(own))) for own in cut])
    return torch.from_numpy(windows), torch.from_numpy(classes)


def f1(truth, logits):
    side = logits.shape[1]
    cells = (truth * side + logits.argmax(1)).bincount(minlength=(side + 1) * side)
    return f1_scores(cells.view(-1, side).numpy())[0]


def as_keras_starts(network):
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            fans = layer.in_features + layer.out_features * getattr(layer, "kernel", 1)
            nn.init.uniform_(layer.weight, -((6 / fans) ** 0.5), (6 / fans) ** 0.5)
            nn.init.zeros_(layer.bias)
    return network


def pretrained(model, windows):
    """The notebook adds the two views' losses, and its rate reaches zero after 1,000 steps."""
    spec = model.spec.replace(
        architecture=model.spec.architecture.replace(projection=(256, 128, 50))
    )
    model = as_keras_starts(Model(spec)).adopt(model, ["scaling"]).train()
    model.encoder.precision = torch.bfloat16
    optimiser = torch.optim.SGD([*model.encoder.parameters(), *model.projection.parameters()], 0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    view = Augmenter(Views(apply=("rotation",)), ("acc",), np.random.default_rng(0))
    batches = (
        b for _ in count() for b in torch.randperm(len(windows)).tensor_split(STEPS_AN_EPOCH)
    )
    for batch in islice(batches, STEPS):
        optimiser.zero_grad()
        projections = model.projection(model.embed(windows[batch].repeat(2, 1, 1), view))
        (2 * nt_xent(projections, 0.1)).backward()
        optimiser.step()
        schedule.step()
    return model


def trials(data, run, anew):
    torch.manual_seed(0)
    model, dataset = Model.restore(Checkpoint.load(run).linear), open_dataset(data)
    contract, tested = model.spec.contract, dataset.protocols.test_subjects
    training = examples(dataset, [s for s in dataset.subjects if s not in tested], contract)
    tests = [examples(dataset, [subject], contract) for subject in tested]
    held, used = torch.randperm(len(training[1])).tensor_split([len(training[1]) // 5])
    if anew:
        model = pretrained(model, training[0][used])
    return [epochs(deepcopy(model), *training, held, used, tests) for _ in range(3)]


def epochs(model, windows, classes, held, used, tests):
    """For each: the validation loss, the test F1, and then each test subject's."""
    outputs = model.spec.contract.targets[0].outputs
    head = as_keras_starts(nn.Sequential(nn.Linear(96, 1024), nn.ReLU(), nn.Linear(1024, outputs)))
    last = model.requires_grad_(False).encoder.layers()[-1].requires_grad_()
    optimiser, rows = torch.optim.Adam([*last.parameters(), *head.parameters()]), []
    model.encoder.precision = torch.bfloat16
    for _ in range(EPOCHS):
        model.train()
        for batch in used[torch.randperm(len(used))].split(BATCH):
            optimiser.zero_grad()
            functional.cross_entropy(head(model.embed(windows[batch])), classes[batch]).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            parts = windows[held], *(own for own, _ in tests)
            checked, *logits = (head(torch.cat([*map(model.embed, p.split(64))])) for p in parts)
        truths = [truth for _, truth in tests]
        loss = functional.cross_entropy(checked, classes[held]).item()
        rows.append([loss, f1(torch.cat(truths), torch.cat(logits)), *map(f1, truths, logits)])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("run", type=Path)
    given = parser.parse_args()
    for name in "recipe", "notebook":
        path = given.run.with_name(f"{given.run.name}-{name}.json")
        runs = np.array(kept(path, trials, given.data, given.run, name == "notebook"))
        late = runs[:, EPOCHS // 5 :]
        scores = {
            "the epoch that validation chooses": [run[run[:, 0].argmin(), 1] for run in runs],
            "the last epoch": runs[:, -1, 1],
            f"any epoch after the first {EPOCHS // 5}": late[..., 1].ravel(),
        }
        for index, subject in enumerate(open_dataset(given.data).protocols.test_subjects):
            scores[f"the same, subject {subject}"] = late[..., 2 + index].ravel()
        for what, values in scores.items():
            print(f"{name}'s encoder | {what} | {spread(values)}", flush=True)


if __name__ == "__main__":
    main()
