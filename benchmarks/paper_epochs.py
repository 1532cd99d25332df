"""How far the paper's fine-tuned score moves from epoch to epoch, on one pretrained encoder.

    python benchmarks/paper_epochs.py A_DeviceMotion_data.zip runs/paper-table/simclr-centralised-0

This follows the authors' notebook: one Adam throughout, Keras's initial weights in the head, and a
fifth of the training windows kept back to choose the epoch. It chooses nothing for fedwear.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedwear_client.windows import Windows
from fedwear_common.learning.f1 import f1_scores
from fedwear_server.checkpoint import Checkpoint
from fedwear_simulation.datasets.catalogue import open_dataset
from trials import kept, spread

EPOCHS, BATCH = 50, 200


def examples(dataset, subjects, contract):
    cut = [Windows.cut(dataset.load(s, contract.preparation()), 400, 200) for s in subjects]
    classes = np.concatenate([own.activities(contract.classes) for own in cut])
    return torch.cat([own.take(np.arange(len(own))) for own in cut]), torch.from_numpy(classes)


def f1(truth, logits):
    count = logits.shape[1]
    cells = (truth * count + logits.argmax(1)).bincount(minlength=(count + 1) * count)
    return f1_scores(cells.view(-1, count).numpy())[0]


def epochs(data, run, seed):
    """For each: the validation loss, the test F1, and then each test subject's."""
    torch.manual_seed(seed)
    model, dataset = Checkpoint.load(run).linear.model().requires_grad_(False), open_dataset(data)
    contract, tested = model.spec.contract, dataset.protocols.test_subjects
    windows, classes = examples(dataset, [s for s in dataset.subjects if s not in tested], contract)
    tests = [examples(dataset, [subject], contract) for subject in tested]
    held, used = torch.randperm(len(classes)).tensor_split([len(classes) // 5])
    head = nn.Sequential(nn.Linear(96, 1024), nn.ReLU(), nn.Linear(1024, len(contract.classes)))
    for layer in head[::2]:
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    last = model.encoder_layers()[-1].requires_grad_()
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
    paths = [given.run.with_name(f"{given.run.name}-epochs-{seed}.json") for seed in range(3)]
    runs = np.array([kept(p, epochs, given.data, given.run, n) for n, p in enumerate(paths)])
    late = runs[:, EPOCHS // 5 :]
    print("The epoch that validation chooses", spread([run[run[:, 0].argmin(), 1] for run in runs]))
    print("The last epoch", spread(runs[:, -1, 1]))
    print(f"Any epoch after the first {EPOCHS // 5}", spread(late[..., 1].ravel()))
    for index, subject in enumerate(open_dataset(given.data).protocols.test_subjects):
        print(f"The same, subject {subject}", spread(late[..., 2 + index].ravel()))


if __name__ == "__main__":
    main()
