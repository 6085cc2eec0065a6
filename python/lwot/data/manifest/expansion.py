"""Expands a row whose file is a pattern into a row for each file that fits.

What stands in the place of {name} fills the column of that name, as if it had been typed there.
"""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from ...files import explained
from ..readers import Files
from ..readers.channel import plain_name
from .cells import Quantity, is_blank
from .columns import REQUIRED, heading_of, position_of
from .headers import HEADER_FIELD
from .patterns import FIELD, OF_TIME, Pattern, Texts
from .sheet import Line, Table

Cells = dict[int, Any]  # those that are filled, by their columns' positions


class Expansion(NamedTuple):
    table: Table  # with no patterns left
    used: set[str]  # the files that fit a pattern
    passed_over: set[str]  # files and folders that lie where a pattern looks, and do not fit it
    drive_channels: int  # rows left out because the sensor is the file's actuator


def expand(table: Table, folder: Path, files: Files) -> Expansion:
    """The table with a line for each file under `folder` that fits a line's pattern. No file is opened.

    Lines without a pattern stay first. The others follow, record by record.
    """
    file_column = position_of("file", table.titles)
    assert file_column is not None
    plain: list[Line] = []
    of_pattern: dict[str, list[Line]] = defaultdict(list)
    for line in table.lines:
        cell = line.cells[file_column]
        if isinstance(cell, str) and FIELD.search(cell) and not (folder / cell).is_file():
            of_pattern[cell].append(line)
        else:
            plain.append(line)
    if not of_pattern:
        return Expansion(table, set(), set(), 0)

    expander = _Expander(table)
    found: set[str] = set()
    for text, lines in of_pattern.items():
        with explained("a pattern", table.place(lines[0])):
            pattern = Pattern(text, table.titles)
            fitting, others = pattern.search(folder, files)
        found.update(fitting, others)
        expander.add_columns(pattern)
        record_of = pattern.record_names(fitting)
        for line in lines:
            with explained("a pattern", table.place(line)):
                expander.add_lines(line, pattern, fitting, record_of)
    return Expansion(expander.table(plain), expander.used, found - expander.used, expander.drive_channels)


class _Expander:
    def __init__(self, table: Table) -> None:
        self.used: set[str] = set()
        self.drive_channels = 0
        self._source = table
        self._titles = list(table.titles)
        self._positions: dict[str, int] = {}
        self._lines: list[tuple[str, int, Cells]] = []  # each one's record, number and cells
        self._file_of: dict[tuple, str] = {}  # for each repeat of each path of each record

    def add_columns(self, pattern: Pattern) -> None:
        for name in REQUIRED:
            self._position(name)
        for name, heading in pattern.fields.items():
            if name in OF_TIME and heading.unit:  # an order or a zone; a number carries its own unit
                self._titles[self._position(name)] = f"{name} [{heading.unit}]"

    def add_lines(
        self, line: Line, pattern: Pattern, fitting: dict[str, Texts], record_of: dict[str, str]
    ) -> None:
        typed = {position: cell for position, cell in enumerate(line.cells) if cell != ""}
        actuator = self._position("actuator")
        sensor = self._position("sensor")
        is_about_any = False
        for file, texts in fitting.items():
            cells = self._filled(typed, pattern, texts)
            if cells is None:
                continue
            is_about_any = True
            self.used.add(file)
            if actuator not in typed and actuator in cells and _is_same(cells[actuator], cells.get(sensor)):
                self.drive_channels += 1
                continue
            cells[self._position("file")] = file
            record = str(cells.setdefault(self._position("record"), record_of[file]))
            if not record:
                raise InputError("nothing tells its records apart: put {record} or {date} in its pattern")
            self._check_is_no_repeat(cells, file, texts)
            self._lines.append((record, line.number, cells))
        if not is_about_any:
            raise InputError(f"no file that fits its pattern, such as {min(fitting)}, agrees with its cells")

    def table(self, plain: list[Line]) -> Table:
        width = len(self._titles)
        lines = [Line(line.number, line.cells + [""] * (width - len(line.cells))) for line in plain]
        for _, number, filled in sorted(self._lines, key=lambda line: _in_natural_order(line[0])):
            cells = [filled.get(position, "") for position in range(width)]
            lines.append(Line(number, cells, is_expanded=True))
        return Table(self._titles, lines, self._source.separator, self._source.prefix)

    def _filled(self, typed: Cells, pattern: Pattern, texts: Texts) -> Cells | None:
        """A line's cells for one file, or None if a typed cell says that the line is about other files."""
        cells = {position: _with_texts(cell, texts) for position, cell in typed.items()}
        for name, text in texts.items():
            if name in pattern.without_columns:
                continue
            position = self._position(name)
            cell = pattern.cell(name, text)
            if position not in typed or _leaves_to_field(typed[position], name):
                cells[position] = cell
            elif cells[position] == typed[position] and not _is_same(typed[position], cell):
                return None
        return cells

    def _check_is_no_repeat(self, cells: Cells, file: str, texts: Texts) -> None:
        """Two visits on one day, or a copy of a folder, must not be averaged unasked."""
        identity = [cells.get(self._position(name)) for name in ("record", "actuator", "sensor")]
        key = *identity, texts.get("repeat"), texts.get("frequency")
        other = self._file_of.setdefault(key, file)
        if other != file:
            raise InputError(
                f"{other} and {file} both give the same path of record '{identity[0]}'. Where their names "
                "differ, write {repeat} to average them. To keep them apart, write {record} there, or fill a "
                "record column with fields, as in '{date} at {temperature}'"
            )

    def _position(self, name: str) -> int:
        """Of a column, which is added if need be."""
        if name not in self._positions:
            position = position_of(name, self._titles)
            if position is None:
                position = len(self._titles)
                self._titles.append(name)
            self._positions[name] = position
        return self._positions[name]


def _leaves_to_field(cell: Any, name: str) -> bool:
    """Whether a typed cell says nothing, or only names the field of its own column."""
    if name not in REQUIRED and is_blank(cell):
        return True
    field = FIELD.fullmatch(str(cell))
    return field is not None and _name_of(field) == name


def _name_of(field: re.Match) -> str:
    """Empty for {header:Temp}, which is no field of a pattern."""
    return "" if HEADER_FIELD.fullmatch(field[0]) else heading_of(field[1]).name


def _with_texts(cell: Any, texts: Texts) -> Any:
    """A cell such as "CH{sensor}" takes the texts of the file's fields."""
    if not isinstance(cell, str) or "{" not in cell:
        return cell
    return FIELD.sub(lambda field: texts.get(_name_of(field), field[0]), cell)


def _is_same(one: Any, other: Any) -> bool:
    def comparable(cell: Any) -> Any:
        text = str(cell.value if isinstance(cell, Quantity) else cell)
        number = re.match(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?(?=\D*$)", text)
        return float(number[0]) if number else plain_name(text)

    return comparable(one) == comparable(other)


@lru_cache(maxsize=1024)
def _in_natural_order(name: str) -> list[tuple[str, int]]:
    """With visit 9 before visit 10."""
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D*)(\d{0,18})", name)]
