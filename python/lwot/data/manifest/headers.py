"""Fills a cell such as {header:Date} from the header of its row's file."""

import csv
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...files import decoded, explained
from ..readers import Files
from ..readers.channel import plain_name
from ..readers.recording import check_can_be_read_whole, is_hdf5
from ..remarks import listed
from ..units import is_unit_of, split_unit
from .columns import position_of
from .sheet import Table

HEADER_FIELD = re.compile(r"\{\s*header\s*:\s*([^{}]+?)\s*\}", re.IGNORECASE)
_NAME_AND_VALUE = re.compile(r"([^\W\d][^:=]{0,80}?)(?<!\s\d)(?<!\s\d\d)\s*[:=]\s*(.+)")
_VALUE = re.compile(r"(^|\s)[+−-]?\d")  # a number or a date, and not a name such as CH1
_HEAD_BYTES = 2**16
_MOST_LINES = 200
_LONGEST_VALUE = 100

Field = tuple[str, Any]  # its name and its value


def fill_from_headers(table: Table, folder: Path, files: Files) -> None:
    """A cell whose field cannot be had becomes the InputError that says why."""

    @lru_cache(maxsize=4096)
    def filled(file: str, cell: str) -> str | InputError:
        try:
            return HEADER_FIELD.sub(lambda reference: _field(fields_of(file), reference[1]), cell)
        except InputError as error:
            return InputError(str(error))

    @lru_cache(maxsize=256)
    def fields_of(file: str) -> dict[str, str]:
        with files.local(folder / file.replace("\\", "/")) as path:
            return header_fields(path)

    file_column = position_of("file", table.titles)
    assert file_column is not None
    for line in table.lines:
        for position, cell in enumerate(line.cells):
            if isinstance(cell, str) and "{" in cell and position != file_column:
                line.cells[position] = filled(str(line.cells[file_column]), cell)


def header_fields(path: Path) -> dict[str, str]:
    """The named values of a file, as text. Of two with one name, the first is kept."""
    fields: dict[str, str] = {}
    with explained("an instrument's file"):
        for name, value in _fields(path):
            if text := _as_text(value):
                fields.setdefault(name, text)
    return fields


def _field(fields: dict[str, str], wanted: str) -> str:
    """A unit in the field's name goes with its value."""
    for title, value in fields.items():
        name, unit = split_unit(title)
        if plain_name(wanted) in (plain_name(title), plain_name(name)):
            return f"{value} {unit}" if unit and value[-1].isdigit() else value
    raise InputError(f"its header has no field '{wanted}'; it has {listed(fields, 20) or 'none'}")


def _fields(path: Path) -> Iterator[Field]:
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if is_hdf5(head):
        yield from _hdf5_fields(path)
    elif head.startswith(b"TDSm"):
        yield from _tdms_fields(path)
    elif head.startswith(b"MATLAB"):
        from scipy.io import loadmat

        check_can_be_read_whole(path)
        yield from _nested_fields(loadmat(path, simplify_cells=True))
    elif path.suffix.lower() == ".npz":
        with np.load(path, allow_pickle=False) as arrays:
            small = [member.filename for member in arrays.zip.infolist() if member.file_size < _HEAD_BYTES]
            yield from ((name.removesuffix(".npy"), arrays[name]) for name in small)
    else:
        if len(head) == _HEAD_BYTES:  # no character may be cut in two
            head = head[: head.rfind(b"\n") // 2 * 2]
        yield from _text_fields(decoded(head).splitlines()[:_MOST_LINES])


def _text_fields(lines: list[str]) -> Iterator[Field]:
    """A value follows its name after a colon or an equals sign, or is in the next cell, or the one below."""
    rows = [_cells(line) for line in lines]
    for cells, next_row in pairwise([*rows, []]):
        for column, cell in enumerate(cells):
            following, unit = [*cells[column + 1 : column + 3], "", ""][:2]
            below = next_row[column] if column < len(next_row) else ""
            if inline := _NAME_AND_VALUE.fullmatch(cell):
                has_decimal_comma = len(cells) == 2 and inline[2][-1].isdigit() and following[:1].isdigit()
                yield inline[1], f"{inline[2]},{following}" if has_decimal_comma else inline[2]
            elif not cell[:1].isalpha():
                continue
            elif _VALUE.search(following):
                is_unit = is_unit_of(unit, "temperature") or is_unit_of(unit, "frequency")
                yield cell.rstrip(":= "), f"{following} {unit}" if is_unit else following
            elif _VALUE.search(below) and not _NAME_AND_VALUE.fullmatch(below):
                yield cell, below


def _cells(line: str) -> list[str]:
    separator = next((mark for mark in "\t;" if mark in line), ",")
    cells = next(
        csv.reader([line.lstrip("#%! ").replace("\0", "")], delimiter=separator, skipinitialspace=True), []
    )
    return [cell.strip() for cell in cells]


def _hdf5_fields(path: Path) -> list[Field]:
    import h5py

    from ..readers.arrays import check_is_inside

    def visit(name: str, item: Any) -> None:
        fields.extend(item.attrs.items())
        if isinstance(item, h5py.Dataset) and item.size and item.size <= _LONGEST_VALUE:
            check_is_inside(item)
            value = item[()]
            if item.attrs.get("MATLAB_class") == b"char":
                value = "".join(map(chr, value.ravel()))
            fields.append((name.rpartition("/")[2], value))

    with h5py.File(path, "r") as file:
        fields = list(file.attrs.items())
        file.visititems(visit)
    return fields


def _tdms_fields(path: Path) -> Iterator[Field]:
    from nptdms import TdmsFile

    file = TdmsFile.read_metadata(path)
    holders = [file]
    for group in file.groups():
        holders += [group, *group.channels()]
    for holder in holders:
        for name, value in holder.properties.items():
            yield name, f"{value}Z" if isinstance(value, np.datetime64) else value  # TDMS keeps times in UTC


def _nested_fields(variables: Mapping[str, Any]) -> Iterator[Field]:
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _nested_fields(value)
        elif not name.startswith("__"):
            yield name, value


def _as_text(value: Any) -> str | None:
    """None for all but a single number, time or text."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.ravel()[0]
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, float | np.floating):
        return f"{value:.15e}" if value % 1 else str(int(value))  # with an exponent, 20.125 is not 20,125
    return str(value).strip() if isinstance(value, str | int | np.integer) else None
