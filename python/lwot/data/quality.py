"""Signs that a channel is not a sound record of a wave."""

import math
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .burst import RINGING, measured_cycles
from .units import show_hertz

_BANDS = np.array([0.4, 0.7, 1.3, 1.6])  # over its centre: a burst's band, and its neighbours
_CYCLES_TO_JUDGE, _SAMPLES_TO_JUDGE = 100, 2**16
_LEAST_AT_RAIL = 4
_FEW_COUNTS = 3.5  # of a converter: a wave may fade from there to none
_FADED = 0.2  # a swing in the last half cycle, over that in the last two. A Hann burst ends below it
_OVERRANGE = 1e15  # no reading in any unit: instruments write the likes of 9.9e37 for one off their scale


class Fault(IntEnum):
    NONE = 0
    DEAD = 1
    CLIPPED = 2
    DRIVE = 3
    NOISY = 4

    @property
    def words(self) -> str:
        return ("sound", "dead", "clipped", "like the drive, not a sensor", "too noisy")[self]


def faults_of(
    signals: NDArray,
    per_cycle: float | None = None,
    cycles: float | None = None,
    marked: NDArray | None = None,
) -> NDArray[np.int8]:
    """The one test of a channel: a Fault for each signal, along the last axis.

    Crosstalk may reach the rail and harms nothing, so clipping counts only after the burst. Its samples
    `per_cycle` and its `cycles` are measured if need be. `marked` faults were found before resampling
    could hide them, and stand.
    """
    flat = signals.reshape(-1, signals.shape[-1])
    top, bottom = flat.max(1, keepdims=True), flat.min(1, keepdims=True)
    faults = np.where(top[:, 0] == bottom[:, 0], Fault.DEAD, Fault.NONE).astype(np.int8)
    faults[np.maximum(top, -bottom)[:, 0] > _OVERRANGE] = Fault.CLIPPED
    at_rails = np.count_nonzero((flat == top) | (flat == bottom), axis=1)
    for row in np.flatnonzero((at_rails > _LEAST_AT_RAIL) & (faults == Fault.NONE)):
        values = flat[row]
        if _is_clipped(values) and _is_clipped(_after_burst(values, per_cycle, cycles)):
            faults[row] = Fault.CLIPPED
    faults = faults.reshape(signals.shape[:-1])
    return faults if marked is None else np.where(marked == Fault.NONE, faults, marked)


def _after_burst(values: NDArray, per_cycle: float | None, cycles: float | None) -> NDArray:
    """All of a channel that is no longer than its burst, or has none."""
    if not per_cycle:
        frequency = strongest_band(*power_spectrum([values], 1))[0]
        per_cycle = 1 / frequency if frequency else len(values)
    first = int(((cycles or measured_cycles(values[None], per_cycle)) + RINGING) * per_cycle)
    return values[first:] if first < len(values) else values


def _is_clipped(values: NDArray) -> bool:
    return np.ptp(values) > 0 and (_is_clipped_above(values) or _is_clipped_above(-values))


def _is_clipped_above(values: NDArray) -> bool:
    """A finely sampled crest is flat too, but it has as many samples just below its top."""
    top, span = values.max(), np.ptp(values)
    at_top = values == top
    if np.count_nonzero(at_top) < _LEAST_AT_RAIL:
        return False
    below = values[~at_top]
    near = np.count_nonzero(below >= min(top - 0.02 * span, below.max()))
    return bool(
        top - np.median(values) > 0.2 * span and (at_top[1:] & at_top[:-1]).any() and at_top.sum() > 3 * near
    )


def padding_of(records: NDArray, per_cycle: float) -> NDArray[np.intp]:
    """(records, paths): how many of the last samples are a constant that fills up a record cut short."""
    least = max(3, int(per_cycle / 2))
    ends_flat = (records[..., -least:] == records[..., -1:]).all(2)
    flat = np.zeros(ends_flat.shape, np.intp)
    if not ends_flat.any():
        return flat
    padding = np.zeros_like(flat)
    for record, path in np.argwhere(ends_flat):
        values = records[record, path].astype(np.float64)
        before = np.trim_zeros(values - values[-1], "b")
        flat[record, path] = len(values) - len(before)
        if len(before) and not _comes_to_rest(before, per_cycle):
            padding[record, path] = flat[record, path]
    # A path that was cut in a lull seems to come to rest, but it does so when another stops.
    for record, path in np.argwhere(padding):
        stops_with_it = np.abs(flat[record] - padding[record, path]) <= per_cycle
        padding[record, stops_with_it] = flat[record, stops_with_it]
    return padding


def _comes_to_rest(values: NDArray, per_cycle: float) -> bool:
    """Whether these could be followed by true zeros, as if coarsely quantised or simulated without noise."""
    steps = np.diff(np.unique(np.append(values, 0)))
    count = steps.min()
    last_half, last_two = (np.abs(values[-math.ceil(cycles * per_cycle) :]).max() for cycles in (0.5, 2))
    if last_half <= _FEW_COUNTS * count:
        return True
    longest_rest = np.diff(np.flatnonzero(values), prepend=-1).max() - 1
    if longest_rest < per_cycle:  # it has noise, or a wave, everywhere else
        return False
    # Only a converter or a simulation is ever quite still, and only a simulated wave may stop abruptly.
    is_quantised = np.allclose(steps / count, np.rint(steps / count), rtol=0, atol=0.1)
    return not is_quantised or last_half < _FADED * last_two


def looks_like_drive(values: NDArray) -> bool:
    """One burst that starts at the trigger, and then only noise."""
    values = values[:_SAMPLES_TO_JUDGE]
    if min(values.argmax(), values.argmin()) > len(values) / 3:
        return False
    tail = values[-len(values) // 4 :]
    power = np.square(values - tail.mean())
    floor = power[-len(tail) :].mean()
    if floor > 1e-3 * power.max():
        return False
    energy = np.cumsum(power - floor, dtype=np.float64)
    begins, ends = (int(np.argmax(energy >= share * energy[-1])) for share in (0.001, 0.998))
    return begins < 0.3 * (ends - begins) and ends < len(values) / 2


def power_spectrum(signals: list[NDArray], rate: float) -> tuple[NDArray, NDArray]:
    """The frequencies, and the signals' summed power, in which each counts the same."""
    from scipy import fft

    size = fft.next_fast_len(max(map(len, signals)), real=True)
    powers = (np.square(np.abs(fft.rfft(values - values.mean(), size))) for values in signals)
    return fft.rfftfreq(size, 1 / rate), sum(power / (power.sum() or 1) for power in powers)  # type: ignore[return-value]


def strongest_band(frequencies: NDArray, power: NDArray) -> tuple[float, float]:
    """The centre of the band of ±30% that stands out most from its neighbours, and its share of the power."""
    total = np.concatenate([[0], np.cumsum(power, dtype=np.float64)])
    centres = np.geomspace(min(3 * frequencies[1], frequencies[-1]), frequencies[-1], 300)
    low, start, end, high = np.searchsorted(frequencies, np.outer(_BANDS, centres))
    best = np.argmax(2 * (total[end] - total[start]) - (total[high] - total[low]))
    band = slice(start[best], end[best])
    share = power[band].sum()
    return (float(frequencies[band] @ power[band] / share), float(share / total[-1])) if share else (0.0, 0.0)


def check_burst(signals: list[NDArray], rate: float, frequency: float) -> None:
    """Refuses signals whose burst is clearly at another frequency, as when their stored rate is wrong."""
    opening = int(_CYCLES_TO_JUDGE * rate / frequency) + 2
    for looked_at in ([signals[0][:opening]], signals):  # the first is quick, and nearly always enough
        frequencies, power = power_spectrum(looked_at, rate)
        low, start, end, high = np.searchsorted(frequencies, frequency * _BANDS)
        if 1.5 * (stated := power[start:end].sum()) > power[low:high].sum() and stated > 1e-4 * power.sum():
            return
    found, share = strongest_band(frequencies, power)
    if share > 0.6 and not 0.7 < found / frequency < 1.4:
        raise InputError(
            f"at a sampling rate of {show_hertz(rate)}, the stated {show_hertz(frequency)} burst shows up at "
            f"{show_hertz(found, 2)}: one of the two is wrong"
        )
