"""The unit that values must be in, where their file does not say."""

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings import columns as known
from fedwear_client.recordings.cells import Floats
from fedwear_client.recordings.columns import Unit
from fedwear_client.recordings.files import File
from fedwear_client.recordings.stream import Series
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SensorName

# Each sensor's candidate units, and the sizes at which one gives way to the next. Gravity sets the
# size of acceleration; no limb keeps up 20 rad/s; no skin is at 60 Celsius.
_LADDERS: dict[SensorName, tuple[tuple[Unit, ...], tuple[float, ...]]] = {
    "acc": ((known.G, known.METRES, known.SIXTY_FOURTHS, known.MILLI_G), (3.5, 30, 300)),
    "gyro": ((known.RADIANS, known.DEGREES), (20,)),
    "ppg": ((Unit("arbitrary", 1.0),), ()),
    "eda": ((known.MICROSIEMENS,), ()),
    "temp": ((known.CELSIUS, known.FAHRENHEIT, known.KELVIN), (60, 200)),
}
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
