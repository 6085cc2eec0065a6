"""Named arrays, as channels. Their names and shapes say what is a channel and what is time."""

import math
import zipfile
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...memory import check_memory
from ..units import scale_of
from .channel import LEAST_SIGNAL, MOST_CHANNELS, MOST_SAMPLES, Channel, plain_name, unreadable
from .fields import Header, Meaning
from .scopes import Place, Scopes, TimeVector
from .times import TIME_WORD, is_index, rises
from .timing import (
    Timing,
    beside_a_ramp,
    beside_the_first,
    could_be_times,
    is_x_time,
    stated_timing,
    timing_of_times,
)

_MOST_COLUMNS = 256  # beyond which a matrix's longer axis need not be time
_LEAST_TIMES = 16  # a shorter vector, on a matrix's shorter axis, says when each record was taken


class _Signal(NamedTuple):
    place: Place
    array: Any
    axis: int  # of time
    times: TimeVector | None = None
    fault: str | None = None

    @property
    def name(self) -> str:
        return "/".join(self.place)

    @property
    def samples(self) -> int:
        return self.array.shape[self.axis]


def check_unpacked_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_memory(2 * sum(member.file_size for member in archive.infolist()), "reading it", "split it")


def check_is_inside(entry: h5py.Dataset) -> None:
    if entry.external or entry.is_virtual:
        raise InputError(f"{entry.name} refers to another file")


def channels_of_arrays(
    entries: Mapping[Place, Any], attributes: Mapping[Place, Any] | None = None, is_matlab: bool = False
) -> list[Channel]:
    """MATLAB's arrays have time on their first axis, and count their other axes from the first."""
    scopes = Scopes(entries, attributes or {})
    signals = [_signal(place, scopes, is_matlab) for place in scopes.signals]
    timing_of = cache(_timing)
    channels = []
    for signal in _without_settings(signals):
        if signal.fault:
            channels.append(unreadable(signal.name, signal.samples, signal.fault))
            continue
        headers = scopes.headers_of(signal.place)
        timing = timing_of(tuple(headers), signal.times)
        if not signal.times:
            unused = [vector.name for vectors in scopes.times_of(signal.place) for vector in vectors]
            timing = timing._replace(unknown_fields=(*timing.unknown_fields, *unused))
        channels += _channels(signal, headers[0], timing, scopes.unit_of(signal.place), is_matlab)
        if len(channels) > MOST_CHANNELS:
            raise InputError(f"it has over {MOST_CHANNELS:,} channels")
    return channels


def _signal(place: Place, scopes: Scopes, is_matlab: bool) -> _Signal:
    array = scopes.signals[place]
    try:
        times = _times_for(place, array.shape, scopes)
        return _Signal(place, array, _time_axis("/".join(place), array.shape, times, is_matlab), times)
    except InputError as error:
        return _Signal(place, array, int(np.argmax(array.shape)), fault=str(error))


def _times_for(place: Place, shape: tuple[int, ...], scopes: Scopes) -> TimeVector | None:
    for vectors in scopes.times_of(place):
        fitting = [
            vector
            for vector in vectors
            if len(vector.values) in shape and len(vector.values) >= min(_LEAST_TIMES, max(shape))
        ]
        if not fitting:
            continue
        best = min(_rank(vector, place[-1]) for vector in fitting)
        first, *rivals = [vector for vector in fitting if _rank(vector, place[-1]) == best]
        for rival in rivals:
            # Two in different units, such as time_s and time_us, are one vector twice.
            if first.unit == rival.unit and not np.array_equal(first.values, rival.values):
                raise InputError(
                    f"either '{first.name}' or '{rival.name}' could be the time of '{place[-1]}'"
                )
        return first
    return None


def _rank(vector: TimeVector, signal_name: str) -> int:
    """time_ch2 is for ch2, and t2 for v2. Next comes a plain name, but T may be a temperature."""
    name = plain_name(vector.name)
    ending = TIME_WORD.sub("", name) if TIME_WORD.search(name) else name.lstrip("t")
    if not ending:
        return 2 if vector.name == "T" else 1
    rest = plain_name(signal_name).removesuffix(ending)
    is_its_own = plain_name(signal_name).endswith(ending) and not rest[-1:].isdigit()
    return 0 if is_its_own else 3


def _time_axis(name: str, shape: tuple[int, ...], times: TimeVector | None, is_matlab: bool) -> int:
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if times:
        axes = [axis for axis in axes if shape[axis] == len(times.values)]
    if len(axes) == 1:
        return axes[0]
    if sum(size > 1 for size in shape) > 2:
        usual = axes[0 if is_matlab else -1]
        *_, second, longest = sorted(axes, key=shape.__getitem__)
        is_too_short = shape[usual] < LEAST_SIGNAL and shape[longest] > 4 * shape[second]
        return longest if is_too_short else usual
    shorter, longer = sorted(axes, key=shape.__getitem__)
    if shape[shorter] > min(_MOST_COLUMNS, shape[longer] // 2):
        advice = "save each channel apart" if times else "save a vector named time beside it"
        raise InputError(f"either axis of '{name}', {shape}, could be time: {advice}")
    return longer


def _without_settings(signals: list[_Signal]) -> list[_Signal]:
    """Leaves out positions and the like: tiny arrays, and vectors with a value for each of some channels."""
    longest = max((signal.samples for signal in signals), default=0)
    sizes_across: set[int] = set()
    for signal in signals:
        sizes_across.update(size for size in signal.array.shape if size < signal.samples)

    def is_setting(signal: _Signal) -> bool:
        is_tiny = max(signal.array.shape) < min(_LEAST_TIMES, longest / 4)
        is_vector = math.prod(signal.array.shape) == signal.samples
        return not signal.times and (is_tiny or (is_vector and signal.samples in sizes_across))

    return [signal for signal in signals if not is_setting(signal)]


def _timing(headers: tuple[Header, ...], times: TimeVector | None) -> Timing:
    try:
        stated = stated_timing(headers[0])
        if times and (times.name != "T" or times.unit or could_be_times(stated, times.values)):
            return timing_of_times(headers[0], times.values, times.unit)
        if any(stated_timing(header).clock != stated.clock for header in headers[1:]):
            doubt = "several of its groups state a rate or a start, and they differ"
            return Timing(rate_doubt=doubt, unknown_fields=stated.unknown_fields)
    except InputError as error:
        return Timing(fault=str(error))
    return stated


def _channels(
    signal: _Signal, header: Header, timing: Timing, unit: str | None, is_matlab: bool
) -> list[Channel]:
    shape = signal.array.shape
    samples = signal.samples
    others = shape[: signal.axis] + shape[signal.axis + 1 :]
    count = math.prod(others)
    if count > MOST_CHANNELS:
        raise InputError(f"'{signal.name}' has {count:,} channels, and {MOST_CHANNELS:,} is the most")
    spots = [spot[::-1] for spot in np.ndindex(others[::-1])] if is_matlab else list(np.ndindex(others))
    indices = [(*spot[: signal.axis], slice(None), *spot[signal.axis :]) for spot in spots]

    if not signal.times and samples < max(shape):
        timing = timing.assuming(
            f"In '{signal.name}', {shape}, time is taken to run along the axis of {samples:,} values."
        )
    is_matrix = sum(size > 1 for size in shape) == 2
    if is_matrix and samples <= MOST_SAMPLES and rises(first := np.asarray(signal.array[indices[0]])):
        if first[0] in (0, 1) and is_index(first):
            indices = indices[1:]
        elif could_be_times(timing, first):
            indices = indices[1:]
            timing = timing if signal.times else timing_of_times(header, first, None)
        else:
            timing = beside_a_ramp(timing)

    first_header = header.of_channel(0, len(indices))
    channels = []
    for number, index in enumerate(indices):
        own_header = header.of_channel(number, len(indices))
        own_timing = timing if own_header is header else beside_the_first(own_header, first_header, timing)
        name = signal.name if count == 1 and signal.name else f"{signal.name}:{number + 1}".lstrip(":")
        fetch = partial(_scaled, signal.array, index, own_header)
        own_unit = unit if scale_of(unit, "voltage") else own_header.text(Meaning.UNIT) or unit
        channels.append(own_timing.channel(name, samples, fetch, own_unit))
    return channels


def _scaled(array: Any, index: tuple, header: Header) -> NDArray:
    """Turns a converter's counts into their unit. Fractions are in it already, whatever the header says."""
    values = np.asarray(array[index])
    gain = header.number(Meaning.GAIN)
    if not gain:
        return values
    is_of_a_scan = header.first(Meaning.X_STEP) and not is_x_time(header)  # and then y is a position too
    if is_of_a_scan or (values.dtype.kind == "f" and (values != values.round()).any()):
        return values
    counts = values.astype(np.float64)
    zero = header.first(Meaning.ZERO_COUNT)
    if zero and not (zero.name == "YReference" and values.dtype.kind == "i"):  # Infiniium's are about 0
        counts -= zero.numbers[0]
    return counts * gain + (header.number(Meaning.OFFSET) or 0)
