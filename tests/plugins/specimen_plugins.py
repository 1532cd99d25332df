"""Plug-ins that users might write, sound and not."""

import torch
from torch import nn


def convolutions(channels):
    layers = nn.Conv1d(channels, 16, 5, 4), nn.ReLU(inplace=True), nn.GroupNorm(2, 16), nn.GELU()
    return nn.Sequential(*layers, nn.Dropout(0.1), nn.AdaptiveAvgPool1d(1), nn.Flatten())


class Attention(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.patches, self.token = (
            nn.Conv1d(channels, 16, 8, 8),
            nn.Parameter(torch.randn(1, 1, 16)),
        )
        self.block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.gru = nn.GRU(16, 8, batch_first=True, bidirectional=True)

    def forward(self, windows):
        steps = self.block(self.patches(windows).mT + self.token)
        return self.gru(steps)[1].transpose(0, 1).flatten(1)


class TimeFirst(nn.Module):
    """Its linear layer's first axis is time, where Opacus's sampler expects the batch."""

    def __init__(self, channels):
        super().__init__()
        self.each, self.lstm = nn.Linear(channels, 8), nn.LSTM(8, 8)

    def forward(self, windows):
        return self.lstm(self.each(windows.permute(2, 0, 1)[::10]))[0][-1]


class Spoiled(nn.Module):
    def __init__(self, channels, spoil):
        super().__init__()
        self.body, self.spoil = convolutions(channels), spoil

    def forward(self, windows):
        return self.spoil(self.body(windows))


def batch_norm(channels):
    return nn.Sequential(nn.BatchNorm1d(channels), convolutions(channels))


def centred(channels):
    return Spoiled(channels, lambda embedded: embedded - embedded.mean(0))


def detached(channels):
    return Spoiled(channels, torch.Tensor.detach)


def unpooled(channels):
    return nn.Conv1d(channels, 4, 3)


def quieter(windows, by):
    return windows * torch.tensor(by.rng.uniform(0.5, 1, (len(windows), 1, 1))).to(windows)


def mixup(windows, by):
    return (windows + windows.roll(1, 0)) / 2


def constant(model, batch, spec):
    from fedwear_common.learning.objectives.batch import Loss

    return Loss(model.projection(model.embed(batch.windows).detach()).square().mean())
