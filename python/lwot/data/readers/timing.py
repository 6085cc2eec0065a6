"""A channel's rate and time zero, from all that its file says: a header, times, or sample numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError
from ..units import in_own_unit, scale_of, show_hertz
from .channel import Channel, Clock
from .fields import Field, Header, Meaning
from .times import clock_of_times, is_index, is_too_coarse, names_index, rate_of_step, rises, rounded

# Below this rate, numbers with no unit are likelier to be in ms, µs or MHz than in seconds or Hz.
LEAST_LIKELY_RATE = 40e3
_MOST_RATE_OF_MILLISECONDS = 125e3  # what 125 MHz looks like if its times are in ms

WALL_CLOCK = "The times are those of a wall clock, so the first sample is taken as time zero."
_LEAST_DATE = 1e9  # seconds since 1970, or since LabVIEW's 1904

_TIME_SCALES = (1.0, 1e-3, 1e-6, 1e-9)
_X_AXIS = (Meaning.X_STEP, Meaning.X_START, Meaning.X_UNIT)
_MOST_NAMES = 6  # in a sentence


class Timing(NamedTuple):
    clock: Clock = Clock()
    knows_zero: bool = False
    rate_doubt: str | None = None
    assumptions: tuple[str, ...] = ()
    unknown_fields: tuple[str, ...] = ()
    fault: str | None = None

    def assuming(self, sentence: str) -> "Timing":
        return self._replace(assumptions=(*self.assumptions, sentence))

    @property
    def trusted_rate(self) -> float | None:
        return None if self.rate_doubt else self.clock.rate

    def channel(self, name: str, samples: int, fetch: Callable[[], ArrayLike], unit: str | None) -> Channel:
        assumptions = self.assumptions
        clock = self.clock
        if clock.start > _LEAST_DATE and not self.rate_doubt:
            clock = Clock(clock.rate)
            assumptions += (WALL_CLOCK,)
        elif self.unknown_fields and not self.knows_zero:
            names = ", ".join(self.unknown_fields[:_MOST_NAMES])
            more = ", ..." if len(self.unknown_fields) > _MOST_NAMES else ""
            assumptions += (
                f"The header has fields that lwot does not know ({names}{more}) and no time zero that it "
                "knows, so the first sample is taken as time zero.",
            )
        return Channel(name, samples, fetch, clock, unit, assumptions, self.rate_doubt, self.fault)


@lru_cache(maxsize=256)
def stated_timing(header: Header) -> Timing:
    """From the header alone."""
    x_is_time = is_x_time(header)
    unknown = [
        field.name
        for field in header.fields
        if field.meaning is None or (field.meaning in _X_AXIS and not x_is_time)
    ]
    header = _in_seconds(header if x_is_time else header.without(*_X_AXIS))
    timing = _stated_rate(header)._replace(unknown_fields=tuple(dict.fromkeys(unknown)))
    rate = timing.clock.rate

    start = header.first(Meaning.X_START, Meaning.START, Meaning.BARE_START)
    trigger_sample = header.number(Meaning.TRIGGER_SAMPLE)
    if start and (start.numbers[0] or not trigger_sample):  # a start of 0 is often just a default
        # Beside a rate in an unknown unit, a start is in seconds, or else in the unit that matches.
        is_in_seconds = start.has_unit or abs(start.numbers[0] * (rate or 0)) < 0.01
        if timing.rate_doubt and is_in_seconds:
            rate = None
        return timing._replace(clock=Clock(rate, start.numbers[0]), knows_zero=True)
    return timing if trigger_sample is None else _later_by(timing, -trigger_sample)


def is_x_time(header: Header) -> bool:
    """Whether fields such as XInc and x0 are of time, rather than of position."""
    step = header.first(Meaning.X_STEP)
    unit = header.text(Meaning.X_UNIT)
    if unit:
        return not scale_of(unit, "length")
    if step is None:
        return False
    if step.has_unit:
        return True
    other_rate = _stated_rate(_in_seconds(header.without(*_X_AXIS))).trusted_rate
    if other_rate:
        return _agree(other_rate * step.numbers[0], 1)
    return 0 < step.numbers[0] <= 1 / LEAST_LIKELY_RATE


def timing_of_times(header: Header, times: NDArray, unit: str | None) -> Timing:
    """From a column that is named for time. It outranks the header, which says what its rounding hides."""
    if unit and names_index(unit) and is_index(times):
        return timing_of_index(header, float(times[0]))
    # Siglent's "Horizontal Units" are those of its screen, above a column that is titled "Second".
    stated = stated_timing(header.without(Meaning.TIME_UNIT) if unit else header)
    header_unit = _time_unit(header)
    if not unit and not header_unit and is_index(times):
        return timing_of_index(header, float(times[0]))
    scale = in_own_unit(1.0, unit, "time") if unit else _scale_that_agrees(times, stated.trusted_rate)
    if scale is None and header_unit:
        scale = in_own_unit(1.0, header_unit, "time")

    times = np.asarray(times, np.float64)
    clock = clock_of_times(times if scale in (None, 1) else times * scale, stated.trusted_rate)
    rate = clock.rate or 0.0
    timing = Timing(clock, knows_zero=True)
    if rate != stated.trusted_rate and is_too_coarse(times):
        return timing._replace(rate_doubt="its times have too few digits to give a rate")
    if scale is None and rate < LEAST_LIKELY_RATE:
        doubt = f"its times have no unit, and as seconds they would give a rate of only {show_hertz(rate)}"
        return timing._replace(rate_doubt=doubt)
    if scale is None and rate <= _MOST_RATE_OF_MILLISECONDS:
        timing = timing.assuming(f"The times have no unit, and are taken as seconds: {show_hertz(rate)}.")
    if stated.trusted_rate and not _agree(stated.trusted_rate, rate):
        return timing.assuming(
            f"The header states a rate of {show_hertz(stated.trusted_rate)}, and the times give "
            f"{show_hertz(rate)}. The times are believed."
        )
    if clock.start == 0 and abs(stated.clock.start * rate) > 1 and not stated.rate_doubt:
        return timing.assuming(
            f"The header puts the first sample at {stated.clock.start:g} s, and the times at 0. "
            "The times are believed."
        )
    return timing


def timing_of_index(header: Header, first: float, counts_from_zero: bool = False) -> Timing:
    """Negative sample numbers count from the trigger, and those above 1 from the header's start."""
    stated = stated_timing(header)
    if first < 0:
        stated = stated._replace(clock=Clock(stated.clock.rate))
    if first == 0 or (first == 1 and not counts_from_zero):
        return stated
    return _later_by(stated, first)


def could_be_times(stated: Timing, column: NDArray) -> bool:
    """For a first column whose name says nothing. A stated rate beats the guess."""
    if not rises(column):
        return False
    return not stated.trusted_rate or _scale_that_agrees(column, stated.trusted_rate) is not None


def beside_a_ramp(stated: Timing) -> Timing:
    return stated.assuming("The first column rises, but not at the stated rate, so it is taken as a channel.")


def beside_the_first(header: Header, first_header: Header, first_timing: Timing) -> Timing:
    """One column of times is valid for the first channel, and for those of which the header says the same."""
    stated = stated_timing(header)
    return first_timing if stated.clock == stated_timing(first_header).clock else stated


def _stated_rate(header: Header) -> Timing:
    fields = [
        field for field in header.fields if field.meaning in (Meaning.RATE, Meaning.STEP, Meaning.X_STEP)
    ]
    believed = [field for field in fields if field.has_unit or _rate(field) >= LEAST_LIKELY_RATE]
    # A slow one beside a fast one is likelier to be the record's length, or the time between records.
    believed.sort(key=lambda field: _rate(field) < LEAST_LIKELY_RATE)
    if not fields:
        return Timing()
    if not believed:
        field = fields[0]
        doubt = f"its {field.name} has no unit, and would give a rate of only {show_hertz(_rate(field))}"
        return Timing(Clock(max(_rate(field), 0) or None), rate_doubt=doubt)
    rate = _rate(believed[0])
    if rate <= 0:
        raise InputError(f"its {believed[0].name} is {believed[0].numbers[0]:g}: expected a positive number")
    timing = Timing(Clock(rate))
    others = [
        field for field in believed if field.name != believed[0].name
    ]  # a group may override its parent
    rival = next((field for field in others if not _agree(_rate(field), rate)), None)
    if rival:
        return timing.assuming(
            f"The header's {believed[0].name} gives a rate of {show_hertz(rate)}, and its {rival.name} "
            f"{show_hertz(_rate(rival))}. The first is believed."
        )
    return timing


def _rate(field: Field) -> float:
    number = field.numbers[0]
    return rounded(number, 12) if field.meaning is Meaning.RATE or number <= 0 else rate_of_step(number)


def _time_unit(header: Header) -> str | None:
    return header.text(Meaning.TIME_UNIT) or (header.text(Meaning.X_UNIT) if is_x_time(header) else None)


def _in_seconds(header: Header) -> Header:
    """Applies the header's unit of time to the times that have none of their own."""
    unit = header.text(Meaning.TIME_UNIT) or header.text(Meaning.X_UNIT)
    if not unit:
        return header
    fields = []
    for field in header.fields:
        if field.is_time and not field.has_unit:
            seconds = tuple(in_own_unit(number, unit, "time") for number in field.numbers)
            field = replace(field, numbers=seconds, has_unit=True)
        fields.append(field)
    return Header(tuple(fields))


def _later_by(timing: Timing, samples: float) -> Timing:
    rate, start = timing.clock
    if rate:
        return timing._replace(clock=Clock(rate, start + samples / rate), knows_zero=True)
    if start:
        raise InputError("it counts samples from a time that it states, but has no sampling rate")
    doubt = timing.rate_doubt or "the file has no sampling rate"
    return timing._replace(clock=Clock(1.0, samples), knows_zero=True, rate_doubt=doubt)


def _scale_that_agrees(times: NDArray, rate: float | None) -> float | None:
    """The seconds in one unit of the times, if some unit gives them the rate."""
    if not rate:
        return None
    steps = (float(times[-1]) - float(times[0])) * rate / (len(times) - 1)
    return next((scale for scale in _TIME_SCALES if abs(steps * scale - 1) < 0.1), None)


def _agree(rate: float, other: float) -> bool:
    return abs(rate - other) <= 0.01 * abs(other)
