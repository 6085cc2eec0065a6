"""The cells of an xlsx sheet, as a spreadsheet shows them."""

import re
from collections.abc import Iterator
from datetime import datetime, time
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from .cells import Quantity, is_unit

_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMAT_WITH_TEXT = re.compile(r"(?:General|[#0,.]*[#0])([^;]+)")  # such as 0.0 "°F"


class Merged(NamedTuple):
    """A cell that spans rows. Its value is stored in the first alone."""

    column: int  # from 0
    first_row: int  # from 1
    last_row: int


def merged_cells(sheet: Any) -> Iterator[Merged]:
    import openpyxl

    # openpyxl lists them only for a sheet that it holds whole, which a long log is too large for.
    with sheet._get_source() as stream:
        spans = _MERGED.findall(stream.read())
    for span in spans:
        column, first_row, _, last_row = openpyxl.utils.range_boundaries(span.decode())
        yield Merged(column - 1, first_row, last_row)


def sheet_rows(path: Path, sheet: Any) -> Iterator[list[Any]]:
    """Formulas give the results that were saved with them, for which the sheet is opened again."""
    sheet.reset_dimensions()  # some programs store a wrong size
    saved_rows = enumerate(_saved_rows(path, sheet.title))
    for number, cells in enumerate(sheet.iter_rows()):
        if any(cell.data_type == "f" for cell in cells):
            results = next(row for saved_number, row in saved_rows if saved_number == number)
            yield list(map(_result, cells, results))
        else:
            yield list(map(_value, cells))


def _saved_rows(path: Path, title: str) -> Iterator[tuple]:
    import openpyxl

    with path.open("rb") as stream:
        sheet = openpyxl.load_workbook(stream, read_only=True, data_only=True)[title]
        sheet.reset_dimensions()
        yield from sheet.iter_rows()


def _result(cell: Any, saved: Any) -> Any:
    if cell.data_type == "f" and saved.value is None and saved.data_type == "n":  # empty text has a type
        return InputError("its formula has no saved result: open the file in a spreadsheet and save it")
    return _value(saved)


def _value(cell: Any) -> Any:
    value = cell.value
    if value is None:
        return ""
    if type(value) in (int, float):
        if cell.number_format.endswith("0%"):
            return Quantity(100 * value, "%")
        if unit := _unit_shown_by(cell.number_format):
            return Quantity(value, unit)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    return value


@lru_cache(maxsize=256)
def _unit_shown_by(number_format: str) -> str | None:
    parts = _FORMAT_WITH_TEXT.match(number_format)
    text = re.sub(r'["\\]', "", parts[1]).strip() if parts else ""
    return text if is_unit(text) else None
