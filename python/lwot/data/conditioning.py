"""From an instrument's samples to a record's: from the trigger on, at one rate, with repeats averaged."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .quality import power_spectrum, strongest_band

_TAPS = 24  # either side, of the windowed sinc that moves a signal by part of a sample
_NEGLIGIBLE_RADIANS = 0.01  # a shift below this leaves the samples as they are
_MOST_RATIO = 10**4


class Trace(NamedTuple):
    values: NDArray[np.float32]
    rate: float  # Hz
    trigger: float  # in samples from the first; negative if the trace starts after it

    def length(self, rate: float) -> int:
        """Samples at `rate`, from the trigger on."""
        return math.floor((len(self.values) - 1 - round(self.trigger)) * rate / self.rate + 1e-6) + 1

    def after_trigger(self) -> NDArray[np.float32]:
        return self.values[max(0, round(self.trigger)) :]


def resampled(trace: Trace, rate: float, count: int, frequency: float | None) -> NDArray[np.float32]:
    """`count` samples from the trigger on, through an anti-alias filter if the rate falls."""
    if not 1 / _MOST_RATIO <= rate / trace.rate <= 100:
        raise InputError(f"its sampling rate, {trace.rate:g} Hz, is too far from the data set's {rate:g} Hz")
    ratio = Fraction(rate / trace.rate).limit_denominator(_MOST_RATIO)
    if ratio == 1:
        return _window(trace, 0, count, frequency)
    from scipy.signal import resample_poly

    up, down = ratio.numerator, ratio.denominator
    margin = down * math.ceil(12 / min(up, down))
    wide = _window(trace, -margin, math.ceil(count / ratio) + 2 * margin, frequency)
    level = wide.mean()
    return (
        level + resample_poly(wide - level, up, down, window=("kaiser", 8.0))[margin * up // down :][:count]
    )


def averaged(
    traces: Sequence[Trace], rate: float, count: int, frequency: float | None
) -> tuple[NDArray, float]:
    """The mean of repeats, each aligned on the first, and the RMS noise that is left in it; NaN for one."""
    first = resampled(traces[0], rate, count, frequency)
    if len(traces) == 1:
        return first, math.nan
    repeats, covered = [first], [np.ones(count, bool)]
    for trace in traces[1:]:
        shift = lag(resampled(trace, rate, count, frequency), first, frequency and frequency / rate)
        trace = trace._replace(trigger=trace.trigger + shift * trace.rate / rate)
        repeats.append(resampled(trace, rate, count, 0.5 * rate))
        places = trace.trigger + np.arange(count) * trace.rate / rate
        covered.append((places > -0.5) & (places < len(trace.values) - 0.5))
    mean = np.average(repeats, 0, np.array(covered, np.float32))
    spread = (np.array(repeats) - mean)[:, np.all(covered, 0)]
    return mean, math.sqrt(spread.var(1).mean() / (len(traces) - 1)) if spread.size else math.nan


def lag(values: NDArray, reference: NDArray, cycles_per_sample: float | None) -> float:
    """By how many samples `values` comes after `reference`; 0 if they are not alike."""
    from scipy import fft

    size = fft.next_fast_len(len(values) * 3 // 2, real=True)
    frequencies = fft.rfftfreq(size)
    band = np.exp(-(((frequencies / cycles_per_sample - 1) / 0.7) ** 4)) if cycles_per_sample else 1
    one, other = (band * fft.rfft(own - own.mean(), size) for own in (values, reference))
    cross, reach = one * other.conj(), len(values) // 4
    shift = float(np.roll(fft.irfft(cross, size), reach)[: 2 * reach + 1].argmax() - reach)
    for _ in range(3):  # Newton's method on the band-limited correlation
        turned = cross * np.exp(2j * np.pi * frequencies * shift)
        if turned.real.sum() <= 0.5 * np.linalg.norm(one) * np.linalg.norm(other):
            return 0.0
        shift -= np.clip(frequencies @ turned.imag / (2 * np.pi * frequencies**2 @ turned.real), -0.5, 0.5)
    return shift


def _window(trace: Trace, offset: int, count: int, frequency: float | None) -> NDArray[np.float32]:
    """At the trace's own rate, from `offset` samples after the trigger. Its ends are held."""
    whole = round(trace.trigger)
    part = trace.trigger - whole
    if abs(part) > 1e-3:
        frequency = frequency or strongest_band(*power_spectrum([trace.values], trace.rate))[0]
    if abs(2 * np.pi * part * (frequency or 0) / trace.rate) < _NEGLIGIBLE_RADIANS:
        return _held(trace.values, whole + offset, count)
    places = np.arange(-_TAPS, _TAPS + 1) - part
    taps = np.sinc(places) * np.i0(8 * np.sqrt(1 - (places / (_TAPS + 1)) ** 2))
    wide = _held(trace.values, whole + offset - _TAPS, count + 2 * _TAPS)
    return np.correlate(wide, (taps / taps.sum()).astype(np.float32))


def _held(values: NDArray, first: int, count: int) -> NDArray:
    if first >= 0 and first + count <= len(values):
        return values[first : first + count]
    return values.take(np.arange(first, first + count), mode="clip")
