"""The fixed features that sit beside the learned ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedwear_common.settings.schema import FeatureSet
from fedwear_common.signals import motion, physiology
from fedwear_common.signals.sensors import SENSORS, SensorName, columns


def fixed_features(
    windows: Tensor, sensors: Sequence[SensorName], rate: float, which: FeatureSet
) -> Tensor:
    """(windows, time, channels) in physical units to (windows, features).

    The features of a sensor that a window lacks are NaN.
    """
    signals = {name: windows[..., place].contiguous() for name, place in columns(sensors).items()}
    parts = [windows.new_zeros(len(windows), 0)]
    for name, signal in signals.items() if which != "none" else ():
        if which == "physiology":
            own = _physiology(name, signal, rate)
        elif name == "acc":
            own = motion.acceleration(signal, rate, rich=which == "rich")
        elif name == "gyro":
            own = motion.rotation(signal, signals.get("acc"), rate, rich=which == "rich")
        elif which == "rich":
            own = physiology.level(signal[..., 0])
        else:
            continue
        # Said outright, since other runtimes' maxima and sorts may turn NaN into a number.
        absence = signal[:, 0, :1] * 0
        parts.append(torch.cat([part[..., None].flatten(1) for part in own], 1) + absence)
    return torch.cat(parts, 1)


def _physiology(name: SensorName, signal: Tensor, rate: float) -> list[Tensor]:
    if SENSORS[name].is_vector:
        size = motion.length(signal)
        return [size.mean(1) / 2, size.std(1).sqrt()]
    signal = signal[..., 0]
    if name == "ppg":
        return physiology.pulse(signal, rate)
    if name == "temp":
        signal = signal - SENSORS[name].centre
    return [*physiology.level(signal), physiology.trend(signal, rate)]
