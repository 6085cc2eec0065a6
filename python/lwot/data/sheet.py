"""A manifest's cells, from CSV or xlsx, and the numbers, dates and truths that people type in them."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, timezone
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from dateutil import parser

from ..errors import InputError
from ..files import decoded

MOST_BYTES = 2**28
_TITLE_ROWS = 100  # that may lie above the header

_TRUTHS = dict.fromkeys(("true", "yes", "y", "t", "1", "1.0", "wahr", "ja", "vrai", "oui"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "f", "0", "0.0", "falsch", "nein", "faux", "non"), False)
_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?")
_QUANTITY = re.compile(r"([+-]?[\d.,'’\s]*\d[.,]?(?:e[+-]?\d+)?)\s*([^\d\s.,+-]\D*)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DAY_OR_MONTH = re.compile(r"(\d{1,2})([/-])(\d{1,2})\2\d{2,4}")

Row = tuple[int, list[Any]]  # its number from 1, and its cells


def read_rows(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[list[Row], str]:
    """The header and the filled rows below it, and the separator, which is empty for xlsx."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"it is over {MOST_BYTES >> 20} MB")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        tables = _worksheets(path)
    else:
        lines = decoded(path.read_bytes()).splitlines(keepends=True)
        tables = ((csv.reader(lines, delimiter=own, skipinitialspace=own != "\t"), own) for own in ",;\t|")
    for table, separator in tables:
        rows = ((number, [_tidy(cell) for cell in cells]) for number, cells in enumerate(table, 1))
        for header in islice(rows, _TITLE_ROWS):
            if is_header([str(cell) for cell in header[1]]):
                return [header, *(row for row in rows if any(cell != "" for cell in row[1]))], separator
    return [], ""


def _worksheets(path: Path) -> Iterator[tuple[Iterable, str]]:
    import openpyxl

    from .readers.arrays import check_unpacked_size

    check_unpacked_size(path)
    with path.open("rb") as stream:
        for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True):
            sheet.reset_dimensions()  # some programs store a wrong size
            yield sheet.iter_rows(values_only=True), ""


def _tidy(cell: Any) -> Any:
    if isinstance(cell, str):
        return re.sub(r"^'(?=[=+@-])", "", cell.strip())
    return "" if cell is None else int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lower() in _BLANKS


def truth(cell: Any) -> bool:
    if str(cell).lower() not in _TRUTHS:
        raise InputError(f"expected true, false or nothing, got '{cell}'")
    return _TRUTHS[str(cell).lower()]


def is_quantity(cell: Any) -> bool:
    return type(cell) in (int, float) or (
        isinstance(cell, str) and bool(_QUANTITY.fullmatch(cell.replace("−", "-")))
    )


class Numbers:
    """Reads 1,234 by the decimal mark that the sheet's other numbers show."""

    def __init__(self, cells: Iterable[Any], separator: str) -> None:
        self.marks = set()
        for cell in {cell for cell in cells if isinstance(cell, str)}:
            if (parts := _QUANTITY.fullmatch(cell)) and not _GROUPED.fullmatch(parts[1]):
                self.marks |= {
                    mark for mark in re.findall("[.,]", parts[1])[-1:] if parts[1].count(mark) == 1
                }
        if separator == "," and "," not in self.marks:
            self.marks = {"."}

    def quantity(self, cell: Any) -> tuple[float, str | None]:
        """The number, and any unit after it."""
        if type(cell) in (int, float):
            return float(cell), None
        if not (parts := _QUANTITY.fullmatch(str(cell).replace("−", "-"))):
            raise InputError(f"expected a number, got '{cell}'")
        text = re.sub(r"['’\s]", "", parts[1])
        if _GROUPED.fullmatch(text):
            if len(self.marks) != 1:
                whole, decimal = re.sub("[.,]", "", text), text.replace(",", ".")
                raise InputError(f"'{text}' could be {whole} or {float(decimal):g}: write {whole} or {text}0")
            decimal = min(self.marks)
        else:
            decimal = next((mark for mark in re.findall("[.,]", text)[-1:] if text.count(mark) == 1), "")
        if not re.fullmatch(
            r"[+-]?(\d*|\d{1,3}([.,]\d{3})+)", (text.split(decimal) if decimal else re.split("[eE]", text))[0]
        ):
            raise InputError(f"expected a number, got '{cell}'")
        value = float("".join("." if c == decimal else c for c in text if c == decimal or c not in ".,"))
        if not np.isfinite(value):
            raise InputError(f"'{cell}' is too large")
        return value, parts[2]


class Dates:
    """Reads 01/02/2024 by the order that the column's other dates show. Times with a zone become UTC."""

    def __init__(self, cells: Iterable[Any]) -> None:
        found = [
            parts
            for cell in set(cells)
            if (parts := _DAY_OR_MONTH.search(str(cell))) and not re.search(r"\d{4}[/-]", str(cell))
        ]
        self.day_first = {place == 1 for parts in found for place in (1, 3) if int(parts[place]) > 12}
        self._read: dict[Any, np.datetime64] = {}

    def moment(self, cell: Any) -> np.datetime64:
        if cell not in self._read:
            moment = cell if isinstance(cell, date) else self._parsed(str(cell))
            if isinstance(moment, datetime) and moment.tzinfo:
                moment = moment.astimezone(timezone.utc).replace(tzinfo=None)
            self._read[cell] = np.datetime64(moment, "ms")
        return self._read[cell]

    def _parsed(self, text: str) -> datetime:
        day_first = bool(re.match(r"\d{1,2}\.\d{1,2}\.", text))
        if parts := _DAY_OR_MONTH.match(text):
            if len(self.day_first) != 1 and int(parts[1]) != int(parts[3]):
                raise InputError(
                    f"'{text}' could start with the day or with the month: write it as 2024-12-31"
                )
            day_first = True in self.day_first
        try:
            # A part that the text lacks comes from the default, and then the two differ.
            one, other = (
                parser.parse(text, default=datetime(year, month, 1), dayfirst=day_first)
                for year, month in ((2000, 1), (2004, 2))
            )
        except (ValueError, OverflowError):
            one, other = datetime.min, datetime.max
        if one != other:
            raise InputError(f"expected a date such as 2024-12-31 14:00, got '{text}'")
        return one
