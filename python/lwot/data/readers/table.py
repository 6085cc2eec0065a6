"""Titled columns of numbers, as channels. Columns of times and of sample numbers are not channels."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..units import scale_of
from .channel import LEAST_SIGNAL, MOST_CHANNELS, Channel, plain_name
from .fields import Header, Meaning
from .times import TIME_WORD, is_index, names_index, names_time, rises
from .timing import (
    Timing,
    beside_a_ramp,
    beside_the_first,
    could_be_times,
    stated_timing,
    timing_of_index,
    timing_of_times,
)
from .titles import Title


def channels_of_table(table: NDArray, titles: tuple[Title, ...], header: Header) -> list[Channel]:
    """`table` is (columns, rows). LeCroy's sequence mode puts several triggers' rows one after another."""
    if _has_signals_in_rows(table, titles):
        table = table.T
        titles = (Title(),) * len(table)
    rows = table.shape[1]
    length = header.number(Meaning.LENGTH) or header.number(Meaning.SEGMENT_LENGTH) or 0
    segments = 1
    if header.first(Meaning.SEGMENT_LENGTH):
        segments = max(int(header.number(Meaning.SEGMENTS) or 1), 1)
    if length and length * segments > rows:
        raise InputError(f"it is cut short: it declares {length * segments:.0f} samples, and holds {rows}")
    if segments == 1 or length < 2:
        return _channels(table, titles, header)
    if length * segments < rows or segments * len(table) > MOST_CHANNELS:
        raise InputError(f"it declares {segments} segments of {length:.0f} samples, and holds {rows} rows")
    channels = []
    for number, segment in enumerate(np.split(table, segments, axis=1), 1):
        for channel in _channels(segment, titles, header):
            channels.append(replace(channel, name=f"{number}/{channel.name}"))
    return channels


def _has_signals_in_rows(table: NDArray, titles: tuple[Title, ...]) -> bool:
    """As when MATLAB or NumPy saves a row vector."""
    columns, rows = table.shape
    return rows < LEAST_SIGNAL and columns > 4 * max(rows, 8) and not any(title.name for title in titles)


def _channels(table: NDArray, titles: tuple[Title, ...], header: Header) -> list[Channel]:
    if len(table) == 1 and TIME_WORD.fullmatch(plain_name(titles[0].name)) and rises(table[0]):
        raise InputError(f"it holds no signal: its only column of numbers is '{titles[0].text}'")
    axes = _axes(table, titles, header) if len(table) > 1 else {}
    columns = [column for column in range(len(table)) if column not in axes]
    timings = {column: timing for column, timing in axes.items() if timing}
    headers = [header.of_channel(index, len(columns)) for index in range(len(columns))]
    is_ramp = not timings and len(table) > 1 and _may_be_unnamed_times(titles[0]) and rises(table[0])
    stated_names = _stated_names(header, len(columns))

    channels: list[Channel] = []
    for column, channel_header, stated_name in zip(columns, headers, stated_names, strict=True):
        if len(timings) > 1:  # each channel has its own times before it
            timing = timings[max((axis for axis in timings if axis < column), default=min(timings))]
        elif timings:
            timing = beside_the_first(channel_header, headers[0], timings[min(timings)])
        else:
            timing = stated_timing(channel_header)
        if is_ramp:
            timing = beside_a_ramp(timing)
        title = titles[column]
        name = title.name if not title.unit or scale_of(title.unit, "voltage") else title.text
        unit = title.unit or channel_header.text(Meaning.UNIT)
        fetch = partial(table.__getitem__, column)
        channels.append(timing.channel(name or stated_name, table.shape[1], fetch, unit))
    return channels


def _stated_names(header: Header, count: int) -> tuple[str, ...]:
    """From a field that has a name for each channel, or else their numbers."""
    for field in header.fields:
        if field.meaning is Meaning.NAME and len(field.texts) == count:
            return field.texts
    return tuple(str(number) for number in range(1, count + 1))


def _axes(table: NDArray, titles: tuple[Title, ...], header: Header) -> dict[int, Timing | None]:
    """The columns that are not channels, each with its timing, unless another column says it better."""
    counters = [
        column for column, title in enumerate(titles) if _counts_samples(table[column], title, column)
    ]
    others = [column for column in range(len(table)) if column not in counters]
    timed = [column for column in others if _is_titled_time(table[column], titles[column], column)]
    if not timed and len(others) > 1:
        first = others[0]
        if _may_be_unnamed_times(titles[first]) and could_be_times(stated_timing(header), table[first]):
            timed = [column for column in others if _is_copy(table[column], table[first])]

    axes: dict[int, Timing | None] = dict.fromkeys(counters)
    for index, column in enumerate(timed):
        column_header = header.of_channel(index, len(timed))
        axes[column] = timing_of_times(column_header, table[column], titles[column].unit)
    if counters and not timed:
        title = titles[counters[0]]
        is_rigol = "sequence" in (plain_name(title.name), plain_name(title.unit or ""))
        axes[counters[0]] = timing_of_index(header, table[counters[0], 0], counts_from_zero=is_rigol)
    return axes


def _counts_samples(values: NDArray, title: Title, column: int) -> bool:
    is_titled_so = any(word and names_index(word) for word in (title.name, title.unit))
    if not is_titled_so:
        has_unit = any(scale_of(title.unit, quantity) for quantity in ("time", "voltage", "length"))
        is_vague = column == 0 and plain_name(title.name) in ("", "x") and not has_unit
        return is_vague and (values[0] in (0, 1) or rises(values)) and is_index(values)
    if is_index(values):
        return True
    if column == 0:
        skip = int(np.argmax(np.diff(values) != 1))
        raise InputError(
            f"its sample numbers skip or repeat some: {values[skip + 1]:.10g} follows {values[skip]:.10g}"
        )
    return False


def _is_titled_time(values: NDArray, title: Title, column: int) -> bool:
    has_time_unit = bool(scale_of(title.unit, "time"))
    is_plainly_time = TIME_WORD.fullmatch(plain_name(title.name)) or (has_time_unit and len(title.text) > 1)
    if column == 0 and is_plainly_time:
        return True
    if not (has_time_unit or names_time(title.name)) or scale_of(title.unit, "voltage"):
        return False
    may_be_temperature = title.name == "T" and not has_time_unit
    return not may_be_temperature and rises(values, least=1)


def _may_be_unnamed_times(title: Title) -> bool:
    return not title.unit or bool(scale_of(title.unit, "time"))


def _is_copy(values: NDArray, times: NDArray) -> bool:
    return values[-1] == times[-1] and np.array_equal(values, times)
