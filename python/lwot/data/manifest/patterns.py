"""Expands a row whose file is a pattern, such as {date}/A{actuator}.csv, into a row for each file.

What stands in the place of {name} fills the column of that name, as if it had been typed there.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from ..readers import Files
from ..readers.channel import plain_name
from ..units import is_unit_of
from .cells import Quantity, is_blank
from .columns import CLOCK_PARTS, DAY_PARTS, NAMED_LABELS, NUMERIC, REQUIRED, Heading, heading_of
from .dates import moment_in_name
from .sheet import Line, Table

FIELD = re.compile(r"\{([^{}/]+(?:\[[^\]]*\])?)\}")

_MOST_FIELDS = 12  # and stars, in a pattern: each multiplies the ways in which a name could fit
_DAY = r"(?:\d{8}|\d{6}|\d{1,4}[-_. ](?:\d\d?|[a-z]{3,9})[-_. ]\d{1,4}|\d\d?[a-z]{3}\d{2,4})"
_CLOCK = r"\d\d?(?:[-_.:h]?\d\d(?:[-_.:m]?\d\d(?:\.\d+)?s?)?|h)(?: ?[ap]m)?(?:Z|\+\d\d:?(?:\d\d)?)?"
_NUMBER = r"[+-]?\d+(?:[.,p]\d+)?"
_SHAPES = {
    "date": rf"{_DAY}(?:[T_ -]?{_CLOCK})??",
    "time": rf"(?:(?:{_DAY}[T_ -]?)?{_CLOCK}|{_DAY}|\d{{10}})",
    "year": r"(?:\d{4}|\d\d)",
    "month": r"(?:\d\d?|[a-z]{3,9})",
    **dict.fromkeys(("day", *CLOCK_PARTS), r"\d\d?"),
    **dict.fromkeys(("actuator", "sensor"), r"\d+"),
    **dict.fromkeys(("record", "channel", "repeat", "healthy", "baseline"), r"[^/]+?"),
}
_WITHIN_A_RECORD = ("actuator", "sensor", "channel", "repeat", "sampling_rate", "trigger", "frequency")
_OF_TIME = ("date", *DAY_PARTS, "time", *CLOCK_PARTS)


class Expansion(NamedTuple):
    table: Table  # with no patterns left
    used: set[str]  # the files that fit a pattern
    passed_over: set[str]  # files and folders that lie where a pattern looks, and do not fit it
    drive_channels: int  # rows left out because the sensor is the file's actuator


class Pattern:
    def __init__(self, text: str, titles: list[str]) -> None:
        """Fields are lwot's columns, x, y, severity, any name with a unit, and any of `titles`."""
        self.text = text
        self.fields: dict[str, Heading] = {}
        self._titles = {heading_of(title).name.casefold() for title in titles}
        if len(FIELD.findall(text)) + text.count("*") > _MOST_FIELDS:
            raise InputError(f"its pattern has over {_MOST_FIELDS} fields and stars")
        # A slash within braces, as in {time [Europe/Paris]}, does not end a folder's name.
        parts = re.split(r"[/\\]+(?![^{]*\})", text)
        fixed = next(index for index, part in enumerate(parts) if "{" in part or "*" in part)
        self._root = "".join(f"{part}/" for part in parts[:fixed])
        forms = [self._form(part) for part in parts[fixed:]]
        # For the path from the root to each depth. A zip counts as a folder.
        self._forms = [
            re.compile(
                r"(?:\.zip)?/".join(forms[:depth]) + r"(?:\.zip)?" * (depth < len(forms)), re.IGNORECASE
            )
            for depth in range(1, len(forms) + 1)
        ]

    def search(self, folder: Path, files: Files) -> tuple[dict[str, dict[str, str]], list[str]]:
        """The files that fit, from `folder`, each with its fields' texts; and what else was found."""
        fitting, others = {}, []
        for name in self._names(folder / self._root, "", files):
            if found := self._forms[-1].fullmatch(name):
                fitting[self._root + name] = dict(zip(self.fields, found.groups(), strict=True))
            else:
                others.append(self._root + name)
        return fitting, others

    def cell(self, name: str, text: str) -> Any:
        """A field's text, as its column would hold it."""
        if name in _SHAPES:
            return text
        return Quantity(float(re.sub("[,pP]", ".", text)), self.fields[name].unit)

    def record_of(self, texts: dict[str, str]) -> str:
        """Where nothing names it: its date and time, or else whatever tells it from other records."""
        if "year" in texts:
            day = "-".join(texts.get(name, "") for name in DAY_PARTS)
            return " ".join([day, *(texts[name] for name in ("time", *CLOCK_PARTS) if name in texts)])
        of_time = [texts[name] for name in _OF_TIME if name in texts]
        return " ".join(of_time or [text for name, text in texts.items() if name not in _WITHIN_A_RECORD])

    def _form(self, part: str) -> str:
        pieces = re.split(r"\{([^{}]*)\}", part)
        form = _literal(pieces[0])
        for title, after in zip(pieces[1::2], pieces[2::2], strict=True):
            heading = self._heading(title, after)
            if heading.name in self.fields:
                form += f"(?P=field{list(self.fields).index(heading.name)})"
            else:
                form += f"(?P<field{len(self.fields)}>{_SHAPES.get(heading.name, _NUMBER)})"
                self.fields[heading.name] = heading
            form += _literal(after)
        return form

    def _heading(self, title: str, after: str) -> Heading:
        heading = heading_of(title.strip())
        name = heading.name.lower()
        if name in ("repeat", *NAMED_LABELS):
            heading = heading._replace(name=name)
        elif heading.name in ("file", "time_zone") or not (
            heading.is_known or heading.unit or name in self._titles
        ):
            raise InputError(
                f"its pattern has {{{title}}}, which is no column that a name can fill. Write * for text "
                "that means nothing, {repeat} for what tells repeats apart, and a label with its unit"
            )
        # The unit may follow in the name, as in {frequency}kHz.
        word = re.match(r"[ _]?([^\W\d_]+|°[CF]|%)", after)
        quantity = {"sampling_rate": "frequency", "trigger": "time"}.get(heading.name, heading.name)
        quantity = quantity if heading.name in NUMERIC else "length"
        if word and not heading.unit and heading.name not in _SHAPES:
            is_apart_letter = len(word[1]) == 1 and word[0] != word[1]
            if (is_unit_of(word[1], quantity) or word[1] == "%") and not is_apart_letter:
                return heading._replace(unit=word[1])
        return heading

    def _names(self, root: Path, below: str, files: Files) -> Iterator[str]:
        """Every file in the folders that fit. Other folders are named themselves, as is an empty one."""
        folder = root / below
        if not folder.is_dir():
            archive = files.on_disk(folder)
            members = files.under(archive) if archive and archive.suffix.lower() == ".zip" else ()
            yield from (path.relative_to(root).as_posix() for path in members if folder in path.parents)
            return
        entries = sorted(
            path.name for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))
        )
        if below and not entries:
            yield below
        depth = below.count("/")
        for entry in entries:
            name = below + entry
            is_folder = (root / name).is_dir()
            leads_on = depth < len(self._forms) - 1 and self._forms[depth].fullmatch(name)
            if leads_on and (is_folder or entry.lower().endswith(".zip")):
                yield from self._names(root, f"{name}/", files)
            else:
                yield f"{name}/" if is_folder else name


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
        is_pattern = isinstance(cell, str) and FIELD.search(cell) and not _is_file(folder / cell)
        (of_pattern[cell] if is_pattern else plain).append(line)
    if not of_pattern:
        return Expansion(table, set(), set(), 0)

    expander = _Expander(table)
    passed_over: set[str] = set()
    for text, lines in of_pattern.items():
        try:
            pattern = Pattern(text, table.titles)
            fitting, others = pattern.search(folder, files)
            expander.add(pattern, lines, fitting)
        except InputError as error:
            raise InputError(f"{table.place(lines[0])}: {error}") from error
        passed_over.update(others, fitting)
    if not expander.used:
        found = f"; the first thing there is {min(passed_over)}" if passed_over else ""
        raise InputError(
            f"no file fits its pattern, {next(iter(of_pattern))}, from the manifest's folder{found}"
        )
    return Expansion(
        expander.table(plain), expander.used, passed_over - expander.used, expander.drive_channels
    )


def position_of(name: str, titles: list[str]) -> int | None:
    """Of the column with one of lwot's names, or a label's."""
    headings = map(heading_of, titles)
    return next(
        (position for position, heading in enumerate(headings) if heading.name.casefold() == name.casefold()),
        None,
    )


class _Expander:
    def __init__(self, table: Table) -> None:
        self._source = table
        self._titles = list(table.titles)
        self._positions: dict[str, int] = {}
        self._lines: list[tuple[str, int, dict[int, Any]]] = []  # each one's record, number and cells
        self.used: set[str] = set()
        self.drive_channels = 0
        self._file_of: dict[tuple, str] = {}

    def add(self, pattern: Pattern, lines: list[Line], fitting: dict[str, dict[str, str]]) -> None:
        for name, heading in pattern.fields.items():
            if name != "repeat":
                position = self._position(name)
                if heading.unit and name in _OF_TIME:  # an order or a zone; a number carries its own unit
                    self._titles[position] = f"{name} [{heading.unit}]"
        for line in lines:
            typed = {position: cell for position, cell in enumerate(line.cells) if cell != ""}
            for file, texts in fitting.items():
                if cells := self._filled(pattern, typed, file, texts):
                    self._lines.append((str(cells[self._position("record")]), line.number, cells))

    def table(self, plain: list[Line]) -> Table:
        self._position("channel")
        width = len(self._titles)
        lines = [Line(line.number, line.cells + [""] * (width - len(line.cells))) for line in plain]
        self._lines.sort(key=lambda line: _in_natural_order(line[0]))
        for _, number, cells in self._lines:
            lines.append(
                Line(number, [cells.get(position, "") for position in range(width)], is_expanded=True)
            )
        return Table(self._titles, lines, self._source.separator, self._source.prefix)

    def _filled(
        self, pattern: Pattern, typed: dict[int, Any], file: str, texts: dict[str, str]
    ) -> dict[int, Any] | None:
        """A line's cells for one file, or None if the line is not about that file."""
        cells = {position: _with_texts(cell, texts) for position, cell in typed.items()}
        for name, text in texts.items():
            if name == "repeat":
                continue
            position = self._position(name)
            if position not in typed or (name not in REQUIRED and is_blank(typed[position])):
                cells[position] = pattern.cell(name, text)
            elif cells[position] == typed[position] and not _is_same(
                typed[position], pattern.cell(name, text)
            ):
                return None
        cells[self._position("file")] = file
        self.used.add(file)

        actuator, sensor = self._position("actuator"), self._position("sensor")
        if actuator not in typed and actuator in cells and _is_same(cells[actuator], cells.get(sensor)):
            self.drive_channels += 1
            return None
        record = cells.setdefault(self._position("record"), pattern.record_of(texts))
        if record == "":
            raise InputError("nothing tells its records apart: put {record} or {date} in its pattern")
        self._date_from_name(cells, str(record), texts)
        self._check_is_no_repeat(cells, file, texts)
        return cells

    def _date_from_name(self, cells: dict[int, Any], record: str, texts: dict[str, str]) -> None:
        if texts.keys().isdisjoint(_OF_TIME) and (moment := moment_in_name(record)):
            day, time = self._position("date"), self._position("time")
            if day not in cells and time not in cells:
                cells[day] = moment

    def _check_is_no_repeat(self, cells: dict[int, Any], file: str, texts: dict[str, str]) -> None:
        """Two visits on one day, or a copy of a folder, must not be averaged unasked."""
        identity = [cells.get(self._position(name)) for name in ("record", "actuator", "sensor")]
        key = *identity, texts.get("repeat"), texts.get("frequency")
        other = self._file_of.setdefault(key, file)
        if other != file:
            raise InputError(
                f"{other} and {file} both give the same path of record '{identity[0]}'. Where their names "
                "differ, write {repeat} to average them, or {record} to keep them apart"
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


def _literal(text: str) -> str:
    return "[^/]*".join(map(re.escape, re.split(r"\*+", text)))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False


def _with_texts(cell: Any, texts: dict[str, str]) -> Any:
    """A cell such as "CH{sensor}" takes the texts of the file's fields."""
    if not isinstance(cell, str) or "{" not in cell:
        return cell
    return FIELD.sub(lambda field: texts.get(heading_of(field[1]).name, field[0]), cell)


def _is_same(one: Any, other: Any) -> bool:
    def comparable(cell: Any) -> Any:
        text = str(cell.value if isinstance(cell, Quantity) else cell)
        number = re.match(r"[+-]?\d+(\.\d+)?(?=\D*$)", text)
        return float(number[0]) if number else plain_name(text)

    return comparable(one) == comparable(other)


def _in_natural_order(name: str) -> list[tuple[str, int]]:
    """With visit 9 before visit 10."""
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D*)(\d{0,18})", name)]
