"""What a researcher would try with everyone's data in one place, untuned.

Each peer maps (windows, time, channels) to its inputs, and a classifier with `fit` and `predict`.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

BANDS = (0.2, 0.6, 1, 1.5, 2, 2.5, 3, 4, 6, 9, 14, 25)  # Hz


def channels(signals):
    """Returns (windows, channels, time), with the length of the first three as one more."""
    length = np.linalg.norm(signals[..., :3], axis=2, keepdims=True)
    return np.ascontiguousarray(np.concatenate([signals, length], 2).transpose(0, 2, 1))


def forest(signals, rate, seed):
    """150 extra trees on each channel's moments, quantiles and band powers."""
    from scipy.signal import periodogram
    from sklearn.ensemble import ExtraTreesClassifier

    signals = channels(signals)
    hertz, power = periodogram(signals, rate, "hann")
    band = np.digitize(hertz, BANDS)[:, None] == np.arange(1, len(BANDS))
    deviation = signals.std(2, keepdims=True) + 1e-6
    scores = (signals - signals.mean(2, keepdims=True)) / deviation
    products = [scores**3, scores**4, *(scores * np.roll(scores, by, 1) for by in (1, 2))]
    features = [
        *(each.mean(2) for each in (signals, deviation, np.abs(np.diff(signals)), *products)),
        *np.quantile(signals, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], axis=2),
        hertz[power.argmax(2)],
        np.log(power @ band + 1e-9).reshape(len(signals), -1),
    ]
    return np.hstack(features), ExtraTreesClassifier(150, random_state=seed)


def minirocket(signals, rate, seed):
    """aeon's MiniRocket (Dempster et al. 2021) with 2,520 kernels, and ridge."""
    from aeon.transformations.collection.convolution_based import MiniRocket
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    features = MiniRocket(n_kernels=2520, random_state=seed).fit_transform(channels(signals))
    return features, make_pipeline(StandardScaler(), RidgeClassifier(alpha=300))


class SupervisedNetwork:
    """Four convolutions with BatchNorm, trained from random weights on standardised channels."""

    def __init__(self, seed, steps=600, batch_size=64):
        self.seed, self.steps, self.batch_size = seed, steps, batch_size

    def fit(self, signals, classes):
        torch.manual_seed(self.seed)
        signals, classes = torch.from_numpy(signals), torch.from_numpy(classes)
        layers, width = [nn.BatchNorm1d(signals.shape[1])], signals.shape[1]
        for filters in 32, 64, 64, 128:
            layers += [nn.Conv1d(width, filters, 5, 2, 2), nn.BatchNorm1d(filters), nn.ReLU()]
            width = filters
        head = nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, int(classes.max()) + 1)
        self.network = nn.Sequential(*layers, *head)
        optimiser = torch.optim.AdamW(self.network.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, self.steps)
        for batch in torch.randint(len(classes), (self.steps, self.batch_size)):
            optimiser.zero_grad()
            functional.cross_entropy(self.network(signals[batch]), classes[batch]).backward()
            optimiser.step()
            schedule.step()
        return self

    @torch.no_grad()
    def predict(self, signals):
        batches = torch.from_numpy(signals).split(256)
        return torch.cat([self.network.eval()(batch).argmax(1) for batch in batches]).numpy()


def cnn(signals, rate, seed):
    return channels(signals), SupervisedNetwork(seed)


PEERS = {"forest": forest, "minirocket": minirocket, "cnn": cnn}
