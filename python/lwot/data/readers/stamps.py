"""Wall-clock stamps beside a text file's numbers, as LabVIEW and loggers write them."""

import re
from dataclasses import replace

import numpy as np

from ...errors import InputError
from .channel import Channel, Clock
from .dialect import Layout, lines_from
from .times import clock_of_times
from .timing import WALL_CLOCK

_HOUR = 3600
_LEAST_TICKS = 1000  # of a clock that is slower than the samples; with fewer, the rate is known too roughly


def timed_by_stamps(channels: list[Channel], content: bytes, offset: int, layout: Layout) -> list[Channel]:
    """Where nothing else gives a rate. A computer's clock is rougher than a converter's, so it comes last."""
    if any(channel.clock.rate or channel.clock.start for channel in channels):
        return channels
    marks = rb"\." if layout.dialect.separator == "," else rb"[.,]"
    first_in_line = re.compile(rb"\d:(\d\d):(\d\d(?:%b\d+)?)[^\r\n]*" % marks)
    _, first_line = next(lines_from(content, offset))
    if not first_in_line.search(first_line.encode()):
        return channels
    seconds = np.fromiter(map(_seconds_past_hour, first_in_line.finditer(content, offset)), np.float64)
    seconds = np.unwrap(seconds, period=_HOUR) - seconds[0]
    try:
        if len(seconds) != channels[0].samples:
            raise InputError("some rows have none")
        if np.count_nonzero(np.diff(seconds)) < min(_LEAST_TICKS, len(seconds) - 1):
            raise InputError("they have too few decimals")
        clock = Clock(clock_of_times(seconds).rate)
    except InputError as error:
        return [
            replace(channel, rate_doubt=f"its time stamps give no rate ({error})") for channel in channels
        ]
    return [
        replace(channel, clock=clock, assumptions=channel.assumptions or (WALL_CLOCK,))
        for channel in channels
    ]


def _seconds_past_hour(stamp: re.Match[bytes]) -> float:
    """Dates and hours are written in many ways, and no record lasts so long that they matter."""
    return 60 * int(stamp[1]) + float(stamp[2].replace(b",", b"."))
