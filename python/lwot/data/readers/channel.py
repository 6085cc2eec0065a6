"""What every reader gives: channels, each with what its file says of time."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError
from ..units import scale_of

MOST_SAMPLES = 10**8  # in a channel
MOST_CHANNELS = 10**6

_OVERRANGE = 9e37  # what oscilloscopes write for a value that they could not measure

# Names that instruments give to facts about time, without case, spaces or underscores.
_FACTS = {
    "rate": r"fs|sr|rate|sampl(e|ing)(rate|freq(uency)?)",
    "step": r"dt|delta[xt]|[xt]?(increment|interval)|xincr|sampl(e|ing)(interval|period)|timestep",
    "start": r"[tx]0|[tx]?start|starttime|xorigin|xzero",
    "zero": r"zeroindex",
    "length": r"recordlength",
    "time unit": r"(horizontal|x)units?",
    "unit": r"(vertical|y)?units?",
}
_TIME_NAME = re.compile(r"t|x|(time|zeit|temps|tiempo|tempo)(axis|vector|stamps?)?|seconds?|x(axis|value)")
_INDEX_NAME = re.compile(r"|index|sequence|samples?|points?|n|no")


class Clock(NamedTuple):
    rate: float | None = None  # Hz
    start: float = 0.0  # of the first sample, in seconds after the trigger


@dataclass(frozen=True)
class Channel:
    name: str
    samples: int
    fetch: Callable[[], ArrayLike]
    clock: Clock = Clock()
    unit: str | None = None
    assumptions: tuple[str, ...] = ()  # of the reader, as sentences that do not name the file

    def values(self) -> NDArray[np.float32]:
        """In volts, if the file's unit is some kind of volt."""
        if not 2 <= self.samples <= MOST_SAMPLES:
            raise InputError(
                f"channel {self.name} has {self.samples:,} samples: expected 2 to {MOST_SAMPLES:,}"
            )
        with np.errstate(over="ignore"):
            values = np.asarray(self.fetch(), np.float32).ravel()
        if not max(values.max(), -values.min()) < _OVERRANGE:
            sample = np.argmin(np.abs(values) < _OVERRANGE)
            raise InputError(f"channel {self.name} has no finite value at sample {sample + 1}")
        scale = scale_of(self.unit, "voltage")
        return values if scale in (None, 1) else values * np.float32(scale)


def channel_of(name: str, values: NDArray, clock: Clock, unit: str | None) -> Channel:
    return Channel(name, len(values), lambda: values, clock, unit)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def fact_named(name: str) -> str | None:
    return next((fact for fact, names in _FACTS.items() if re.fullmatch(names, plain_name(name))), None)


def names_time(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(plain_name(name)))


def names_index(name: str) -> bool:
    return bool(_INDEX_NAME.fullmatch(plain_name(name)))


def stated_clock(facts: dict) -> Clock:
    """From a file's header, in seconds and Hz."""
    rate = facts.get("rate", 1 / facts["step"] if facts.get("step") else None)
    if rate is not None and not 0 < rate < np.inf:
        raise InputError(f"it states a sampling rate of {rate:g} Hz")
    start = facts.get("start", -facts.get("zero", 0) / (rate or 1))
    return Clock(rate and float(f"{rate:.12g}"), float(start))


def is_index(column: NDArray) -> bool:
    return (
        column[0] in (0, 1)
        and column[-1] - column[0] == len(column) - 1
        and bool((np.diff(column) == 1).all())
    )


def could_be_time(column: NDArray) -> bool:
    """For a column that has no name. It may have a fault; two or three rising values prove nothing."""
    rises, falls = np.count_nonzero(column[1:] > column[:-1]), np.count_nonzero(column[1:] < column[:-1])
    return bool(rises > 2 and rises > 12 * falls)


def clock_of_times(times: NDArray) -> Clock:
    """The line through a column of seconds, which may have been rounded until its steps repeat."""
    times, count = np.asarray(times, np.float64), len(times)
    if count < 2 or not times[-1] > times[0]:
        raise InputError("its times do not rise, or are not all numbers")
    places, step = np.arange(count, dtype=np.float64), (times[-1] - times[0]) / (count - 1)
    misses = np.subtract(times, np.multiply(places, step, out=places), out=places)
    start, worst = times[0], max(misses.max() - times[0], times[0] - misses.min())
    doubt = 2 * worst / (step * count)
    if not worst <= 0.25 * step:
        quanta, places = _rounding(times), np.arange(count, dtype=np.float64)
        weights = 1 / np.maximum(quanta, 0.05 * step)
        if np.isfinite(times).all():
            (step, start), covariance = np.polyfit(places, times, 1, w=weights, cov="unscaled")
            misses, doubt = np.abs(times - (start + step * places)), 1e-4 + covariance[0, 0] ** 0.5 / step
        # A column that is exact but for a missing row also looks rounded to its step.
        is_exact = np.mean(np.abs(np.diff(times) / step - 1) < 0.05) > 0.9 and np.diff(times).min() > 0
        if is_exact or not (misses <= 0.6 * quanta + 0.1 * step).all():
            sample = int(np.argmax(np.nan_to_num(np.abs(np.diff(times) - step) - quanta[1:], nan=np.inf))) + 1
            raise InputError(
                f"it is unevenly sampled: sample {sample + 1} comes "
                f"{times[sample] - times[sample - 1]:.3g} s "
                f"after the one before, and the mean step is {step:.3g} s"
            )
    for digits in range(1, 13):  # the roundest rate that the times allow
        for rate in (float(f"{1 / step:.{digits}g}"), 1 / float(f"{step:.{digits}g}")):
            if abs(rate * step - 1) <= doubt + 1e-11:
                return Clock(float(f"{rate:.12g}"), float(start))
    return Clock(1 / step, float(start))


def _rounding(times: NDArray) -> NDArray:
    """The last place of each, whether they were printed to some decimals or to some significant digits."""
    leading = 10 ** np.floor(np.log10(np.maximum(np.abs(np.nan_to_num(times)), 1e-30)))
    quanta = np.abs(times) * 1.2e-7  # they may have passed through float32
    for scale in (leading, leading.max()):
        for digits in range(10):
            units = times / (scale * 10.0**-digits)
            if np.abs(units - units.round()).max() < 1e-4:
                quanta = np.maximum(quanta, scale * 10.0**-digits)
                break
    return quanta
