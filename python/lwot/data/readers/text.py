"""Columns of numbers under any header, as oscilloscopes and spreadsheets write them."""

import codecs
import csv
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from numpy.typing import NDArray

from ...errors import InputError
from ...files import decoded
from ..units import in_own_unit, scale_of, split_unit
from ._columns import parse
from .channel import (
    Channel,
    channel_of,
    clock_of_times,
    could_be_time,
    fact_named,
    is_index,
    names_index,
    names_time,
    stated_clock,
)

_HEAD_BYTES, _MOST_HEADER_LINES, _ROWS_TO_JUDGE = 2**16, 1000, 8
_LINE, _DIGITS = re.compile(rb"[^\r\n]+"), re.compile(r"[+-]?\d+")
_MINUS = "−".encode()
_NUMBER = r"[+-]?(?:\d+{0}?\d*|{0}\d+)(?:[eE][+-]?\d+)?"
_NUMBERS = {".": re.compile(_NUMBER.format(r"\.")), ",": re.compile(_NUMBER.format(","))}


class _Dialect(NamedTuple):
    separator: str  # a space stands for any run of them
    decimal: str

    def cells(self, line: str) -> list[str]:
        if self.separator == " ":
            return re.findall(r"\S+(?:\s+[(\[][^)\]]*[)\]])?", line)
        return [cell.strip() for cell in next(csv.reader([line], delimiter=self.separator), [])]

    def number(self, cell: str) -> float | None:
        return float(cell.replace(",", ".")) if _NUMBERS[self.decimal].fullmatch(cell) else None

    def filled(self, line: str) -> tuple[int, ...]:
        """The columns of a row of data: those of its last run of numbers, which empty cells do not break."""
        runs: list[list[int]] = [[]]
        for column, cell in enumerate(self.cells(line)):
            if self.number(cell) is not None:
                runs[-1].append(column)
            elif cell:
                runs.append([])
        return tuple(next(filter(None, reversed(runs)), ()))

    def is_row(self, line: str, columns: tuple[int, ...]) -> bool:
        """Two or more columns before the data may hold a header."""
        own = tuple(column for column in self.filled(line) if column >= columns[0])
        return own == columns and (columns[0] > 1 or not any(self.cells(line)[: columns[0]]))

    def is_spoilt_row(self, line: str, columns: tuple[int, ...]) -> bool:
        """Rather than titles, which may be whole numbers, or a name and its value."""
        cells = [(self.cells(line)[column:] or [""])[0] for column in columns]
        decimals = [self.number(cell) is not None and not cell.isdigit() for cell in cells]
        if len(columns) == 2:
            return decimals[0] or (decimals[1] and not cells[0])
        return sum(decimals) >= max(2, len(columns) - 1)


def read_text(path: Path) -> list[Channel]:
    content = path.read_bytes()
    if b"\0" in content[:100]:
        content = decoded(content).encode()
    if not (head := content[:_HEAD_BYTES]).isascii() and _MINUS in head:
        content = content.replace(_MINUS, b"-")
    dialect, columns = _layout(content)
    offset = _first_row(content, dialect, columns)
    is_whole = content.endswith((b"\n", b"\r"))
    table, rows = parse(
        content if is_whole else content + b"\n", offset, *dialect, columns, os.cpu_count() or 1
    )
    if table is None:
        raise _bad_line(content, rows, columns)
    if not is_whole:
        _check_last_row(content, dialect, columns)
    # Some Tektronix scopes put the header beside the first rows.
    beside = content[offset : offset + 4096 * (columns[0] > 1)]
    names, units, facts = _header(content[:offset], beside, dialect, columns)
    if facts.get("length", 0) > rows:
        raise InputError(f"it is cut short: it declares {facts['length']:.0f} samples, and holds {rows}")
    return _channels(table[:, :rows], names, units, facts)


def _lines(content: bytes, start: int) -> Iterator[tuple[int, str]]:
    """Those from `start` on that are not blank, each with its offset."""
    for line in _LINE.finditer(content, start or 3 * content.startswith(codecs.BOM_UTF8)):
        if line[0].strip(b' \t,;|"'):
            yield line.start(), line[0].decode("latin-1")


def _layout(content: bytes) -> tuple[_Dialect, tuple[int, ...]]:
    """How the rows of data are written, and which columns they fill, from some rows in the second half."""
    if len(content) < 4096:
        later = [line for _, line in _lines(content, 0)]
        later = later[len(later) // 2 :]
    else:
        later = [line for _, line in islice(_lines(content, len(content) // 2), 1, 1 + _ROWS_TO_JUDGE)]
    # Digits do not matter here, and files of one instrument are then alike.
    shapes = tuple(sorted(_DIGITS.sub("1", line) for line in later[:_ROWS_TO_JUDGE]))
    dialect, columns = _layout_of(shapes)
    if (
        dialect == (";", ",")
        and len(columns) == 1
        and not re.search(rb",0\d|-0,|\d[eE]", content[len(content) // 2 :])
    ):
        raise InputError(
            f"'{later[0]}' could be one number with a decimal comma, or two: save it with points"
        )
    return dialect, columns


@lru_cache(maxsize=64)
def _layout_of(lines: tuple[str, ...]) -> tuple[_Dialect, tuple[int, ...]]:
    best, most = None, len(lines) / 2 - 1.5
    # In "1,5" the comma could be either, so the later of two that fit must fit clearly better.
    for dialect in map(_Dialect, ";;\t\t||,,  ", ".,.,.,.,.,"):
        patterns = list(filter(None, map(dialect.filled, lines)))
        columns = max(patterns, key=patterns.count, default=())
        if columns and patterns.count(columns) > most + 1:
            best, most = (dialect, columns), patterns.count(columns)
    if not best:
        raise InputError("it has no rows of plain numbers, and is not in another format that lwot reads")
    return best


def _first_row(content: bytes, dialect: _Dialect, columns: tuple[int, ...]) -> int:
    before = None
    for offset, line in islice(_lines(content, 0), _MOST_HEADER_LINES):
        if dialect.is_row(line, columns):
            if before and dialect.is_spoilt_row(before[1], columns):
                raise _bad_line(content, before[0], columns)
            return offset
        before = offset, line
    raise InputError(f"none of its first {_MOST_HEADER_LINES:,} lines is a row of numbers alone")


def _bad_line(content: bytes, offset: int, columns: tuple[int, ...]) -> InputError:
    number = 1 + max(content.count(b"\n", 0, offset), content.count(b"\r", 0, offset))
    _, line = next(_lines(content, offset))
    return InputError(f"line {number} is '{line[:80]}', where {len(columns)} number(s) were expected")


def _check_last_row(content: bytes, dialect: _Dialect, columns: tuple[int, ...]) -> None:
    """A file that is cut within its last number would still parse."""
    lines = [line for _, line in _lines(content, max(0, len(content) - 4000))][1:][-20:]
    cells = [cell for line in lines for cell in dialect.cells(line)[columns[-1] :][:1]]
    lengths = [len(cell.lstrip("+-")) for cell in cells]
    if len(cells) > 9 and len(set(lengths[:-1])) == 1 and lengths[-1] < lengths[0]:
        raise InputError(
            f"it is cut short: it ends in '{cells[-1]}', which has fewer digits than the rows above"
        )


@lru_cache(maxsize=64)
def _header(
    above: bytes, beside: bytes, dialect: _Dialect, columns: tuple[int, ...]
) -> tuple[list[str], list, dict]:
    """The columns' names and units, and what else the header says."""
    lines = [line.lstrip("#% ") for line in decoded(above).splitlines()] if len(above) > 3 else []
    rows = [cells for line in lines if any(cells := dialect.cells(line))]
    if (
        dialect.separator == " " or len(columns) == 1
    ):  # the data does not show what separates the header's cells
        stating = [re.split(r"\s*(?:[\t;]|(?<!\d),)\s*|(?<![:=\s])\s{2,}", line) for line in lines]
    else:
        stating = rows + [dialect.cells(line) for _, line in _lines(beside, 0)]
    return *_titles(rows, columns), _facts(stating, dialect)


def _facts(header: list[list[str]], dialect: _Dialect) -> dict:
    """A value follows its name in the same cell, in the next cell, or in the cell below."""
    facts: dict = {}
    for cells, below in zip(header, [*header[1:], []], strict=False):
        for column, cell in enumerate(cells):
            title, *inline = re.split(r"\s*[:=]\s*|\s+(?=[-+\d])", cell, maxsplit=1)
            name, unit = split_unit(title)
            if not (fact := fact_named(name)):
                continue
            for value in filter(None, inline + cells[column + 1 : column + 2] + below[column : column + 1]):
                if fact.endswith("unit"):
                    facts.setdefault(fact, value)
                elif parts := re.fullmatch(r"([+-]?[\d.,]*\d(?:[eE][+-]?\d+)?)\s*([^\d\s]*)", value):
                    number = dialect.number(parts[1])
                    if number is not None:
                        quantity = "frequency" if fact == "rate" else "time"
                        own = None if fact in ("zero", "length") else parts[2] or unit
                        facts.setdefault(fact, in_own_unit(number, own, quantity))
    return facts


def _titles(header: list[list[str]], columns: tuple[int, ...]) -> tuple[list[str], list]:
    """Each column's name and unit, from the last row of the header, or the last two."""
    rows = [[(cells[column:] or [""])[0] for column in columns] for cells in header[-2:]]
    rows = [
        row for row, cells in zip(rows, header[-2:], strict=True) if all(row[1:]) and len(cells) > columns[-1]
    ]
    if not rows or any(fact_named(split_unit(re.split("[:=]", cell)[0])[0]) for cell in rows[-1][:1]):
        return [""] * len(columns), [None] * len(columns)
    are_units = any(scale_of(cell, quantity) for cell in rows[-1] for quantity in ("voltage", "time"))
    if are_units and len(rows) == 2:
        return rows[0], [cell.strip("()[]") for cell in rows[1]]
    names, units = map(list, zip(*map(split_unit, rows[-1]), strict=True))
    for column, name in enumerate(rows[-1]):
        if any(scale_of(name, quantity) for quantity in ("voltage", "time")):
            units[column] = name
        elif units[column] and column and not scale_of(units[column], "voltage"):
            names[column] = name
    return names, units


def _channels(table: NDArray, names: list[str], units: list, facts: dict) -> list[Channel]:
    """Columns of sample numbers and of times are not channels."""
    clock, columns = stated_clock(facts), list(range(len(table)))
    if len(table) > 1:
        may_count = (names_time(names[0]) or names_index(names[0])) and not scale_of(units[0], "time")
        if may_count and is_index(table[0]):
            columns.remove(0)
        elif names[0] and names_index(names[0]) or units[0] and names_index(units[0]):
            raise InputError("its column of sample numbers skips or repeats some")
        timed = [
            own
            for own in columns
            if (names_time(names[own]) and own == 0) or _titled_time(names[own], units[own])
        ]
        if not timed and 0 in columns and not scale_of(units[0], "voltage") and could_be_time(table[0]):
            timed = [0]
        clocks = {
            own: clock_of_times(in_own_unit(table[own], units[own] or facts.get("time unit"), "time"))
            for own in timed
        }
    else:
        clocks = {}
    channels: list[Channel] = []
    clock = next(iter(clocks.values()), clock)
    for column in columns:
        clock = clocks.get(column, clock)  # each channel may have its own times before it
        if column not in clocks:
            name, unit = names[column] or str(len(channels) + 1), units[column] or facts.get("unit")
            channels.append(channel_of(name, table[column], clock, unit))
    return channels


def _titled_time(name: str, unit: str | None) -> bool:
    return (names_time(name) and len(name) > 1) or bool(scale_of(unit, "time"))
