"""Columns of times and of sample numbers: how to tell them, and the clock that they give."""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .channel import Clock, plain_name

TIME_WORD = re.compile(r"time|zeit|temps|tiempo|tempo|tijd|czas|время|时间|時間|^seconds?$")
_SHORT_TIME_NAME = re.compile(r"t+(\d*|s|vec(tor)?|axis|arr(ay)?|val(ue)?s?)")
_INDEX_NAME = re.compile(
    r"|index|idx|sequence|n|no|nr|(samples?|points?)(n|no|nr|num|number|index)?|unnamed0"
)


@lru_cache(maxsize=4096)
def names_time(name: str) -> bool:
    """Only a column that also rises is time: T may be a temperature."""
    return bool(TIME_WORD.search(plain_name(name)) or _SHORT_TIME_NAME.fullmatch(plain_name(name)))


def names_index(name: str) -> bool:
    return bool(_INDEX_NAME.fullmatch(plain_name(name)))


def is_index(column: NDArray) -> bool:
    """Whole numbers that go up by one."""
    first = float(column[0])
    if not first.is_integer() or float(column[-1]) - first != len(column) - 1:
        return False
    return bool((np.diff(column) == 1).all())


def rises(column: NDArray, least: int = 3) -> bool:
    """As times do, even with a fault in them. With no name to go by, one or two steps up prove nothing."""
    ups = np.count_nonzero(column[1:] > column[:-1])
    downs = np.count_nonzero(column[1:] < column[:-1])
    return bool(ups >= least and ups > 12 * downs)


def is_too_coarse(times: NDArray) -> bool:
    """Times that were rounded until they change only once allow almost any rate."""
    return len(times) > 2 and bool(np.count_nonzero(times[1:] != times[:-1]) < 2)


def clock_of_times(times: NDArray, stated_rate: float | None = None) -> Clock:
    """The line through a column of seconds, which may have been rounded until its steps repeat.

    Of the rates that the times allow, it has the stated one, or else the roundest.
    """
    times = np.asarray(times, np.float64)
    if len(times) < 2 or not times[-1] > times[0]:
        raise InputError("its times do not rise, or are not all numbers")
    step = (times[-1] - times[0]) / (len(times) - 1)
    starts = _starts(times, step)
    worst = max(starts.max() - times[0], times[0] - starts.min())
    if not worst <= 0.25 * step:
        return _clock_of_coarse_times(times, step, stated_rate)
    doubt = 2 * worst / (step * len(times)) + 1e-11
    rate = next(rate for rate in _likely_rates(step, stated_rate) if abs(rate * step - 1) <= doubt)
    return Clock(rate, _likeliest_start(float(times[0] - worst), float(times[0] + worst), rate))


@np.errstate(over="ignore", invalid="ignore")
def _clock_of_coarse_times(times: NDArray, mean_step: float, stated_rate: float | None) -> Clock:
    if not np.isfinite(times).all():
        raise InputError(f"its time at sample {np.argmin(np.isfinite(times)) + 1} is not a number")
    quanta = _last_places(times)
    step, start = _fitted_line(times, 1 / np.maximum(quanta, 0.05 * mean_step))
    # A column that is exact but for a missing row also looks rounded to its step.
    gaps = np.diff(times)
    if stated_rate and abs(stated_rate * step - 1) < 0.1:
        is_usual = np.abs(gaps * stated_rate - 1) < 1e-3
    else:
        is_usual = np.abs(gaps / step - 1) < 0.05
    is_exact = gaps.min() > 0 and is_usual.mean() > 0.5 and (is_usual | (gaps > 1.5 * step)).all()
    if step > 0 and not is_exact:
        reach = 0.5 * quanta + 1e-3 * step
        for rate in _likely_rates(step, stated_rate):
            starts = _starts(times, 1 / rate)
            earliest = float((starts - reach).max())
            latest = float((starts + reach).min())
            if earliest <= latest:
                return Clock(rate, _likeliest_start(earliest, latest, rate))
        has_slight_jitter = (np.abs(_starts(times, step) - start) <= 0.6 * quanta + 0.1 * step).all()
        if has_slight_jitter:
            return Clock(float(1 / step), float(start))
    sample = int(np.argmax(np.abs(gaps - step) - quanta[1:])) + 1
    raise InputError(
        f"it is unevenly sampled: sample {sample + 1} comes {gaps[sample - 1]:.3g} s "
        f"after the one before, and the mean step is {step:.3g} s"
    )


def _fitted_line(times: NDArray, weights: NDArray) -> tuple[float, float]:
    """Its step and start. A rounded time is truest where it changes, so long repeats do not tilt the line."""
    elapsed = times - times[0]
    changes = np.flatnonzero(np.diff(times))
    if len(changes) < 2:
        step, start = np.polyfit(np.arange(len(times)), elapsed, 1, w=weights)
    else:
        halfway = (elapsed[changes] + elapsed[changes + 1]) / 2
        step, start = np.polyfit(changes + 0.5, halfway, 1, w=weights[changes])
    return step, times[0] + start


def _starts(times: NDArray, step: float) -> NDArray:
    """The time of the first sample, as each sample implies it."""
    elapsed = np.arange(len(times), dtype=np.float64)
    elapsed *= step
    return np.subtract(times, elapsed, out=elapsed)


def _likely_rates(step: float, stated_rate: float | None) -> Iterator[float]:
    """The stated one, and then those near 1 / `step`, roundest first."""
    if stated_rate:
        yield stated_rate
    for digits in range(1, 13):
        equally_round = rounded(1 / step, digits), rounded(1 / rounded(step, digits), 12)
        yield from sorted(equally_round, key=lambda rate: abs(rate * step - 1))


def _likeliest_start(earliest: float, latest: float, rate: float) -> float:
    """Most instruments put a sample on the trigger."""
    middle = (earliest + latest) / 2
    on_a_sample = round(middle * rate) / rate
    return on_a_sample if earliest <= on_a_sample <= latest else middle


def _last_places(times: NDArray) -> NDArray:
    """What one of each time's last printed digit is worth.

    It is found for each power of ten, so that it suits fixed decimals, significant digits, and LabVIEW's mix.
    """
    # They may have passed through float32, but whatever rounded them left gaps about as wide as its steps.
    quanta = np.minimum(np.abs(times) * 2.4e-7, 2 * np.diff(times).max())
    decades = np.floor(np.log10(np.maximum(np.abs(times), 1e-30)))
    quantum = np.inf
    for decade in np.unique(decades[times != 0])[::-1]:
        members = decades == decade
        quantum = min(quantum, _last_place(times[members], 10.0**decade))
        quanta[members] = np.maximum(quanta[members], quantum)
    quanta[times == 0] = quantum
    return quanta


def _last_place(times: NDArray, leading_place: float) -> float:
    gaps = np.abs(np.diff(times))
    widest_place = 1.01 * gaps[gaps > 0].min(initial=np.inf)
    for digits in range(10):
        place = leading_place * 10.0**-digits
        units = times / place
        if place <= widest_place and np.abs(units - units.round()).max() < 1e-4:
            return place
    return 0.0


def rate_of_step(step: float) -> float:
    """A stated step of 3.33333e-7 s, cut short in print or in float32, means 3 MHz."""
    for digits in range(1, 6):
        rate = rounded(1 / step, digits)
        printed = [rounded(1 / rate, places) for places in range(6, 12)]
        if rounded(step, 12) in printed or step == float(np.float32(1 / rate)):
            return rate
    return rounded(1 / step, 12)


def rounded(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")
