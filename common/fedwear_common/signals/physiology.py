"""Fixed features of the pulse and the skin. Signals are (windows, time) unless stated."""

from math import ceil

import torch
from torch import Tensor
from torch.nn import functional

from fedwear_common.signals.motion import length

_SLOWEST, _FASTEST = 0.7, 3.2  # Beats a second.
_PIECE = 8.0  # Seconds over which the heart rate is taken as steady.


def level(signal: Tensor) -> dict[str, Tensor]:
    """Returns the mean and deviation of (windows, time), compressed, as devices differ widely."""
    return {"level": signal.mean(1).asinh() / 4, "deviation": signal.std(1).log1p() / 4}


def trend(signal: Tensor, rate: float) -> Tensor:
    """Returns the least-squares slope in units a minute, compressed."""
    minutes = torch.arange(signal.shape[1], device=signal.device) / rate / 60
    minutes = minutes - minutes.mean()
    return ((signal - signal.mean(1, keepdim=True)) @ minutes / (minutes @ minutes)).asinh() / 2


def heart(ppg: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    """Returns the beats a minute, and the RMSSD of the intervals between beats in seconds."""
    samples = ppg.shape[1]
    frequencies = torch.arange(samples // 2 + 1, device=ppg.device) * (rate / samples)
    band = torch.sigmoid((frequencies - _SLOWEST) * 12) * torch.sigmoid(
        (_FASTEST - frequencies) * 3
    )
    spectrum = torch.view_as_real(torch.fft.rfft(ppg - ppg.mean(1, keepdim=True)))
    pulse = torch.fft.irfft(torch.view_as_complex(spectrum * band[:, None]), samples)

    reach = round(rate / _FASTEST)
    highest = functional.max_pool1d(pulse, 2 * reach + 1, 1, reach)
    rows = torch.arange(samples, device=ppg.device)
    inside = (rows >= reach) & (rows < samples - reach)
    beats = (pulse == highest) & (pulse > 0.3 * pulse.std(1, keepdim=True)) & inside
    # A parabola through each peak times it to a fraction of a sample.
    before, after = pulse.roll(1, 1), pulse.roll(-1, 1)
    offset = (after - before) / (2 * (2 * pulse - before - after)).clamp(min=1e-12)
    times = (rows + offset) / rate
    most = min(samples, int(samples / rate * _FASTEST) + 3)
    intervals = times.where(beats, torch.inf).topk(most, largest=False).values.diff()
    intervals = intervals.where(intervals.isfinite(), torch.nan)

    # A missed or doubled beat would swamp the variability.
    typical = _lower_median(intervals)
    intervals = intervals.where((intervals / typical - 1).abs() < 0.25, torch.nan)
    return 60 / intervals.nanmean(1), intervals.diff().square().nanmean(1).sqrt()


def _lower_median(values: Tensor) -> Tensor:
    """Returns (windows, 1): `nanmedian`, which ONNX lacks. It is infinite for a row of NaN."""
    known = ~values.isnan()
    middle = (known.long().sum(1, keepdim=True) - 1).clamp(min=0) // 2
    return values.where(known, torch.inf).sort(1).values.gather(1, middle)


def pulse(ppg: Tensor, rate: float) -> dict[str, Tensor]:
    beats_a_minute, variability = heart(ppg, rate)
    return level(ppg) | {
        "heart_rate": (beats_a_minute - 75) / 40,
        "variability": (variability / 0.01).log1p() / 2 - 0.75,
    }


def _log(values: Tensor, floor: float) -> Tensor:
    return (values / floor + 1).log() / 2


def pulse_spectrum(ppg: Tensor, rate: float) -> dict[str, Tensor]:
    """Describes the pulse by the spectra of overlapping pieces, which outlast some movement."""
    half = round(_PIECE * rate / 2)
    halves = ppg[:, : ppg.shape[1] // half * half].unflatten(1, (-1, half))
    pieces = torch.cat([halves[:, :-1], halves[:, 1:]], 2)
    pieces = pieces - pieces.mean(2, keepdim=True)
    bins = slice(ceil(_SLOWEST * _PIECE), ceil(_FASTEST * _PIECE))
    hertz = torch.arange(bins.start, bins.stop, device=ppg.device) / _PIECE
    size_of_pulse = pieces.square().mean(2, keepdim=True).sqrt()
    tapered = pieces / (size_of_pulse + 1e-6) * torch.hann_window(2 * half, device=ppg.device)
    power = torch.view_as_real(torch.fft.rfft(tapered)).square().sum(3)[..., bins]
    shares = power / (power.sum(2, keepdim=True) + 1e-6)
    peaks = shares**3  # Cubing leaves the strongest frequency, and trusts clean pieces most.
    weights = peaks.sum(2) + 1e-9
    rates, clarity = peaks @ hertz / weights, shares.square().sum(2)
    strength = _log(size_of_pulse[..., 0], 1e-3)
    return {
        "spectral_rate": torch.stack(
            [(rates * weights).sum(1) / weights.sum(1), rates.mean(1), rates.std(1)], 1
        ),
        "clarity": 4 * torch.stack([clarity.mean(1), clarity.amax(1)], 1),
        "strength": torch.stack([strength.mean(1), strength.std(1), strength.amin(1)], 1),
    }


def responses(signal: Tensor, rate: float) -> dict[str, Tensor]:
    """Describes how a slow signal rises and falls, as skin conductance does under arousal.

    `signal` must be on a scale where a change of 0.01 in a second is a response.
    """
    slow = functional.avg_pool1d(signal, round(rate / 2))
    change = slow[:, 2:] - slow[:, :-2]
    rise, fall, bend = change.relu(), (-change).relu(), change[:, 2:] - change[:, :-2]
    sizes = [rise.mean(1), fall.mean(1), rise.amax(1) / 3, bend.abs().mean(1), slow.std(1) / 10]
    return {
        "tonic": slow.mean(1),
        "drift": trend(10 * slow, 2),
        "response": _log(torch.stack(sizes, 1), 3e-4),
        "rising": torch.stack([(200 * change).tanh(), (100 * change - 1).sigmoid()], 2).mean(1),
    }


def steadiness(signal: Tensor, rate: float) -> dict[str, Tensor]:
    """Describes a signal that changes little, such as skin temperature, in units of its spread."""
    slow = functional.avg_pool1d(signal, round(rate))
    variation = _log(slow.std(1), 0.005)
    return {"mean": 4 * slow.mean(1), "variation": variation, "drift": trend(20 * slow, 1)}


def restlessness(acc: Tensor, rate: float) -> dict[str, Tensor]:
    """Describes how much (windows, time, 3) varies within each two seconds, and over the whole."""
    piece, size = round(2 * rate), length(acc)
    spread = size[:, : size.shape[1] // piece * piece].unflatten(1, (-1, piece)).std(2)
    logs = _log(spread, 0.003)
    whole = _log(spread.mean(1), 0.003), _log(length(acc.std(1)), 0.005)
    return {"restlessness": torch.stack([logs.mean(1), logs.std(1), *whole], 1)}
