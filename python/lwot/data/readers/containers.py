"""NumPy's files, HDF5 and WAV."""

import math
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .arrays import channels_of_arrays, check_is_inside, check_unpacked_size
from .channel import Channel, Clock
from .fields import meaning_of
from .scopes import Place

_PARTS_OF_COMPLEX = (("r", "i"), ("re", "im"), ("real", "imag"))


def read_npy(path: Path) -> list[Channel]:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    return channels_of_arrays(_columns((), array) if array.dtype.names else {("",): array})


def read_npz(path: Path) -> list[Channel]:
    check_unpacked_size(path)
    with np.load(path, allow_pickle=False) as arrays:
        entries: dict[Place, Any] = {}
        for name, array in arrays.items():
            place = tuple(name.split("/"))
            entries |= _columns(place, array) if array.dtype.names else {place: _text_or_array(array)}
    return channels_of_arrays(entries)


def read_hdf5(path: Path, closing: ExitStack) -> list[Channel]:
    """The file stays open, so that only the channels wanted are read."""
    file = closing.enter_context(h5py.File(path, "r"))
    entries: dict[Place, Any] = {}
    attributes: dict[Place, Any] = {}

    def visit(name: str, entry: h5py.HLObject) -> None:
        place = tuple(filter(None, name.split("/")))
        for key in entry.attrs:
            is_number = entry.attrs.get_id(key).get_type().get_class() in (h5py.h5t.INTEGER, h5py.h5t.FLOAT)
            if is_number or meaning_of(key) or "unit" in key.lower():
                attributes[(*place, key)] = _text_or_array(np.asarray(entry.attrs[key]))
        if isinstance(entry, h5py.Dataset) and entry.shape is not None:
            check_is_inside(entry)
            is_text = math.prod(entry.shape) == 1 and h5py.check_string_dtype(entry.dtype)
            if entry.dtype.names:
                entries.update(_columns(place, entry))
            else:
                entries[place] = _text_or_array(np.asarray(entry[()])) if is_text else entry

    visit("", file)
    file.visititems(visit)
    return channels_of_arrays(entries, attributes)


def _columns(place: Place, table: Any) -> dict[Place, Any]:
    """A table with named columns is like a group of arrays. Complex numbers are stored as such tables too."""
    if table.dtype.names in _PARTS_OF_COMPLEX:
        return {}
    return {(*place, name): _Column(table, name) for name in table.dtype.names}


class _Column:
    """As an array that is read when it is wanted."""

    def __init__(self, table: Any, name: str) -> None:
        self._table = table
        self._name = name
        self.shape = table.shape + table.dtype[name].shape
        self.dtype = table.dtype[name].base

    def __getitem__(self, index: tuple) -> NDArray:
        axes = len(self._table.shape)
        return np.asarray(self._table[index[:axes]][self._name])[(..., *index[axes:])]


def _text_or_array(array: NDArray) -> str | NDArray:
    value = array.item() if array.size == 1 else None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else array


def read_wav(path: Path) -> list[Channel]:
    from scipy.io import wavfile

    with path.open("rb") as stream:
        head = stream.read(8)
    declared = 8 + int.from_bytes(head[4:], "big" if head.startswith(b"RIFX") else "little")
    size = path.stat().st_size
    if not head.startswith(b"RF64") and declared > size + 1:  # some programs omit the last byte of padding
        raise InputError(f"it is cut short: it declares {declared:,} bytes, and holds {size:,}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wavfile.WavFileWarning)  # of chunks that hold no sound
        if head.startswith(b"RF64"):
            warnings.filterwarnings("error", "Reached EOF")
        rate, frames = wavfile.read(path)
    columns = frames.T if frames.ndim == 2 else [frames]
    return [
        Channel(str(number), len(column), partial(_of_full_scale, column), Clock(float(rate) or None))
        for number, column in enumerate(columns, 1)
    ]


def _of_full_scale(samples: NDArray) -> NDArray:
    if samples.dtype.kind == "f":
        return samples
    half_range = 2.0 ** (8 * samples.itemsize - 1)
    return samples / half_range - (1 if samples.dtype.kind == "u" else 0)
