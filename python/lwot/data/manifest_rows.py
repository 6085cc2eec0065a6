"""What a manifest's columns and cells mean. docs/importing.md describes them."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..files import reading
from .importing import Source
from .readers.channel import plain_name
from .sheet import Dates, Numbers, is_blank, is_quantity, read_rows, truth
from .units import in_own_unit, plain_unit, scale_of, split_unit

REQUIRED = ("file", "channel", "record", "actuator", "sensor")
OPTIONAL = ("healthy", "baseline", "sampling_rate", "trigger", "frequency", "temperature", "time")

_COLUMNS = {plain_name(name): name for name in REQUIRED + OPTIONAL}
_COLUMNS |= {"filename": "file", "samplerate": "sampling_rate", "date": "time", "temp": "temperature"}
_NEVER_LABELS = ("repeat", "note", "notes", "comment", "comments")


class Row(NamedTuple):
    number: int
    given: dict[str, Any]  # the cells that are filled, in lwot's units
    labels: dict[str, float]

    def __str__(self) -> str:
        return f"row {self.number}" + f" ({self.given.get('file')})" * ("file" in self.given)

    @property
    def path(self) -> Any:
        """The actuator and the sensor, from 0, or None if either is amiss."""
        ends = [self.given[name] - 1 for name in ("actuator", "sensor") if name in self.given]
        return tuple(ends) if len(ends) == 2 else None


def read_manifest(path: Path, source: Source) -> list[Row]:
    """Faults, notes and the labels' units go to `source`."""
    with reading(path, "a manifest"):
        table, separator = read_rows(path, lambda cells: sum(_column(cell) in REQUIRED for cell in cells) > 2)
        if len(table) < 2:
            raise InputError(f"expected a row with the titles {', '.join(REQUIRED)}, and rows below it")
        (_, titles), *body = table
        titles = [str(title) for title in titles]
        columns = [
            [cells[index] if index < len(cells) else "" for _, cells in body] for index in range(len(titles))
        ]
        readers = _readers(titles, columns, separator, source)
    rows = []
    for index, (number, cells) in enumerate(body):
        row = Row(number, {}, {})
        for (name, read), column in (
            (reader, column) for reader, column in zip(readers, columns, strict=True) if reader
        ):
            if column[index] != "" and (name in REQUIRED or not is_blank(column[index])):
                with source.noting(f"{row}, {name}"):
                    (row.given if name in REQUIRED + OPTIONAL else row.labels)[name] = read(column[index])
            elif name in REQUIRED and name != "channel":
                source.faults.append(f"{row}: {name} is empty")
        if any(cell != "" for cell in cells[len(titles) :]):
            source.faults.append(
                f"{row}: it has more cells than there are titles; is a decimal comma unquoted?"
            )
        rows.append(row)
    return rows


def _readers(
    titles: list[str], columns: list[list], separator: str, source: Source
) -> list[tuple[str, Callable] | None]:
    """For each column, its name and what reads a cell of it."""
    names = [_column(title) or split_unit(title)[0] for title in titles]
    if missing := [name for name in REQUIRED if name not in names]:
        raise InputError(f"it has no column {' or '.join(missing)}; its columns are {', '.join(titles)}")
    for name, count in Counter(name.casefold() for name in names if name).most_common(1):
        if count > 1:
            raise InputError(f"it has two columns for {name}")
    numeric = (
        column
        for name, column in zip(names, columns, strict=True)
        if name not in (*REQUIRED, "baseline", "time")
    )
    numbers = Numbers((cell for column in numeric for cell in column), separator)
    readers: list[tuple[str, Callable] | None] = []
    for title, name, column in zip(titles, names, columns, strict=True):
        unit, filled = split_unit(title)[1], [cell for cell in column if not is_blank(cell)]
        if name in REQUIRED + OPTIONAL:
            readers.append((name, lru_cache(typed=True)(_cell_reader(name, unit, numbers, column))))
            continue
        readers.append(None)
        if title.startswith("#") or plain_name(name) in _NEVER_LABELS or not name or not filled:
            continue
        if meant := difflib.get_close_matches(name.lower(), OPTIONAL, 1, 0.8):
            source.faults.append(
                f"column '{title}': did you mean {meant[0]}? A title that starts with # is skipped"
            )
        elif not unit and name.lower() not in ("x", "y") and 2 * sum(map(is_quantity, filled)) <= len(filled):
            source.notes.append(f"The column '{title}' holds text, so it is not a label.")
        else:
            unit = unit or next(
                (
                    numbers.quantity(cell)[1]
                    for cell in filled
                    if is_quantity(cell) and str(cell)[-1].isalpha()
                ),
                None,
            )
            name = name.lower() if name.lower() in ("x", "y", "severity") else name
            if name in ("x", "y") and not scale_of(unit, "length"):
                source.faults.append(f"column '{title}': give its unit, as in '{name} [mm]'")
            source.label_units[name] = plain_unit(unit) if unit and scale_of(unit, "length") else unit or ""
            readers[-1] = name, _label_reader(unit, numbers)
    return readers


def _column(title: str) -> str | None:
    return (
        None
        if title.startswith("#")
        else _COLUMNS.get(plain_name(title)) or _COLUMNS.get(plain_name(split_unit(title)[0]))
    )


def _cell_reader(name: str, title_unit: str | None, numbers: Numbers, column: list) -> Callable[[Any], Any]:
    def transducer(cell: Any) -> int:
        value, unit = numbers.quantity(cell)
        if unit or value % 1 or not 1 <= value <= 10**6:
            raise InputError(f"expected a transducer's number, from 1, got '{cell}'")
        return int(value)

    def hertz(cell: Any) -> float:
        value, unit = numbers.quantity(cell)
        if value <= 0:
            raise InputError(f"expected more than 0 Hz, got '{cell}'")
        return in_own_unit(value, unit or title_unit, "frequency")

    def celsius(cell: Any) -> float:
        value, unit = numbers.quantity(cell)
        if abs(value := in_own_unit(value, unit or title_unit, "temperature")) > 220:
            raise InputError(f"expected °C, or a unit in the title, got '{cell}'")
        return value

    def trigger(cell: Any) -> tuple[float, bool]:
        """And whether it counts samples."""
        value, unit = numbers.quantity(cell)
        unit = unit or title_unit
        if plain_unit(unit).startswith("sample") if unit else value >= 1 and value % 1 == 0:
            return value, True
        if not unit and abs(value) >= 1:
            raise InputError(f"'{cell}' needs a unit, as in the title 'trigger [µs]' or 'trigger [samples]'")
        return in_own_unit(value, unit, "time"), False

    if name == "time":
        return Dates(column).moment
    readers: dict[str, Callable] = {"healthy": truth, "temperature": celsius, "trigger": trigger}
    readers |= {"actuator": transducer, "sensor": transducer, "sampling_rate": hertz, "frequency": hertz}
    readers |= dict.fromkeys(("record", "baseline"), lambda cell: unicodedata.normalize("NFC", str(cell)))
    return readers.get(name, str)


def _label_reader(title_unit: str | None, numbers: Numbers) -> Callable[[Any], float]:
    def read(cell: Any) -> float:
        value, unit = numbers.quantity(cell)
        if scale_of(title_unit, "length"):
            return in_own_unit(value, unit or title_unit, "length")
        if unit and unit != title_unit:
            raise InputError(f"expected a number{f' of {title_unit}' * bool(title_unit)}, got '{cell}'")
        return value

    return read
