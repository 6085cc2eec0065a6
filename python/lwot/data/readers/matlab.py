"""MATLAB's files. Both versions become the same tree, with the same names in the same order.

An element of a cell or struct array is named by its linear index, unless it is the only one.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ...memory import check_memory
from .arrays import channels_of_arrays, check_is_inside
from .channel import Channel
from .scopes import Place

MOST_ARRAYS = 200_000
MOST_DEPTH = 64

_MOST_LETTERS = 200  # of a text that could be a unit or a rate
_OBJECT = object()  # stands for a table, a timeseries or the like, which only MATLAB can read

_Entries = Iterator[tuple[Place, Any]]


def read_matlab_5(path: Path) -> list[Channel]:
    """And versions 4 to 7."""
    from scipy.io import loadmat, whosmat

    check_memory(8 * sum(math.prod(shape) for _, shape, _ in whosmat(path)), "reading it", "split it")
    variables = loadmat(path, appendmat=False)
    names = _in_order(name for name in variables if not name.startswith("__"))
    return _channels(entry for name in names for entry in _entries_5((name,), variables[name]))


def read_matlab_7_3(path: Path, closing: ExitStack) -> list[Channel]:
    """The file stays open, so that only the channels wanted are read."""
    file = closing.enter_context(h5py.File(path, "r"))
    names = _in_order(name for name in _members(file) if not name.startswith("#"))
    return _channels(entry for name in names for entry in _entries_7_3((name,), file[name]))


def _channels(entries: _Entries) -> list[Channel]:
    found = list(islice(entries, MOST_ARRAYS + 1))
    if len(found) > MOST_ARRAYS:
        raise InputError(f"it holds over {MOST_ARRAYS:,} arrays")
    arrays = {place: entry for place, entry in found if entry is not _OBJECT and entry is not None}
    channels = channels_of_arrays(arrays, is_matlab=True)
    if not channels and any(entry is _OBJECT for _, entry in found):
        raise InputError(
            "it holds objects, such as tables, that only MATLAB reads: save plain arrays instead"
        )
    return channels


def _in_order(names: Iterable[str]) -> list[str]:
    """Version 7.3 does not record the order of its variables. ch2 comes before ch10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def _element(place: Place, number: int, count: int) -> Place:
    return place if count == 1 else (*place, str(number))


def _entries_5(place: Place, value: Any) -> _Entries:
    if type(value) is not np.ndarray:  # a sparse matrix, a function or an object
        yield place, _OBJECT if isinstance(value, np.ndarray) else None
    elif value.dtype.names:
        for number, element in enumerate(value.ravel("F"), 1):
            for field in value.dtype.names:
                yield from _entries_5((*_element(place, number, value.size), field), element[field])
    elif value.dtype.kind == "O":
        for number, element in enumerate(value.ravel("F"), 1):
            yield from _entries_5(_element(place, number, value.size), element)
    elif value.dtype.kind == "U":
        yield place, str(value.item()) if value.size == 1 else None
    else:
        yield place, value


def _entries_7_3(place: Place, node: h5py.HLObject, depth: int = 0) -> _Entries:
    """Every node gives an entry, if only None, so that counting them bounds the work."""
    if depth > MOST_DEPTH:
        raise InputError(f"its cells or structs lie over {MOST_DEPTH} deep")
    kind = _class_of(node)
    if "MATLAB_object_decode" in node.attrs:
        yield place, _OBJECT
    elif node.attrs.get("MATLAB_empty") or "MATLAB_sparse" in node.attrs:
        yield place, None
    elif isinstance(node, h5py.Group):
        yield place, None
        yield from _struct_entries(place, node, depth)
    elif _holds_references(node):
        yield place, None
        for number, element in enumerate(_referred_to(node), 1):
            yield from _entries_7_3(_element(place, number, node.size), element, depth + 1)
    else:
        check_is_inside(node)
        if kind != "char":
            yield place, _Transposed(node)
        elif node.size <= _MOST_LETTERS and node.size == max(node.shape):
            yield place, "".join(map(chr, np.ravel(node[()])))
        else:
            yield place, None


def _struct_entries(place: Place, group: h5py.Group, depth: int) -> _Entries:
    members = _members(group)
    declared = [np.asarray(name).tobytes().decode() for name in group.attrs.get("MATLAB_fields", ())]
    names = declared if sorted(declared) == sorted(members) else _in_order(members)
    fields = {name: group[name] for name in names}
    # In a struct array, each field holds a reference for each element, but is not marked as a cell.
    if fields and all(_holds_references(field) and not _class_of(field) for field in fields.values()):
        count = fields[names[0]].size
        for number, elements in enumerate(zip(*map(_referred_to, fields.values()), strict=True), 1):
            for name, element in zip(names, elements, strict=True):
                yield from _entries_7_3((*_element(place, number, count), name), element, depth + 1)
    else:
        for name, field in fields.items():
            yield from _entries_7_3((*place, name), field, depth + 1)


def _members(group: h5py.Group) -> list[str]:
    """Without links, which may lead to other files."""
    return [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]


def _class_of(node: h5py.HLObject) -> str:
    kind = node.attrs.get("MATLAB_class", "")
    return kind.decode() if isinstance(kind, bytes) else kind


def _holds_references(node: h5py.HLObject) -> bool:
    return isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype) is not None


def _referred_to(references: h5py.Dataset) -> Iterator[h5py.HLObject]:
    """In MATLAB's order, which is the order in which they are stored."""
    check_is_inside(references)
    if references.size > MOST_ARRAYS:
        raise InputError(f"it holds over {MOST_ARRAYS:,} arrays")
    file = references.file
    return (file[reference] for reference in np.ravel(references[()]))


class _Transposed:
    """An HDF5 array with its axes as MATLAB has them, which is in reverse."""

    def __init__(self, stored: h5py.Dataset) -> None:
        self._stored = stored
        self.shape = stored.shape[::-1]
        self.dtype = stored.dtype

    def __getitem__(self, index: tuple) -> Any:
        return np.transpose(self._stored[index[::-1]])
