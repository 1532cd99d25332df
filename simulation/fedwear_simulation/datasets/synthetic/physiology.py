"""A synthetic person's pulse, skin conductance and skin temperature, each (recordings, rows).

Fatigue acts far more plainly here than in real people: the cohort shows that a model can find
such a signal, not that one exists.
"""

import numpy as np

from fedwear_common.arrays import Floats
from fedwear_simulation.datasets.synthetic.schedule import (
    RECORDINGS,
    SECONDS,
    Schedule,
    clock,
    randomness,
    wander,
)

_SLOW_RATE = 4  # The body's slow processes run on this grid, whatever the sampling rate.
_SLOW = clock(_SLOW_RATE).ravel()
_LAGS = np.arange(60 * _SLOW_RATE) / _SLOW_RATE
_BEAT = np.linspace(0, 1, 512, endpoint=False)


def ppg(schedule: Schedule, rate: float) -> Floats:
    random, times = randomness(schedule.person, "ppg"), clock(rate)
    tired = schedule.fatigue.repeat(SECONDS * _SLOW_RATE)
    per_minute = _beats_a_minute(schedule, random)
    count = np.cumsum(per_minute) / (60 * _SLOW_RATE)
    beats = np.interp(np.arange(1, count[-1]), count, _SLOW)

    # Breathing and chance move each beat off the steady rhythm, less so when tired.
    breaths = 2 * np.pi * random.uniform(0.2, 0.3)
    variability = 0.032 * random.lognormal(0, 0.15) * np.exp(-0.15 * np.interp(beats, _SLOW, tired))
    beats += variability * (np.sin(breaths * beats) + random.standard_normal(len(beats)))
    beats = np.concatenate([[beats[0] - 3, beats[0] - 2, beats[0] - 1], beats, beats[-1] + [1, 2]])

    pulse = _pulse(random, harmonics=int(rate / 2 / (per_minute.max() / 60)))
    wave = np.interp(np.interp(times, beats, np.arange(len(beats))) % 1, _BEAT, pulse)
    height = 190 * random.lognormal(0, 0.12) * np.exp(-0.05 * schedule.fatigue[:, None])
    swing = 0.06 * np.sin(breaths * times)
    shaking = 0.01 + 0.02 * schedule.settled(_effort(schedule), times)
    signal: Floats = height * (
        wave * (1 + swing) + swing + shaking * random.normal(size=wave.shape)
    )
    return signal


def heart_rate(schedule: Schedule, rate: float) -> Floats:
    """It replays the pulse's random stream, so that the two agree."""
    per_minute = _beats_a_minute(schedule, randomness(schedule.person, "ppg"))
    return np.interp(clock(rate), _SLOW, per_minute)


def eda(schedule: Schedule, rate: float) -> Floats:
    random, times = randomness(schedule.person, "eda"), clock(rate)
    tired, strain = schedule.fatigue[:, None], _strain(schedule, lag=20)
    level = random.lognormal(0, 0.15) * (1.6 + 0.3 * tired) + 0.02 * wander(random, times, 20)
    # The level sinks while a rested person records, and climbs for a tired one.
    per_minute = 0.08 * (tired - 4) + random.normal(0, 0.05, tired.shape)
    trend = per_minute * (times - times[:, :1] - SECONDS / 2) / 60

    responses_per_minute = random.uniform(2, 5) * (1 + strain)
    bursts = random.random(len(_SLOW)) < responses_per_minute / (60 * _SLOW_RATE)
    sizes = random.lognormal(random.normal(-2.3, 0.3), 0.4, len(_SLOW))
    responses = _after(bursts * sizes, np.exp(-_LAGS / 4) - np.exp(-_LAGS / 0.75))
    sweat = np.interp(times, _SLOW, responses + 0.1 * strain)
    signal: Floats = level + trend + sweat + random.normal(0, 0.003, times.shape)
    return signal


def temp(schedule: Schedule, rate: float) -> Floats:
    random, times = randomness(schedule.person, "temp"), clock(rate)
    usual = random.normal(33, 0.8) + random.normal(0, 0.3, (RECORDINGS, 1))
    warming = 0.5 * np.interp(times, _SLOW, _strain(schedule, lag=30))
    return usual + warming + 0.05 * wander(random, times, 30) + random.normal(0, 0.01, times.shape)


def _beats_a_minute(schedule: Schedule, random: np.random.Generator) -> Floats:
    tired = schedule.fatigue.repeat(SECONDS * _SLOW_RATE)
    resting = random.normal(60, 5) + 2.6 * tired + 1.2 * wander(random, _SLOW, 15)
    return resting + random.uniform(12, 20) * _strain(schedule, lag=10)


def _pulse(random: np.random.Generator, harmonics: int) -> Floats:
    """Returns one beat about zero: a steep systolic wave, then its reflection after the dicrotic
    notch.
    """
    systolic = np.exp(-(((_BEAT - 0.2) / np.where(_BEAT < 0.2, 0.08, 0.14)) ** 2))
    reflected = np.exp(-(((_BEAT - random.uniform(0.46, 0.52)) / 0.16) ** 2))
    spectrum = np.fft.rfft(systolic + random.uniform(0.2, 0.4) * reflected)
    spectrum[0] = spectrum[harmonics + 1 :] = 0  # The rest would alias.
    return np.fft.irfft(spectrum)


def _effort(schedule: Schedule) -> Floats:
    return np.array([bout.effort for bout in schedule.bouts()])


def _strain(schedule: Schedule, lag: float) -> Floats:
    """Effort on the slow grid, as a body that takes `lag` seconds to respond feels it."""
    fading = np.exp(-_LAGS / lag)
    return _after(schedule.settled(_effort(schedule), _SLOW), fading / fading.sum())


def _after(causes: Floats, response: Floats) -> Floats:
    return np.convolve(causes, response)[: len(causes)]
