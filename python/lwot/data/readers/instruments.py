"""LabVIEW's LVM and TDMS, and UFF 58. Their libraries accept a cut file, so each is checked here."""

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...files import decoded
from ..units import in_own_unit
from .channel import Channel, channel_of, clock_of_times, stated_clock


def read_lvm(path: Path) -> list[Channel]:
    import lvm_read

    # Not lvm_read.read, which would unpickle any file of the same name beside this one.
    file = lvm_read.read_str(decoded(path.read_bytes()).replace("\r", "").rstrip("\n") + "\n")
    channels = []
    for number in range(file["Segments"]):
        segment, times = file[number], None
        if "data" not in segment:
            raise InputError(f"it is cut short: segment {number + 1} has no data")
        columns = segment["data"].T if segment["data"].size else np.zeros((len(segment["Channel names"]), 0))
        first = int(file.get("X_Columns", "One") != "No")
        for column, (name, values) in enumerate(zip(segment["Channel names"], columns, strict=False)):
            values = values[: np.flatnonzero(np.isfinite(values)).max(initial=-1) + 1]
            if name == "X_Value":
                times = values
            elif name != "Comment":
                declared, step, start, unit = (
                    (segment.get(key, [])[column - first :] or [None])[0]
                    for key in ("Samples", "Delta_X", "X0", "Y_Unit_Label")
                )
                if len(values) < (declared or 0):
                    raise InputError(
                        f"it is cut short: {name} declares {declared} samples, and holds {len(values)}"
                    )
                clock = (
                    stated_clock({"step": step, "start": start}) if times is None else clock_of_times(times)
                )
                channels.append(
                    channel_of(name if file["Segments"] == 1 else f"{number + 1}/{name}", values, clock, unit)
                )
    return channels


def read_tdms(path: Path, closing: ExitStack) -> list[Channel]:
    import nptdms.log

    nptdms.log.log_manager.set_level(logging.ERROR)
    file = closing.enter_context(nptdms.TdmsFile.open(path))
    if file.file_status.incomplete_final_segment:
        raise InputError("it is cut short: its last segment holds less than it declares")
    channels = []
    for group in file.groups():
        for own in (own for own in group.channels() if own.dtype.kind in "iuf"):
            given, unit = own.properties, own.properties.get("wf_xunit_string")
            keys = {"step": "wf_increment", "start": "wf_start_offset"}
            clock = stated_clock(
                {fact: in_own_unit(given[key], unit, "time") for fact, key in keys.items() if key in given}
            )
            fetch = partial(own.__getitem__, slice(None))
            channels.append(
                Channel(f"{group.name}/{own.name}", len(own), fetch, clock, given.get("unit_string"))
            )
    return channels


def read_uff(path: Path) -> list[Channel]:
    import pyuff

    time_response = 1
    channels: list[Channel] = []
    if not path.read_bytes()[-200:].rstrip().endswith(b"-1"):
        raise InputError("it is cut short: its last data set does not end in -1")
    file = pyuff.UFF(str(path))
    for index in np.flatnonzero(file.get_set_types() == 58):
        own = file.read_sets(int(index))
        if own["func_type"] > time_response or np.iscomplexobj(own["data"]):
            continue
        if len(own["data"]) != own["num_pts"]:
            raise InputError(
                f"data set {index + 1} declares {own['num_pts']} samples, and holds {len(own['data'])}"
            )
        name = next(
            (name for name in (own["id1"], own["rsp_ent_name"]) if name not in ("", "NONE")),
            str(len(channels) + 1),
        )
        unit = own["abscissa_axis_units_lab"]
        times = in_own_unit(own["x"], None if unit == "NONE" else unit, "time")
        channels.append(channel_of(name, own["data"], clock_of_times(times), own["ordinate_axis_units_lab"]))
    return channels
