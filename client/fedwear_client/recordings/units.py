"""The unit that values must be in, where their file does not say."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.cells import Floats
from fedwear_client.recordings.columns import Unit
from fedwear_client.recordings.files import File
from fedwear_client.recordings.stream import Series
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS, SensorName

_LADDERS: dict[SensorName, tuple[tuple[Unit, ...], tuple[float, ...]]] = {}
for _name, _sensor in SENSORS.items():
    _sorted = sorted(_sensor.guesses.items(), key=lambda item: item[1]) or [(_sensor.unit, (0, 0))]
    _edges = [(a[1][1] * b[1][0]) ** 0.5 for a, b in pairwise(_sorted)]
    _LADDERS[_name] = tuple(_sensor.unit_named(n) for n, _ in _sorted), tuple(_edges)
_SECONDS_TO_JUDGE = 5


def infer_unit(sensor: SensorName, stream: Series) -> Unit:
    rung = _rungs(sensor, stream.excerpt[1].T[:, None].astype(float))[0]
    return _LADDERS[sensor][0][int(rung)]


def convert_each(sensor: SensorName, pieces: Floats) -> Floats:
    """Converts (channels, pieces, rows), judging each piece's unit by its own values alone."""
    units = np.array([(unit.scale, unit.shift) for unit in _LADDERS[sensor][0]])
    scale, shift = units[_rungs(sensor, pieces)].T[:, :, None]
    return np.asarray(pieces * scale + shift)


def require_gravity(file: File | str, stream: Series, unit: Unit, *, stated: bool) -> None:
    """Over a second, motion mostly cancels and gravity stays: about 1 g must remain."""
    values = stream.excerpt[1] * np.float64(unit.scale)
    second = min(max(round(stream.rate), 1), len(values))
    seconds = values[: len(values) // second * second].reshape(-1, second, 3)
    if stated and len(seconds) < _SECONDS_TO_JUDGE:
        return
    steady = np.median(np.linalg.norm(seconds.mean(axis=1), axis=1))
    overall = np.median(np.linalg.norm(seconds, axis=2))
    if steady < 0.5 or steady < 0.3 * overall:
        raise gravity_free(file)
    if steady > 2.5:
        raise InputError(
            f"{file}: read in {unit.name}, its acceleration averages {steady:.3g} g where gravity "
            "is 1 g. Convert it to g or m/s² and name the unit in the header, as in 'acc_x (g)'."
        )


def gravity_free(file: File | str) -> InputError:
    return InputError(
        f"{file}: its acceleration has no gravity in it, and posture cannot be told without. "
        "Export the total (raw) acceleration, or give the gravity columns or file with it."
    )


def _rungs(sensor: SensorName, pieces: Floats) -> NDArray[np.intp]:
    quantile = 0.99 if sensor == "gyro" else 0.5
    size = np.quantile(np.linalg.norm(pieces, axis=0), quantile, axis=-1)
    return np.asarray(np.searchsorted(_LADDERS[sensor][1], size))
