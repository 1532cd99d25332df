"""The networks, views and loss as a PyTorch user would write them. Nothing here uses fedwear.

Windows are (windows, channels, time). Views are computed for a whole batch at once.
"""

import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

OPTIMISERS = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}


def perceptron(*widths):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def paper_encoder():
    layers, channels = [], 3
    for filters, kernel in (32, 24), (64, 16), (96, 8):
        layers += [nn.Conv1d(channels, filters, kernel), nn.ReLU(), nn.Dropout(0.1)]
        channels = filters
    return nn.Sequential(*layers, nn.AdaptiveMaxPool1d(1), nn.Flatten())


class StridedEncoder(nn.Module):
    """fedwear's default encoder."""

    def __init__(self):
        super().__init__()
        layers, channels = [], 3
        for filters, kernel in (32, 9), (64, 5), (64, 5), (96, 5):
            convolution = nn.Conv1d(channels, filters, kernel, 2, kernel // 2)
            layers += [convolution, nn.GroupNorm(1, filters, affine=False), nn.ReLU()]
            channels = filters
        self.layers = nn.Sequential(*layers)

    def forward(self, windows):
        mean = windows.mean(2, keepdim=True)
        down, motion = functional.normalize(mean, dim=1), windows - mean
        along = (motion * down).sum(1, keepdim=True)
        sizes = [v.square().sum(1, keepdim=True).sqrt() for v in (motion - along * down, windows)]
        signal = self.layers(torch.cat([along, sizes[0], sizes[1] - 1], 1))
        return torch.cat([signal.mean(2), signal.amax(2)], 1)


def rotation(windows):
    axes = functional.normalize(torch.randn(len(windows), 1, 3), dim=2)
    cross = torch.linalg.cross(axes, torch.eye(3)[None])
    angles = (2 * torch.rand(len(windows), 1, 1) - 1) * math.pi
    return (torch.eye(3) + angles.sin() * cross + (1 - angles.cos()) * cross @ cross) @ windows


def speed_and_amplitude(windows):
    count, channels, length = windows.shape
    steps, pace = round(0.64 * length), 1.2 ** (2 * torch.rand(count, 1) - 1)
    at = torch.rand(count, 1) * (length - 1 - pace * (steps - 1)) + pace * torch.arange(steps)
    below = at.long().clamp(max=length - 2)[:, None].expand(-1, channels, -1)
    crop = torch.lerp(windows.gather(2, below), windows.gather(2, below + 1), at[:, None] - below)
    return torch.lerp(crop.mean(2, keepdim=True), crop, 1.4 ** (2 * torch.rand(count, 1, 1) - 1))


class SimCLR(nn.Module):
    def __init__(self, recipe):
        super().__init__()
        if recipe == "paper":
            self.encoder, self.projection = paper_encoder(), perceptron(96, 256, 128, 50)
            self.view, self.temperature = rotation, 0.1
        else:
            self.encoder, self.projection = StridedEncoder(), perceptron(192, 128, 64)
            self.view, self.temperature = speed_and_amplitude, 0.3

    def loss(self, windows, classes=None):
        projections = self.projection(self.encoder(self.view(windows.repeat(2, 1, 1))))
        unit = functional.normalize(projections, dim=1)
        similarity = (unit @ unit.T / self.temperature).fill_diagonal_(-torch.inf)
        return functional.cross_entropy(similarity, torch.arange(len(unit)).roll(len(windows)))


class Classifier(nn.Module):
    """The paper's fine-tuning: the last convolution and a head of 1,024 units learn."""

    def __init__(self, classes):
        super().__init__()
        self.encoder, self.head = paper_encoder(), perceptron(96, 1024, classes)
        self.encoder[:6].requires_grad_(False)

    def forward(self, windows):
        return self.head(self.encoder(windows))

    def loss(self, windows, classes):
        return functional.cross_entropy(self(windows), classes)


def examples(folder, name):
    with np.load(Path(folder) / f"{name}.npz") as stored:
        return torch.from_numpy(stored["windows"]), torch.from_numpy(stored["classes"])


def batches(count, stage):
    """One epoch, cut as fedwear cuts it."""
    pieces = max(1, round(count / stage["batch"]))
    return torch.randperm(count).tensor_split(pieces)[: stage["steps"]]
