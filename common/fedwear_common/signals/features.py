"""The fixed features that sit beside the learned ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedwear_common.settings.schema import FeatureSet
from fedwear_common.signals import motion, physiology
from fedwear_common.signals.sensors import SENSORS, Sensor, SensorName, columns


def fixed_features(
    windows: Tensor, sensors: Sequence[SensorName], rate: float, which: FeatureSet
) -> Tensor:
    """Maps (windows, time, channels) in physical units to (windows, features).

    The features of a sensor that a window lacks are NaN.
    """
    signals = {name: windows[..., place].contiguous() for name, place in columns(sensors).items()}
    parts = [windows.new_zeros(windows.shape[0], 0)]
    acc = next((signals[n] for n in signals if SENSORS[n].features == "acceleration"), None)
    for name, signal in signals.items() if which != "none" else ():
        sensor = SENSORS[name]
        if which == "physiology":
            own = _physiology(sensor, signal, rate)
        elif sensor.features == "acceleration":
            own = motion.acceleration(signal, rate, rich=which == "rich")
        elif sensor.features == "rotation":
            own = motion.rotation(signal, acc, rate, rich=which == "rich")
        elif which == "motion":
            continue
        elif sensor.is_vector:
            own = _vector(signal / sensor.spread)
        else:
            own = physiology.level(signal[..., 0] - sensor.centre * (which == "compact"))
        # Said outright, since other runtimes' maxima and sorts may turn NaN into a number.
        absence = signal[:, 0, :1] * 0
        parts.append(torch.cat([part[..., None].flatten(1) for part in own], 1) + absence)
    return torch.cat(parts, 1)


def _vector(signal: Tensor) -> list[Tensor]:
    """Describes a vector's length, and how much it turns, whichever way the device is held."""
    swing = motion.length(signal - signal.mean(1, keepdim=True)).mean(1)
    return [*physiology.level(motion.length(signal)), swing.sqrt()]


def _physiology(sensor: Sensor, signal: Tensor, rate: float) -> list[Tensor]:
    if sensor.features == "vector":
        return _vector(signal / sensor.spread)
    if sensor.is_vector:
        size = motion.length(signal)
        return [size.mean(1) / 2, size.std(1).sqrt()]
    signal = signal[..., 0]
    if sensor.features == "pulse":
        return physiology.pulse(signal, rate)
    if sensor.centre > 2 * sensor.spread:  # Compressing it would hide its changes.
        signal = signal - sensor.centre
    return [*physiology.level(signal), physiology.trend(signal, rate)]
