"""The fixed features that a head takes beside the learned ones."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from fedwear_common.settings.schema import FeatureGroup, FeatureSet
from fedwear_common.signals import motion, physiology
from fedwear_common.signals.bank import bank_features
from fedwear_common.signals.definitions import DEFINITIONS
from fedwear_common.signals.sensors import SENSORS, Sensor, SensorName, channel_count, columns

SLOW_WINDOW = 20.0
"""The seconds from which a window is long enough to show the heart's and the skin's responses."""
_FEW_WINDOWS = 4  # Until a baseline has many more than this, personal features stay near zero.

FeatureBlocks = dict[tuple[str, str], Tensor]
"""Features, each block (windows, features), by their source and their name."""


@dataclass(frozen=True)
class FeatureColumn:
    """One feature. `group` says which others it is used or left out with."""

    name: str
    definition: str
    group: FeatureGroup


@dataclass(frozen=True)
class FixedFeatures:
    """Maps windows in physical units to features. Those of a sensor that a window lacks are NaN.

    Attributes:
        window: The samples in a window.
        personal: Physiological features also come standardised on the person's own baseline, if
            there are such sensors and the window is long enough.
    """

    sensors: tuple[SensorName, ...]
    rate: float
    window: int
    which: FeatureSet
    personal: bool = False

    def __call__(self, windows: Tensor) -> Tensor:
        """Maps (windows, time, channels) to (windows, features), before `with_baseline`."""
        return _joined(windows, self._blocks(windows))

    @property
    def columns(self) -> tuple[FeatureColumn, ...]:
        """Describes the result of `with_baseline`."""
        return _columns(self)

    @cached_property
    def personal_width(self) -> int:
        """How many features are standardised for each person. They are the last of a call's."""
        return sum(column.group == "personal" for column in self.columns)

    def physiology(self, windows: Tensor) -> Tensor:
        """Returns only the features that a baseline is made of, (windows, personal_width)."""
        return _joined(windows, self._slow_blocks(self._signals(windows)))

    def baseline_terms(self, physiology: Tensor) -> Tensor:
        """Returns each feature, its square and its presence, to be summed over a person."""
        values = physiology.nan_to_num(0, 0, 0)
        return torch.cat([values, values * values, physiology.isfinite().to(values)], 1)

    def with_baseline(self, features: Tensor, baseline: Tensor | None) -> Tensor:
        """Appends the personal features, which are zero without a `baseline`.

        Args:
            features: (windows, features), from a call.
            baseline: The sum of a person's `baseline_terms`, then the number of their windows.
        """
        if not (width := self.personal_width):
            return features
        own = features[:, -width:]
        if baseline is None:
            return torch.cat([features, own * 0], 1)
        total, squares, count = baseline[..., :-1].split(width, -1)
        mean = total / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - mean * mean).clamp(min=0) + 1e-4
        trust = count / (count + _FEW_WINDOWS)
        return torch.cat([features, ((own - mean) * (trust / variance).sqrt()).clamp(-5, 5)], 1)

    def _signals(self, windows: Tensor) -> dict[SensorName, Tensor]:
        return {n: windows[..., place].contiguous() for n, place in columns(self.sensors).items()}

    def _blocks(self, windows: Tensor) -> FeatureBlocks:
        signals = self._signals(windows)
        blocks: FeatureBlocks = {}
        families = {SENSORS[name].features: signal for name, signal in signals.items()}
        acc, gyro = families.get("acceleration"), families.get("rotation")
        for name, signal in signals.items() if self.which != "none" else ():
            blocks |= _from(name, signal, self._of_sensor(SENSORS[name], signal, acc))
        if self.which == "wide" and acc is not None:
            turning = None if gyro is None else gyro.nan_to_num(0, 0, 0)
            blocks |= _from("bank", acc, bank_features(acc.nan_to_num(0, 0, 0), turning, self.rate))
        return blocks | self._slow_blocks(signals)

    def _of_sensor(self, sensor: Sensor, signal: Tensor, acc: Tensor | None) -> dict[str, Tensor]:
        rich = self.which in ("rich", "wide")
        if self.which == "physiology":
            return _for_scores(sensor, signal, self.rate)
        if sensor.features == "acceleration":
            return motion.acceleration(signal, self.rate, rich=rich)
        if sensor.features == "rotation":
            return motion.rotation(signal, acc, self.rate, rich=rich)
        if self.which == "motion":
            return {}
        if sensor.is_vector:
            return _vector(signal / sensor.spread)
        if self.which == "wide" and sensor.features == "level":
            return _for_scores(sensor, signal, self.rate)
        return physiology.level(signal[..., 0] - sensor.centre * (self.which == "compact"))

    def _slow_blocks(self, signals: dict[SensorName, Tensor]) -> FeatureBlocks:
        wanted = self.which == "wide" or (self.personal and self.which != "none")
        bodily = any(SENSORS[name].physiological for name in signals)
        if not (wanted and bodily and self.window >= SLOW_WINDOW * self.rate):
            return {}
        blocks: FeatureBlocks = {}
        for name, signal in signals.items():
            blocks |= _from(f"{name}_slow", signal, _slow(SENSORS[name], signal, self.rate))
        return blocks


def _from(source: str, signal: Tensor, parts: dict[str, Tensor]) -> FeatureBlocks:
    if not parts:
        return {}
    # Said outright, since other runtimes' maxima and sorts may turn NaN into a number.
    absence = signal[:, 0, :1] * 0
    return {(source, name): part[..., None].flatten(1) + absence for name, part in parts.items()}


def _joined(windows: Tensor, blocks: FeatureBlocks) -> Tensor:
    return torch.cat([windows.new_zeros(windows.shape[0], 0), *blocks.values()], 1)


@lru_cache(maxsize=64)
def _columns(features: FixedFeatures) -> tuple[FeatureColumn, ...]:
    blank = torch.zeros(1, features.window, channel_count(features.sensors))
    described, personal = [], []
    for (source, name), block in features._blocks(blank).items():
        slow = source.endswith("_slow")
        moving = source == "bank" or (not slow and SENSORS[source].is_motion)
        group: FeatureGroup = "motion" if moving else "body"
        group = "signed" if name.startswith("signed") else group
        for index in range(block.shape[1]):
            full = f"{source}_{name}" + f"_{index}" * (block.shape[1] > 1)
            described.append(FeatureColumn(full, DEFINITIONS[name], group))
            if slow and features.personal:
                definition = f"{full}, standardised on the person's own recordings."
                personal.append(FeatureColumn(f"personal_{full}", definition, "personal"))
    return *described, *personal


def _vector(signal: Tensor) -> dict[str, Tensor]:
    """Describes a vector's length, and how much it turns, whichever way the device is held."""
    wander = motion.length(signal - signal.mean(1, keepdim=True)).mean(1)
    return physiology.level(motion.length(signal)) | {"wander": wander.sqrt()}


def _for_scores(sensor: Sensor, signal: Tensor, rate: float) -> dict[str, Tensor]:
    """Returns the few features of a regression, whose labels are few too."""
    if sensor.features == "vector":
        return _vector(signal / sensor.spread)
    if sensor.is_vector:
        size = motion.length(signal)
        return {"size": size.mean(1) / 2, "size_spread": size.std(1).sqrt()}
    signal = signal[..., 0]
    if sensor.features == "pulse":
        return physiology.pulse(signal, rate)
    if sensor.centre > 2 * sensor.spread:  # Compressing it would hide its changes.
        signal = signal - sensor.centre
    return physiology.level(signal) | {"trend": physiology.trend(signal, rate)}


def _slow(sensor: Sensor, signal: Tensor, rate: float) -> dict[str, Tensor]:
    """Returns the features that need a long window, and that differ much between people."""
    if sensor.features == "acceleration":
        return physiology.restlessness(signal, rate)
    if not sensor.physiological:
        return {}
    signal = signal[..., 0]
    if sensor.features == "pulse":
        return physiology.pulse_spectrum(signal, rate)
    if sensor.centre > 2 * sensor.spread:
        return physiology.steadiness((signal - sensor.centre) / sensor.spread, rate)
    return physiology.responses((signal.clamp(min=0) + 0.02).log(), rate)  # It spans decades.
