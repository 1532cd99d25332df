"""Trains the public starting encoder from WISDM, DSADS and TUG.

    python benchmarks/public_encoder.py FOLDER

FOLDER holds wisdm_watch, wisdm_phone, dsads_torso, dsads_leg, tug_phone and tug_watch, each a study
folder or a zip of one. To score an encoder on one of them, train it `--without` that source
and name another `--out`: by default the shipped file is replaced.

The loss is SimCLR's on nearby moments, plus a classifier for each set. Views change pace, vigour
and handedness, and some lose their gyroscope.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedwear_client.recordings.windows import UNLABELLED
from fedwear_common.learning.components import MOTION_COMPONENTS
from fedwear_common.learning.convolution import TimeConv
from fedwear_common.learning.objectives.simclr import nt_xent
from fedwear_common.learning.public import (
    MOTION_SENSORS,
    SHIPPED_FILE,
    PublicEncoder,
    Whitening,
    blank_encoder,
)
from fedwear_common.signals.features import FixedFeatures
from fedwear_common.signals.sensors import SENSORS, Preparation
from fedwear_simulation.datasets.catalogue import open_dataset

SOURCES = {
    "wisdm": "WISDM (Weiss, Yoneda and Hayajneh, IEEE Access 7, 2019)",
    "dsads": "Daily and Sports Activities (Altun, Barshan and Tuncel, Pattern Recognition, 2010)",
    "tug": "Timed up-and-go (Matey-Sanz, Casteleyn and Granell, Data in Brief 109809)",
}
# Each set's share of a batch. The up-and-go's activities are brief, so it has more of short crops.
SHARES = {
    "wisdm_watch": 1.5, "wisdm_phone": 0.8, "dsads_torso": 0.8, "dsads_leg": 0.8,
    "tug_phone": 0.25, "tug_watch": 0.25,
}  # fmt: skip
RATE = 50
CROPS = {32: 0.15, 64: 0.2, 128: 0.35, 192: 0.3}  # Samples, and how often.
PAIRS, PACE, VIGOUR, NO_GYROSCOPE, TEMPERATURE = 96, 1.25, 1.4, 0.35, 0.15


@dataclass
class Source:
    """One set's recordings end to end, with each row's label and the ends of its stretch."""

    name: str
    signal: torch.Tensor
    labels: np.ndarray
    first: np.ndarray
    stop: np.ndarray

    @property
    def brief(self):
        return self.name.startswith("tug")

    @classmethod
    def read(cls, folder: Path, name: str):
        dataset = open_dataset(str(locate(folder, name)))
        preparation = Preparation(
            sensors=MOTION_SENSORS, rate=RATE, lowest_rates=[(s, 15) for s in MOTION_SENSORS]
        )
        classes, signals, labels = {}, [], []
        for subject in dataset.subjects:
            prepared = dataset.load(subject, preparation)
            (spans,), own = prepared.labels.values(), np.full(len(prepared.signal), UNLABELLED)
            for first, stop, value in zip(spans.first, spans.stop, spans.value, strict=True):
                own[first:stop] = classes.setdefault(spans.classes[int(value)], len(classes))
            for first, stop in zip(prepared.stretches.first, prepared.stretches.stop, strict=True):
                if stop - first > PACE * max(CROPS) + 8:
                    signals.append(np.nan_to_num(prepared.signal[first:stop]))
                    labels.append(own[first:stop])
        sizes = np.array([len(own) for own in labels])
        stop = sizes.cumsum()
        signal, labels = torch.from_numpy(np.concatenate(signals)), np.concatenate(labels)
        return cls(name, signal, labels, (stop - sizes).repeat(sizes), stop.repeat(sizes))

    def crops(self, centres, length, pace):
        """Returns (crops, length, 6) in physical units, each at its own pace, and their labels."""
        reach = pace * length / 2 + 1
        centres = centres.clip(self.first[centres] + reach, self.stop[centres] - reach - 1)
        at = centres[:, None] + pace[:, None] * (np.arange(length) - length / 2)
        rows = torch.from_numpy(at.astype(int).ravel())
        before, after = (self.signal.index_select(0, each) for each in (rows, rows + 1))
        crops = before.lerp(after, torch.from_numpy(at % 1).float().view(-1, 1))
        return crops.view(len(at), length, -1), torch.from_numpy(self.labels[centres.astype(int)])

    def pairs(self, count, length, rng):
        """Returns `count` views, then a view of a nearby moment for each, and all their labels."""
        centres = rng.integers(len(self.labels), size=count)
        reach = round(0.3 * RATE) if self.brief else 2 * length
        nearby = centres + rng.integers(-reach, reach + 1, count)
        nearby = nearby.clip(self.first[centres], self.stop[centres] - 1)
        pace = PACE ** rng.uniform(-1, 1, 2 * count)
        crops, labels = self.crops(np.concatenate([centres, nearby]), length, pace)
        draws = torch.from_numpy(rng.uniform(-1, 1, (3, 2 * count, 1, 1))).float()
        vigour, mirror, kept = VIGOUR ** draws[0], draws[1].sign(), draws[2] > 2 * NO_GYROSCOPE - 1
        acc, gyro = crops.split(3, 2)
        acc = acc.mean(1, keepdim=True).lerp(acc, vigour) * mirror
        return torch.cat([acc, gyro * vigour * kept], 2), labels


def locate(folder: Path, name: str) -> Path:
    return folder / name if (folder / name).is_dir() else folder / f"{name}.zip"


def scaled(windows):
    """Scales motion as a model does for its encoder."""
    spreads = torch.tensor([SENSORS[name].spread for name in MOTION_SENSORS]).repeat_interleave(3)
    return windows / spreads[: windows.shape[2]]


class Normalised(nn.Module):
    """A convolution with BatchNorm, which speeds up central training and is then folded away."""

    def __init__(self, convolution: TimeConv):
        super().__init__()
        self.convolution, self.norm = convolution, nn.BatchNorm1d(convolution.out_features)
        convolution.weight.data *= 0.4  # BatchNorm makes small weights learn quickly.

    def forward(self, signal):
        steps = self.convolution(signal)
        return self.norm(steps.flatten(0, 1)).view_as(steps)

    @torch.no_grad()
    def fold(self):
        gain = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        self.convolution.weight *= gain[:, None]
        self.convolution.bias.sub_(self.norm.running_mean).mul_(gain).add_(self.norm.bias)


def train(sources, steps, rng):
    encoder = blank_encoder(MOTION_SENSORS, RATE)
    *layers, _square_root = encoder
    body = nn.Sequential(*(Normalised(e) if isinstance(e, TimeConv) else e for e in layers))
    projection = nn.Sequential(
        nn.Linear(encoder.width, 192), nn.BatchNorm1d(192), nn.ReLU(), nn.Linear(192, 64)
    )
    heads = nn.ModuleList(nn.Linear(encoder.width, each.labels.max() + 1) for each in sources)
    weights = nn.ModuleList([body, projection, heads]).parameters()
    optimiser = torch.optim.AdamW(weights, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, steps, pct_start=0.1)
    for step in range(steps):
        length = rng.choice(list(CROPS), p=list(CROPS.values()))
        shares = np.array([SHARES[s.name] * (4 if s.brief and length < 80 else 1) for s in sources])
        counts = (PAIRS * shares / shares.sum()).round().astype(int)
        views, labels = zip(
            *(source.pairs(n, length, rng) for source, n in zip(sources, counts, strict=True)),
            strict=True,
        )
        embedded = body(scaled(torch.cat(views))).split(list(2 * counts))
        paired = torch.cat([own.unflatten(0, (2, -1)) for own in embedded], 1).flatten(0, 1)
        supervised = sum(
            functional.cross_entropy(
                head(own), truth, ignore_index=UNLABELLED, reduction="sum", label_smoothing=0.1
            )
            for head, own, truth in zip(heads, embedded, labels, strict=True)
        )
        loss = nt_xent(projection(paired), TEMPERATURE) + supervised / len(paired)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if (step + 1) % 200 == 0:
            print(f"step {step + 1} of {steps}: loss {loss.item():.2f}", flush=True)
    for layer in body:
        if isinstance(layer, Normalised):
            layer.fold()
    return encoder.state_dict()


@torch.no_grad()
def whitening(weights, sensors, sources, rng):
    """Finds the principal components of the embedding and the features, on public windows."""
    encoder, rows = blank_encoder(sensors, RATE).eval(), []
    encoder.load_state_dict(weights)
    for source in (source for source in sources if not source.brief):
        for length in [4 * RATE, 8 * RATE] * round(10 * SHARES[source.name]):
            centres = rng.choice(np.flatnonzero(source.stop - source.first > length + 4), 100)
            windows = source.crops(centres, length, np.ones(len(centres)))[0][
                ..., : 3 * len(sensors)
            ]
            fixed = (FixedFeatures(sensors, RATE, length, which) for which in ("rich", "compact"))
            rows.append([encoder(scaled(windows)), *(features(windows) for features in fixed)])
    embedding, rich, compact = (torch.cat(part).double() for part in zip(*rows, strict=True))
    inputs = torch.cat([embedding, rich], 1)
    mean = inputs.mean(0)
    # The compact features are combinations of the rich ones, so they only weight some directions.
    groups = [
        (embedding - embedding.mean(0)) / embedding.var(0).sum().sqrt(),
        0.7 * (compact - compact.mean(0)) / compact.var(0).sum().sqrt(),
        0.5 * (rich - rich.mean(0)) / (rich.std(0) + 0.05) / rich.shape[1] ** 0.5,
    ]
    weighted = torch.cat(groups, 1)
    variances, axes = (
        each.flip(-1)[..., :MOTION_COMPONENTS] for each in torch.linalg.eigh(weighted.T.cov())
    )
    centred = inputs - mean
    gram = centred.T @ centred + 1e-7 * len(inputs) * torch.eye(len(mean))
    return Whitening(mean, torch.linalg.solve(gram, centred.T @ weighted @ axes), variances.sqrt())


def build(folder: Path, out: Path, without=(), steps=1600, seed=0):
    torch.manual_seed(seed)
    rng, names = np.random.default_rng(seed), [name for name in SOURCES if name not in without]
    sources = [Source.read(folder, name) for name in SHARES if name.split("_")[0] in names]
    weights = train(sources, steps, rng)
    either = MOTION_SENSORS[:1], MOTION_SENSORS
    whitenings = {sensors: whitening(weights, sensors, sources, rng) for sensors in either}
    out.parent.mkdir(parents=True, exist_ok=True)
    PublicEncoder(tuple(SOURCES[name] for name in names), weights, whitenings).save(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=SHIPPED_FILE)
    parser.add_argument("--without", nargs="+", choices=SOURCES, default=())
    parser.add_argument("--steps", type=int, default=1600)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.without and given.out == SHIPPED_FILE:
        parser.error("--without needs --out, so that the shipped encoder keeps all its sources")
    build(**vars(given))
