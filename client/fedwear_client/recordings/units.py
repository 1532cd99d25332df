"""The unit that values must be in, where their file does not say. A guess has to fit closely."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.columns import ACCELERATION, DEGREES, RADIANS, how_to_state
from fedwear_client.recordings.files import File
from fedwear_client.recordings.stream import Series
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS, SensorName
from fedwear_common.signals.units import PhysicalUnit

_SECONDS_TO_JUDGE = 5
_FASTEST_SUSTAINED_TURN = 10  # Radians a second that no limb keeps up for half of a recording.
_TILT_STEP, _TILT_SECONDS, _TILT_LOOKS = SECOND / 5, 30, 16
_NO_TILT, _LIVELY_SWAY = (math.nan, 0.0, 0.0), 0.15

Ranges = dict[PhysicalUnit, tuple[float, float]]


@dataclass(frozen=True)
class UnitGuess:
    """What one recording shows of a unit.

    Attributes:
        unit: None if no known unit fits.
        sure: False if the recording is too short or too still, so that another had better tell.
        size: The typical size of its values.
    """

    unit: PhysicalUnit | None
    sure: bool
    size: float


def candidate_ranges(sensor: SensorName, extra: PhysicalUnit | None = None) -> Ranges:
    """Returns the units that may be assumed, each with the range of typical sizes that it
    explains."""
    row = SENSORS[sensor]
    ranges = {row.unit_named(name): limits for name, limits in row.guesses.items()}
    return ranges | ({extra: (0.8 / extra.scale, 1.25 / extra.scale)} if extra else {})


def guess_unit(
    sensor: SensorName, stream: Series, ranges: Ranges, acceleration: Series | None
) -> UnitGuess:
    """`acceleration` is that of the same recording, in any unit. It tells a gyroscope's."""
    values, family = stream.excerpt[1].astype(float), SENSORS[sensor].features
    if not len(values := values[np.isfinite(values[:, 0])]):
        return UnitGuess(next(iter(ranges)), False, 0)
    if family == "rotation":
        return _guess_rotation(stream, values, ranges, acceleration)
    size, sure = float(np.median(_sizes(values.T))), True
    if family == "acceleration":
        size, calm = _gravity(values, stream.rate)
        if calm:
            ranges = {unit: (0.8 / unit.scale, 1.25 / unit.scale) for unit in ranges}
        sure = len(values) >= _SECONDS_TO_JUDGE * stream.rate
    unit = next((unit for unit, (low, high) in ranges.items() if low <= size <= high), None)
    return UnitGuess(unit, sure and (unit is not None or family != "acceleration"), size)


def misfit(file: File, sensor: SensorName, size: float) -> InputError:
    """Returns the error for values that fit no unit."""
    if sensor == ACCELERATION and size < 0.5:
        return gravity_free(file)
    units = ", ".join(SENSORS[sensor].guesses)
    cause = f"its {sensor} is typically {size:.4g}, which fits none of {units}"
    if sensor == ACCELERATION:
        cause = (
            f"its gravity measures {size:.4g}, which is not 1 g in any known unit ({units}), "
            "so it is in raw counts or has no gravity in it"
        )
    return InputError(f"{file}: {cause}. {how_to_state(sensor)}")


def convert_each(sensor: SensorName, pieces: Floats, ranges: Ranges) -> Floats:
    """Converts (channels, pieces, rows), taking for each piece the unit nearest to its own size."""
    units = sorted(ranges, key=ranges.__getitem__)
    highs, lows = [ranges[unit][1] for unit in units[:-1]], [ranges[unit][0] for unit in units[1:]]
    sizes = _sizes(pieces)
    size = np.median(sizes, axis=-1)
    if SENSORS[sensor].features == "rotation":
        size = np.maximum(
            np.quantile(sizes, 0.99, axis=-1), size * lows[0] / _FASTEST_SUSTAINED_TURN
        )
    rungs = np.searchsorted(np.sqrt(np.multiply(highs, lows)), size)
    scale, shift = np.array([(unit.scale, unit.shift) for unit in units])[rungs].T[:, :, None]
    return np.asarray(pieces * scale + shift)


def require_gravity(file: File | str, stream: Series, unit: PhysicalUnit) -> None:
    """Refuses acceleration in which, read in this unit, about 1 g does not remain on average."""
    values = stream.excerpt[1] * np.float64(unit.scale)
    values = values[np.isfinite(values[:, 0])]
    if len(values) < _SECONDS_TO_JUDGE * max(round(stream.rate), 1):
        return
    if (size := _gravity(values, stream.rate)[0]) < 0.45:
        raise gravity_free(file)
    if size > 1.9:
        raise InputError(
            f"{file}: read in {unit.name}, its acceleration averages {size:.3g} g where gravity "
            "is 1 g. Convert it to g or m/s² and name the unit in the header, as in 'acc_x (g)'."
        )


def gravity_free(file: File | str) -> InputError:
    return InputError(
        f"{file}: its acceleration has no gravity in it, and posture cannot be told without. "
        "Export the total (raw) acceleration, or give the gravity columns or file with it."
    )


def includes(acceleration: Series, gravity: Series) -> bool:
    """Says whether acceleration has in it the gravity that was recorded beside it, in any known
    unit.
    """
    looks = _side_by_side(acceleration, gravity, SECOND)
    own, down = (np.concatenate([look[i] for look in looks] or [np.empty((0, 3))]) for i in (0, 1))
    if not (usable := np.isfinite(own + down).all(1) & down.any(1) & own.any(1)).any():
        return True
    own, down = own[usable], down[usable]
    along = np.abs((own * down).sum(1)) / np.square(down).sum(1)
    aligned = np.median(along * _sizes(down.T) / _sizes(own.T)) > 0.8
    scales = [unit.scale for unit in candidate_ranges(ACCELERATION)]
    ratios = np.median(along) * np.divide.outer(scales, scales)
    return bool(abs(np.median(along) - 1) < 0.25 or (aligned and (abs(ratios - 1) < 0.25).any()))


def _sizes(channels: Floats) -> Floats:
    return np.asarray(np.linalg.norm(channels, axis=0) if len(channels) > 1 else channels[0])


def _gravity(values: Floats, rate: float) -> tuple[float, bool]:
    """Returns the size of gravity in (rows, 3) acceleration, or 0 if it has none, and whether it
    was calm.

    Calm moments show it closely. Without them, motion mostly cancels over a second.
    """
    second = min(max(round(rate), 1), len(values))
    seconds = values[: len(values) // second * second].reshape(-1, second, 3)
    means = seconds.mean(axis=1)
    steady = _sizes(means.T)
    calm = _sizes(seconds.std(axis=1).T) < 0.1 * steady
    if calm.mean() >= 0.2:
        return float(np.median(steady[calm])), True
    overall = np.median(np.linalg.norm(seconds, axis=2))
    if np.median(steady) < 0.3 * overall:
        return 0.0, False
    # Turning shrinks the mean, and swinging swells the size of each sample.
    return float(min(np.sqrt(np.median(steady) * overall), 1.2 * np.median(steady))), False


def _guess_rotation(
    stream: Series, values: Floats, ranges: Ranges, acceleration: Series | None
) -> UnitGuess:
    """Gyroscopes reach 35 rad/s, so size alone proves only degrees. Tilting proves either."""
    size = float(np.quantile(np.abs(values).max(axis=1), 0.99))
    slope, agreement, sway = _tilt_gain(stream, acceleration) if acceleration else _NO_TILT
    gain = slope if agreement > 0.6 else math.nan
    if size > ranges[DEGREES][1] or (gain < 0.2 * DEGREES.scale and size > ranges[RADIANS][1]):
        return UnitGuess(None, True, size)
    if size > ranges[RADIANS][1] or np.median(_sizes(values.T)) > _FASTEST_SUSTAINED_TURN:
        return UnitGuess(DEGREES, True, size)
    for unit in (RADIANS, DEGREES):
        if 0.3 < gain / unit.scale < 4:
            return UnitGuess(unit, True, size)
    if sway > _LIVELY_SWAY and size < _FASTEST_SUSTAINED_TURN:
        return UnitGuess(RADIANS, True, size)  # No body moves that much at 10 deg/s.
    if agreement > 0.25 and slope < 4 * DEGREES.scale:
        return UnitGuess(DEGREES, False, size)
    if acceleration and size > _FASTEST_SUSTAINED_TURN:
        # Turning that fast in radians would shake the accelerometer by more than gravity does.
        felt = _sizes(acceleration.excerpt[1].T.astype(float))
        if np.nanquantile(felt, 0.99) < 1.3 * np.nanmedian(felt):
            return UnitGuess(DEGREES, False, size)
    return UnitGuess(RADIANS, False, size)


def _tilt_gain(rotation: Series, acceleration: Series) -> tuple[float, float, float]:
    """Compares a gyroscope with the turning of gravity.

    Returns:
        The radians that gravity turns for each unit of the gyroscope, the correlation of the two,
        and the typical radians that gravity turns in a step.
    """
    expected, seen = [np.empty((0, 3))], [np.empty((0, 3))]
    for felt, turning in _side_by_side(acceleration, rotation, _TILT_STEP):
        with np.errstate(invalid="ignore", divide="ignore"):
            down = felt / _sizes(felt.T)[:, None]
        turn = np.cross(down, turning) * (_TILT_STEP / SECOND)
        expected.append((turn[1:] + turn[:-1]) / 2)
        seen.append(np.diff(down, axis=0))
    x, y = np.concatenate(expected), np.concatenate(seen)
    usable = np.isfinite(x + y).all(axis=1)
    if usable.sum() < 20:
        return _NO_TILT
    x, y = (each[usable] - each[usable].mean(axis=0) for each in (x, y))
    product, power = abs(float(np.vdot(x, y))), float(np.vdot(x, x))
    if not product:
        return _NO_TILT
    swayed = float(np.vdot(y, y))
    return product / power, product / math.sqrt(power * swayed), math.sqrt(swayed / len(y))


def _side_by_side(one: Series, other: Series, step: float) -> list[tuple[Floats, Floats]]:
    """Both streams' means over the same steps of time, in a few stretches spread over the first."""
    times, span = one.excerpt[0], _TILT_SECONDS * SECOND
    starts = np.unique((times[:: max(len(times) // 256, 1)] - times[0]) // span) * span + times[0]
    return [
        (_means(one, start, span, step), _means(other, start, span, step))
        for start in starts[:: -(-len(starts) // _TILT_LOOKS)]
    ]


def _means(stream: Series, start: float, span: float, step: float) -> NDArray[np.float64]:
    times, values = stream.between(start, start + span)
    known = np.isfinite(values[:, 0])
    bins, count = ((times[known] - start) // step).astype(int), round(span / step)
    sums = np.stack([np.bincount(bins, channel, count) for channel in values[known].T], axis=1)
    with np.errstate(invalid="ignore"):
        return np.asarray(sums / np.bincount(bins, minlength=count)[:, None])
