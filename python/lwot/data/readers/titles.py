"""The lines above a text file's numbers: the columns' titles and units, and the named fields."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ...files import decoded
from ..units import scale_of, split_unit
from .dialect import Dialect, Layout
from .fields import Field, Header, Meaning, field_of, keep, meaning_of
from .times import names_time

_WIDE_BRACKETS = str.maketrans("（）［］【】", "()[][]")
_BRACKETED = re.compile(r"[(\[][^()\[\]]*[)\]]")
_NO_UNIT = ("", "-", "–", "1")
_VALUE = re.compile(r"\+?[.,:/ -]*\d[\d.,:/ -]*([eE][-+]?\d+)?")  # a number, a date or a time of day
_NAME_AND_VALUE = re.compile(r"\s*[:=]\s*|\s+(?=[-+\d])")
_ANY_SEPARATOR = re.compile(
    r"(?:[\t;]|(?<!\d),|,(?!\d))\s*"  # but no decimal comma
    r"|(?<![:=\s])\s{2,}(?![:=,;\s])"
    r"|(?<=\d) (?=[A-Za-z]{4,} \d+$)"  # LeCroy's "Segments 1 SegmentSize 502"
)


class Title(NamedTuple):
    name: str = ""
    unit: str | None = None
    text: str = ""  # as it is written, with any unit


class Heading(NamedTuple):
    titles: tuple[Title, ...]  # of the columns of numbers
    header: Header
    last_line: tuple[str, ...]  # its cells


@lru_cache(maxsize=64)
def heading_of(above: bytes, beside: bytes, layout: Layout) -> Heading:
    """From the bytes above the first row of numbers, and those of the first rows if they hold fields too."""
    text = re.sub(" {3,}", "  ", _text(above).translate(_WIDE_BRACKETS))
    lines = [line.lstrip("\ufeff#% ") for line in text.splitlines()]
    lines = [line for line in lines if any(layout.dialect.cells(line))]
    rows = [_title_cells(line, layout) for line in lines[-2:]]
    titles, title_lines = _titles(rows, layout)

    cells = [_field_cells(line, layout) for line in lines]
    titled = set(layout.columns)
    for row in cells[len(cells) - title_lines :]:
        # Titles are no fields, but Rigol puts some beside them.
        for column, cell in enumerate(row):
            is_beside_titles = column not in titled and len(row) > layout.columns[-1]
            if not (is_beside_titles and (meaning_of(cell) or "=" in cell or _VALUE.fullmatch(cell))):
                row[column] = ""
    cells += [layout.cells_beside(line) for line in _text(beside).splitlines()]
    fields: list[Field] = []
    for field in _fields(cells, layout.dialect):
        keep(fields, field)
    return Heading(titles, Header(tuple(fields)), tuple(rows[-1]) if rows else ())


def _text(content: bytes) -> str:
    return content.decode() if content.isascii() else decoded(content)


def _field_cells(line: str, layout: Layout) -> list[str]:
    shows_separator = layout.dialect.separator != " " and len(layout.columns) > 1
    if shows_separator:
        return layout.dialect.cells(line)
    return [cell.strip('" ') for cell in _ANY_SEPARATOR.split(line.strip())]


def _title_cells(line: str, layout: Layout) -> list[str]:
    """Where numbers are parted by spaces, titles may have spaces of their own."""
    cells = layout.dialect.cells(line)
    if layout.dialect.separator != " " and len(layout.columns) > 1:
        return cells
    width = layout.columns[-1] + 1
    aligned = re.split(r"\t|  ", line.strip())
    if len(aligned) == width > 1:  # and then titles may have commas too
        return [title.strip('" ') for title in aligned]
    field_cells = _field_cells(line, layout)
    if len(field_cells) >= width:
        return field_cells
    for parts in (re.split(r"(?<=[)\]])\s+", line.strip()), cells):
        if len(parts) >= width and not any("=" in part or part.endswith(":") for part in parts):
            return parts
    return field_cells


def _titles(rows: list[list[str]], layout: Layout) -> tuple[tuple[Title, ...], int]:
    """From the last line, or from a line of names above one of units. Also gives how many lines they take."""
    has_names_above = len(rows) == 2 and _are_names(rows[0], layout)
    if has_names_above and _are_units(layout.data_cells(rows[1])):
        titles = []
        for name, unit in zip(layout.data_cells(rows[0]), layout.data_cells(rows[1]), strict=True):
            title = _title(name)
            unit = unit.strip("()[] ")
            titles.append(title if unit in _NO_UNIT else title._replace(unit=unit))
        return tuple(titles), 2
    if rows and _are_names(rows[-1], layout):
        return tuple(map(_title, layout.data_cells(rows[-1]))), 1
    return (Title(),) * len(layout.columns), 0


def _title(cell: str) -> Title:
    if _is_unit(cell):
        return Title(cell, cell, cell)
    name, unit = split_unit(cell)
    if unit is None and (ending := re.fullmatch(r"(.+?)(?:\s*,\s*|(?<=\d))([mµμu]?V|[mµμun]?s)", cell)):
        return Title(cell, ending[2], cell)  # "Time, ms", or Rigol's "CH1mV"
    volts = [part for part in _BRACKETED.findall(cell) if scale_of(part, "voltage")]
    if volts and not _is_unit(unit or ""):
        return Title(cell, volts[0].strip("()[]"), cell)  # COMSOL's "Electric potential (mV), Point: 1"
    return Title(name, unit, cell)


def _is_unit(cell: str) -> bool:
    return bool(scale_of(cell, "voltage") or scale_of(cell, "time"))


def _are_names(cells: list[str], layout: Layout) -> bool:
    names = layout.data_cells(cells)
    if len(cells) <= layout.columns[-1] or not any(names):
        return False
    if not all(names[1:]) and not any(_is_unit(split_unit(name)[1] or "") for name in names):
        return False  # a shorter line that a spreadsheet has padded
    if any(_VALUE.fullmatch(name) and not (name.isdigit() and len(name) < 4) for name in names):
        return False
    if len(names) == 1 and any(map(_VALUE.fullmatch, cells[1:2])):
        return False
    if re.search(r"=|:\s*[-+]?\d|:$", names[0]):
        return False
    filled = [cell for cell in cells if cell]
    field, _ = _field_at(filled, 0, layout.dialect)
    return field.meaning in (None, Meaning.NAME)


def _are_units(cells: list[str]) -> bool:
    if meaning_of(cells[0]) in (Meaning.UNIT, Meaning.TIME_UNIT, Meaning.X_UNIT):
        return False  # a field, whose name stands above the times
    if any(names_time(split_unit(cell)[0]) and not _is_unit(cell) for cell in cells):
        return False
    if all(cell in _NO_UNIT or _BRACKETED.fullmatch(cell) for cell in cells):
        return True
    return any(map(_is_unit, cells))


def _fields(rows: list[list[str]], dialect: Dialect) -> Iterator[Field]:
    """A value follows its name in the same cell, in the next cells, or in the cell below."""
    values_below: set[int] = set()
    for cells, below in zip(rows, [*rows[1:], []], strict=False):
        fields: dict[str, Field] = {}
        taken, values_below = values_below, set()
        for column, cell in enumerate(cells):
            if not cell or column in taken or _VALUE.fullmatch(cell):
                continue
            field, value_count = _field_at(cells, column, dialect)
            if field.meaning is None and column < len(below):
                field = field_of(field.name, [below[column]], decimal=dialect.decimal)
                if field.numbers:
                    values_below.add(column)
                else:
                    field = Field(field.name)
            taken.update(range(column, column + 1 + value_count))
            is_value_of_unknown = field.meaning is None and fields
            if not is_value_of_unknown or "=" in cell:
                fields[field.name] = _joined(fields.get(field.name), field)
        yield from fields.values()


def _field_at(cells: list[str], column: int, dialect: Dialect) -> tuple[Field, int]:
    """Also gives how many of the later cells are its values."""
    name, *inline = _NAME_AND_VALUE.split(cells[column], maxsplit=1)
    if not meaning_of(name):
        return Field(name), 0
    if any(inline):
        return field_of(name, inline, decimal=dialect.decimal), 0
    values: list[str] = []
    for value in cells[column + 1 :]:
        if value == cells[column] or (values and meaning_of(value)):
            break
        if value:
            values.append(value)
    field = field_of(name, values, decimal=dialect.decimal)
    return field, len(field.numbers or field.texts)


def _joined(earlier: Field | None, field: Field) -> Field:
    """A name that comes again on its line gives the next channel's value."""
    if earlier is None or earlier.meaning is None or field.meaning is None:
        return earlier or field
    return Field(
        field.name,
        field.meaning,
        earlier.numbers + field.numbers,
        earlier.texts + field.texts,
        field.has_unit,
    )
