"""Data set 58 of the Universal File Format. Its library accepts a cut file, so that is checked here."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ..units import in_own_unit
from .channel import Channel, Clock
from .times import clock_of_times, rate_of_step

_TIME_RESPONSE = 1  # of the types of function; 0 is "general or unknown"
_MOST_ON_A_LINE = 6
# pyuff overlooks a data set whose closing -1 is padded with spaces, and fails on padded lines of doubles.
_PADDING = re.compile(rb"(    -1|[eE][+-]\d\d\d?) +(?=[\r\n]|\Z)")


def read_uff(path: Path) -> list[Channel]:
    import pyuff

    content = _PADDING.sub(rb"\1", path.read_bytes().rstrip(b" \t\r\n\0\x1a")) + b"\n"
    if not content.endswith(b"    -1\n"):
        raise InputError("it is cut short: its last data set does not end in -1")
    channels: list[Channel] = []
    with tempfile.TemporaryDirectory() as folder:
        unpadded = Path(folder, "unpadded.uff")
        unpadded.write_bytes(content)
        file = pyuff.UFF(str(unpadded))
        for index in np.flatnonzero(file.get_set_types() == 58).tolist():
            data_set = file.read_sets(index)
            if data_set["func_type"] <= _TIME_RESPONSE and not np.iscomplexobj(data_set["data"]):
                channels.append(_channel(data_set, index + 1, str(len(channels) + 1)))
    return channels


def _channel(data_set: dict[str, Any], number: int, default_name: str) -> Channel:
    declared = data_set["num_pts"]
    values = data_set["data"][:declared]
    padding = data_set["data"][declared:]  # some programs fill the last line with zeros
    if len(values) < declared or len(padding) >= _MOST_ON_A_LINE or padding.any():
        raise InputError(f"data set {number} declares {declared} samples, and holds {len(data_set['data'])}")

    time_unit = data_set["abscissa_axis_units_lab"]
    seconds = in_own_unit(1.0, None if time_unit == "NONE" else time_unit, "time")
    if data_set["abscissa_spacing"] == 1 and data_set["abscissa_inc"] > 0:
        clock = Clock(rate_of_step(data_set["abscissa_inc"] * seconds), data_set["abscissa_min"] * seconds)
    else:
        clock = clock_of_times(data_set["x"][:declared] * seconds)
    names = [name for name in (data_set["id1"], data_set["rsp_ent_name"]) if name not in ("", "NONE")]
    name = names[0] if names else default_name
    return Channel(name, declared, values.view, clock, data_set["ordinate_axis_units_lab"])
