"""Named arrays in MATLAB, HDF5 and NumPy files. Their names and shapes say what is a channel and what is
time."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ...memory import check_memory
from ..units import in_own_unit, split_unit
from .channel import (
    MOST_CHANNELS,
    MOST_SAMPLES,
    Channel,
    clock_of_times,
    could_be_time,
    fact_named,
    is_index,
    names_time,
    stated_clock,
)

_MOST_COLUMNS = 256  # beyond which a matrix's longer axis need not be time


def read_npy(path: Path) -> list[Channel]:
    return _channels({"": np.load(path, mmap_mode="r", allow_pickle=False)})


def read_npz(path: Path) -> list[Channel]:
    check_unpacked_size(path)
    with np.load(path, allow_pickle=False) as arrays:
        return _channels(dict(arrays))


def read_matlab_5(path: Path) -> list[Channel]:
    from scipy.io import loadmat, whosmat

    check_memory(8 * sum(math.prod(shape) for _, shape, _ in whosmat(path)), "reading it", "split it")
    return _channels(dict(_flattened(loadmat(path, simplify_cells=True, appendmat=False))), time_first=True)


def read_hdf5(path: Path, closing: ExitStack) -> list[Channel]:
    """MATLAB 7.3 too. The file stays open, so that only the channels wanted are read."""
    file, arrays = closing.enter_context(h5py.File(path, "r")), {}

    def visit(name: str, entry: h5py.HLObject) -> None:
        if name.startswith("#"):  # MATLAB's own
            return
        arrays.update(
            {
                f"{name}/{key}": np.asarray(entry.attrs[key])
                for key in entry.attrs
                if fact_named(split_unit(key)[0])
            }
        )
        if isinstance(entry, h5py.Dataset) and entry.shape is not None:
            check_is_inside(entry)
            is_text = entry.attrs.get("MATLAB_class") == b"char"
            arrays[name] = np.array("".join(map(chr, entry[:100].ravel()[:100]))) if is_text else entry

    visit("", file)
    file.visititems(visit)
    return _channels({name.lstrip("/"): array for name, array in arrays.items()})


def check_is_inside(entry: h5py.Dataset) -> None:
    if entry.external or entry.is_virtual:
        raise InputError(f"{entry.name} refers to another file")


def check_unpacked_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_memory(2 * sum(member.file_size for member in archive.infolist()), "reading it", "split it")


def _flattened(entries: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, entry in entries.items():
        if isinstance(entry, list) or (getattr(entry, "dtype", None) == np.dtype(object) and entry.ndim == 1):
            entry = {str(number): own for number, own in enumerate(entry, 1)}
        if isinstance(entry, dict):
            yield from _flattened(entry, f"{prefix}{name}/")
        elif not name.startswith("__"):
            yield prefix + name, np.asarray(entry)


def _channels(arrays: Mapping[str, Any], time_first: bool = False) -> list[Channel]:
    """What is said of time applies within its group. `time_first` is for arrays of three axes or more."""
    facts: dict[str, dict] = {}
    series = {}
    for name, array in arrays.items():
        group, _, own = name.rpartition("/")
        title, unit = split_unit(own)
        size, fact = math.prod(array.shape), fact_named(title)
        if size == 1 and fact:
            value = np.asarray(array[()]).item()
            if fact.endswith("unit"):
                facts.setdefault(group, {})[fact] = value.decode() if isinstance(value, bytes) else str(value)
            elif isinstance(value, int | float):
                facts.setdefault(group, {})[fact] = in_own_unit(
                    value, unit, "frequency" if fact == "rate" else "time"
                )
        elif size > 1 and array.dtype.kind in "iuf":
            is_vector = size == max(array.shape) <= MOST_SAMPLES
            if is_vector and names_time(title) and could_be_time(times := np.ravel(array[()])):
                facts.setdefault(group, {})["times"] = times, unit
            else:
                series[name] = array
    channels: list[Channel] = []
    for name, array in series.items():
        known: dict = {}
        for group in sorted(facts, key=len):
            known |= facts[group] if f"{name}/".startswith(f"{group}/" if group else "") else {}
        channels += _of_array(name, array, known, time_first)
    return channels


def _of_array(name: str, array: Any, facts: dict, time_first: bool) -> list[Channel]:
    shape, clock, (times, time_unit) = array.shape, stated_clock(facts), facts.get("times", ((), None))
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if shape.count(len(times)) == 1:
        axis = shape.index(len(times))
        if not is_index(times) or time_unit:
            clock = clock_of_times(in_own_unit(times, time_unit or facts.get("time unit"), "time"))
    elif len(axes) > 2:
        axis = axes[0 if time_first else -1]
    else:
        axis = int(np.argmax(shape))
        if math.prod(shape) // shape[axis] > min(_MOST_COLUMNS, shape[axis] // 2) and len(axes) > 1:

            def refuse() -> np.ndarray:
                raise InputError(
                    f"either axis of '{name}', {shape}, could be time: save a vector named time beside it"
                )

            return [Channel(name, shape[axis], refuse)]
    others = shape[:axis] + shape[axis + 1 :]
    if math.prod(others) > MOST_CHANNELS:
        raise InputError(f"'{name}' has {math.prod(others):,} channels, and {MOST_CHANNELS:,} is the most")
    fetches = [
        partial(array.__getitem__, (*place[:axis], slice(None), *place[axis:]))
        for place in np.ndindex(others)
    ]
    if len(axes) == 2 and shape[axis] <= MOST_SAMPLES and could_be_time(first := fetches[0]()):
        clock, fetches = clock if is_index(first) else clock_of_times(first), fetches[1:]
    title, unit = split_unit(name)
    return [
        Channel(
            f"{name}:{number}".lstrip(":") if len(axes) > 1 or not title else name,
            shape[axis],
            fetch,
            clock,
            facts.get("unit", unit),
        )
        for number, fetch in enumerate(fetches, 1)
    ]
