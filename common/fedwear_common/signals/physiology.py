"""Fixed features of the pulse and the skin, each of a magnitude under about one."""

import torch
from torch import Tensor
from torch.nn import functional

_SLOWEST, _FASTEST = 0.7, 3.2  # Beats a second.


def level(signal: Tensor) -> list[Tensor]:
    """(windows, time) to its mean and deviation, compressed, since devices differ by decades."""
    return [signal.mean(1).asinh() / 4, signal.std(1).log1p() / 4]


def trend(signal: Tensor, rate: float) -> Tensor:
    """The least-squares slope in units a minute, compressed."""
    minutes = torch.arange(signal.shape[1], device=signal.device) / rate / 60
    minutes = minutes - minutes.mean()
    return ((signal - signal.mean(1, keepdim=True)) @ minutes / (minutes @ minutes)).asinh() / 2


def heart(ppg: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    """Beats a minute, and the RMSSD of the intervals between beats in seconds."""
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


def pulse(ppg: Tensor, rate: float) -> list[Tensor]:
    beats_a_minute, variability = heart(ppg, rate)
    return [*level(ppg), (beats_a_minute - 75) / 40, (variability / 0.01).log1p() / 2 - 0.75]
