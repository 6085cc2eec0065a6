"""LabVIEW's text format. Its library accepts a cut file, so that is checked here."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...files import decoded
from .channel import Channel
from .fields import Field, Header, Meaning
from .text import check_last_number
from .timing import beside_the_first, stated_timing, timing_of_times


def read_lvm(path: Path) -> list[Channel]:
    import lvm_read

    text = decoded(path.read_bytes()).replace("\r\n", "\n").replace("\r", "\n")
    if not text.endswith("\n"):
        separator = "," if "Separator,Comma" in text[:1000] else "\t"
        check_last_number([line.rpartition(separator)[2] for line in text[-4000:].splitlines()[1:]])
    # Not lvm_read.read, which would unpickle any file of the same name beside this one.
    file = lvm_read.read_str(text.rstrip("\n") + "\n")
    has_times = file.get("X_Columns", "One") != "No"
    channels = []
    for index in range(file["Segments"]):
        if "data" not in file[index]:
            raise InputError(f"it is cut short: segment {index + 1} has no data")
        prefix = f"{index + 1}/" if file["Segments"] > 1 else ""
        channels += _of_segment(file[index], has_times, prefix)
    return channels


def _of_segment(segment: dict[str, Any], has_times: bool, prefix: str) -> list[Channel]:
    names = segment["Channel names"]
    columns = segment["data"].T if segment["data"].size else np.zeros((len(names), 0))
    channels = []
    times = None
    timed = None  # the header and the timing of the channel for which `times` are valid
    for column, (name, padded) in enumerate(zip(names, columns, strict=False)):
        values = _unpadded(padded)
        if name == "X_Value":
            times, timed = values, None
        if name in ("X_Value", "Comment"):
            continue
        stated = partial(_stated, segment, column - 1 if has_times else column)
        declared = stated("Samples") or 0
        if len(values) < declared:
            raise InputError(f"it is cut short: {name} declares {declared} samples, and holds {len(values)}")
        header = _header(stated("Delta_X"), stated("X0"))
        if times is None or len(times) < 2:
            timing = stated_timing(header)
        else:
            timed = timed or (header, timing_of_times(header, times, "s"))
            timing = beside_the_first(header, *timed)
        if (stated("X_Dimension") or "Time") != "Time":
            timing = timing._replace(fault=f"channel {name} is against {stated('X_Dimension')}, not time")
        channels.append(timing.channel(prefix + name, len(values), values.view, stated("Y_Unit_Label")))
    return channels


def _unpadded(column: NDArray) -> NDArray:
    """A channel that is shorter than the others ends in empty cells."""
    return column[: np.flatnonzero(np.isfinite(column)).max(initial=-1) + 1]


def _stated(segment: dict[str, Any], index: int, key: str) -> Any:
    values = segment.get(key, [])
    return values[index] if index < len(values) else None


def _header(step: float | None, start: float | None) -> Header:
    fields = []
    if step is not None and step > 0:
        fields.append(Field("Delta_X", Meaning.STEP, (step,), has_unit=True))
    if start is not None and np.isfinite(start):
        fields.append(Field("X0", Meaning.START, (start,), has_unit=True))
    return Header(tuple(fields))
