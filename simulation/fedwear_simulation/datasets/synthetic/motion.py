"""A synthetic person's accelerometer, gyroscope, magnetometer and barometer."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedwear_common.arrays import Floats
from fedwear_simulation.datasets.synthetic.schedule import (
    BOUTS_EACH,
    CLASSES,
    RECORDINGS,
    SETTLING_SECONDS,
    Schedule,
    clock,
    randomness,
    wander,
)

MotionSensor = Literal["acc", "gyro"]

_HARMONICS = np.arange(1, 7)  # Of the stride, which is two steps.
# An even gait repeats some axes with every step (even harmonics) and others with every stride.
_PARITY = {"acc": (0, 1, 0), "gyro": (1, 1, 1)}
_NOISE = {"acc": 0.01, "gyro": 0.02}
_CLIMB = {"upstairs": 0.25, "downstairs": -0.3}  # Metres a second.


def motion(schedule: Schedule, rate: float, sensor: MotionSensor) -> NDArray[np.float32]:
    """Returns (recordings, rows, 3): in the axes of the device."""
    times, bouts = clock(rate).ravel(), schedule.bouts()
    tired = schedule.fatigue.repeat(BOUTS_EACH) / 10 - 0.5

    # Both sensors replay this stream, so that they feel the same steps on the same device.
    gait = randomness(schedule.person, "gait")
    strides_per_second = np.array([bout.steps_per_second / 2 for bout in bouts]) * np.exp(
        gait.normal(0, 0.07) + gait.normal(0, 0.03, len(bouts)) - 0.04 * tired
    )
    vigour = np.exp(gait.normal(0, 0.18) + gait.normal(0, 0.08, len(bouts)) - 0.12 * tired)
    asymmetry = gait.uniform(0.03, 0.35)
    posture = np.array([bout.posture for bout in bouts]) + gait.normal(0, 0.1, len(bouts))
    # A person has a habit of wearing the device, and puts it on a little differently each time.
    worn = gait.normal(0, (0.2, 0.2, 0.6)) + gait.normal(0, 0.08, (RECORDINGS, 3))
    drift = (0.12 * wander(gait, times, 3)).astype(np.float32)
    swell = (1 + 0.12 * wander(gait, times, 1.5)).astype(np.float32)

    random = randomness(schedule.person, sensor)
    shapes = _stride_shapes(schedule, sensor, asymmetry, random) * vigour[:, None, None]
    # What a filter would remove before sampling at this rate is never generated.
    shapes *= (strides_per_second[:, None] * _HARMONICS < rate / 2)[:, None]
    weights = np.concatenate([shapes.real, shapes.imag], axis=2).astype(np.float32)
    turns = (2 * np.pi * _HARMONICS[:, None]).astype(np.float32)

    body = np.empty((3, len(times)), np.float32)
    rows = np.searchsorted(times, schedule.edges)
    for bout, (start, end) in enumerate(zip(schedule.edges, schedule.edges[1:], strict=False)):
        here = slice(rows[bout], rows[bout + 1])
        since = (times[here] - start).astype(np.float32)
        angles = turns * (since * float(strides_per_second[bout]) + drift[here])
        pace = np.minimum(np.minimum(since, float(end - start) - since) / SETTLING_SECONDS, 1)
        waves = np.concatenate([np.cos(angles), np.sin(angles)])
        body[:, here] = weights[bout] @ waves * (pace * swell[here])

    tilt = schedule.settled(posture, times)
    if sensor == "acc":
        body[2] -= 1
    else:
        body[1] += (schedule.settled(posture, times + 0.01) - tilt) / 0.01
    signal = _seen_by_device(body, tilt, worn)
    return signal + _NOISE[sensor] * random.standard_normal(signal.shape, np.float32)


def magnetic_field(schedule: Schedule, rate: float) -> NDArray[np.float32]:
    """Returns (recordings, rows, 3): the Earth's field, as the person leans and, while moving,
    turns.
    """
    random, times, bouts = randomness(schedule.person, "mag"), clock(rate).ravel(), schedule.bouts()
    pace = schedule.settled(np.array([bout.effort for bout in bouts]), times)
    heading = wander(random, times, 40) + 0.3 * pace * wander(random, times, 1)
    field = np.stack([20 * np.cos(heading), 20 * np.sin(heading), np.full(len(times), -44)])
    tilt = schedule.settled(np.array([bout.posture for bout in bouts]), times)
    signal = _seen_by_device(field.astype(np.float32), tilt, random.normal(0, 0.2, (RECORDINGS, 3)))
    return signal + 0.3 * random.standard_normal(signal.shape, np.float32)


def air_pressure(schedule: Schedule, rate: float) -> Floats:
    """Returns (recordings, rows): the day's weather, less 0.12 hPa for each metre of stairs
    climbed.
    """
    random, times = randomness(schedule.person, "baro"), clock(rate)
    climb = np.array([_CLIMB.get(CLASSES[index], 0.0) for index in schedule.activity])
    metres = np.interp(times, schedule.edges, np.r_[0, np.cumsum(climb * np.diff(schedule.edges))])
    weather = random.normal(1005, 8, (RECORDINGS, 1))
    return weather - 0.12 * metres + random.normal(0, 0.01, times.shape)


def _stride_shapes(
    schedule: Schedule, sensor: MotionSensor, asymmetry: float, random: np.random.Generator
) -> NDArray[np.complex128]:
    """Returns (bouts, 3, harmonics): the Fourier coefficients of one stride."""
    bouts = schedule.bouts()
    size = np.array([getattr(bout, sensor) for bout in bouts])[:, :, None]
    overtone = np.array([bout.harshness * np.exp(1j * bout.heel_lag) for bout in bouts])
    even_gait = np.array(_PARITY[sensor])[:, None] == _HARMONICS % 2
    typical = size * overtone[:, None, None] ** ((_HARMONICS - 1) // 2)
    typical *= np.where(even_gait, 1, asymmetry) * np.exp(1j * np.arange(3))[:, None]
    # The person's own strength and timing of each harmonic: in all they do, and per activity.
    quirks = random.normal(0, 1, (2 + schedule.activity.max(), 3, len(_HARMONICS), 2)) @ [1, 2j]
    shapes: NDArray[np.complex128] = typical * np.exp(
        0.2 * quirks[-1] + 0.12 * quirks[schedule.activity]
    )
    return shapes


def _seen_by_device(body: NDArray[np.float32], tilt: Floats, worn: Floats) -> NDArray[np.float32]:
    """Upright (3, samples) to (recordings, rows, 3): leaned with the posture, then as worn."""
    from scipy.spatial.transform import Rotation  # A bundle's install has no scipy.

    lean = tilt.astype(np.float32)
    cos, sin = np.cos(lean), np.sin(lean)
    body[0], body[2] = cos * body[0] - sin * body[2], sin * body[0] + cos * body[2]
    orientation = Rotation.from_rotvec(worn).as_matrix().astype(np.float32)
    return body.reshape(3, RECORDINGS, -1).transpose(1, 2, 0) @ orientation
