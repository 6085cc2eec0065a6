"""The tables of a CSV or xlsx file, as titles and cells."""

import csv
import io
import re
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from ...files import decoded
from ..remarks import Remarks
from ..units import plain_unit, split_unit
from .cells import is_blank, is_quantity, is_unit
from .workbook import Merged, merged_cells, sheet_rows

MOST_BYTES = 2**28
_MOST_ROWS_ABOVE_TITLES = 100
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)

# Whether a row holds the titles, given its cells and those of the next row that has any.
IsHeader = Callable[[list[str], list[str]], bool]


class Line(NamedTuple):
    number: int  # from 1, as a spreadsheet shows it
    cells: list[Any]  # "" where empty; an InputError where the value could not be had
    is_expanded: bool = False  # from a pattern


@dataclass
class Table:
    titles: list[str]
    lines: list[Line]
    separator: str  # empty for xlsx
    prefix: str = ""  # for messages, such as "sheet 'March', "

    def place(self, line: Line) -> str:
        return f"{self.prefix}row {line.number}"

    def column(self, index: int) -> list[Any]:
        return [line.cells[index] for line in self.lines]


def read_tables(path: Path, is_header: IsHeader, remarks: Remarks) -> list[Table]:
    """One for a CSV file, or one for each sheet that has titles. No line is shorter than its titles."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"it is over {MOST_BYTES >> 20} MB")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError("save it as .xlsx or .csv")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _workbook_tables(path, is_header, remarks)
    text = decoded(path.read_bytes()).replace("\0", "")
    for separator in ",;\t|":
        rows = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != "\t"
        )
        if table := _table(_lines(rows), is_header, separator):
            _check_quotes(table)
            return [table]
    return []


def _workbook_tables(path: Path, is_header: IsHeader, remarks: Remarks) -> list[Table]:
    import openpyxl

    from ..readers.arrays import check_unpacked_size

    if not zipfile.is_zipfile(path):
        raise InputError("it is empty or cut short, or is not an xlsx workbook")
    check_unpacked_size(path)
    tables = {}
    with path.open("rb") as stream:
        book = openpyxl.load_workbook(stream, read_only=True)
        for sheet in book.worksheets:
            lines = _lines(sheet_rows(path, sheet))
            if (first := next(lines, None)) is None:
                continue
            named = f"The sheet '{sheet.title}' of {path.name}"
            if sheet.sheet_state != "visible":
                remarks.notes.append(f"{named} is hidden, so it is skipped.")
            elif table := _table(chain([first], lines), is_header, ""):
                _fill_merged(table.lines, merged_cells(sheet))
                tables[sheet.title] = table
            else:
                remarks.notes.append(f"{named} has no row of titles that lwot knows, so it is skipped.")
    if len(tables) > 1:
        for title, table in tables.items():
            table.prefix = f"sheet '{title}', "
    return list(tables.values())


def _fill_merged(lines: list[Line], spans: Iterable[Merged]) -> None:
    """A merged cell speaks for every row that it spans."""
    numbers = [line.number for line in lines]
    for column, first_row, last_row in spans:
        spanned = lines[bisect_left(numbers, first_row) : bisect_right(numbers, last_row)]
        if spanned and spanned[0].number == first_row and column < len(spanned[0].cells):
            for line in spanned[1:]:
                line.cells[column : column + 1] = [spanned[0].cells[column]]


def _lines(rows: Iterable[list[Any]]) -> Iterator[Line]:
    """Those that are not empty."""
    for number, row in enumerate(rows, 1):
        cells = [_tidy(cell) if isinstance(cell, str) else cell for cell in row]
        if cells.count("") < len(cells):
            yield Line(number, cells)


def _tidy(text: str) -> str:
    """Without the quote that keeps a spreadsheet from running it as a formula."""
    text = text.strip()
    return text[1:] if text.startswith(("'=", "'+", "'@", "'-")) else text


def _table(lines: Iterator[Line], is_header: IsHeader, separator: str) -> Table | None:
    top = list(islice(lines, _MOST_ROWS_ABOVE_TITLES + 1))
    texts = [[str(cell) for cell in line.cells] for line in top]
    for index, (titles, below) in enumerate(pairwise([*texts, []])):
        if is_header(titles, below):
            body = [line for line in chain(top[index + 1 :], lines) if not _is_aside(line, top[index])]
            for line in body:
                line.cells.extend([""] * (len(titles) - len(line.cells)))
            if body and _holds_units(body[0]):
                titles = list(map(_with_unit, titles, body.pop(0).cells))
            return Table(titles, body, separator)
    return None


def _is_aside(line: Line, header: Line) -> bool:
    """The titles again, a comment, or totals."""
    cells = line.cells
    if cells == header.cells:
        return True
    first = str(cells[0])
    if first.startswith(("#", "```")):
        return cells.count("") == len(cells) - 1
    return bool(_TOTAL.fullmatch(first)) and all(cell == "" or is_quantity(cell) for cell in cells[1:])


def _holds_units(line: Line) -> bool:
    filled = [cell for cell in line.cells if not is_blank(cell)]
    if not all(isinstance(cell, str) and not re.search(r"[\d.{]", cell) for cell in filled):
        return False
    # In a row that starts with a name, a lone letter may well be something else: F for false.
    return not filled or any(is_unit(cell) and (len(cell) > 1 or is_blank(line.cells[0])) for cell in filled)


def _with_unit(title: str, unit: str) -> str:
    if is_blank(unit):
        return title
    name, stated = split_unit(title)
    if stated and plain_unit(stated) != plain_unit(unit):
        raise InputError(f"column '{title}' has another unit, {unit}, below its title")
    return f"{name} [{unit.strip('()[]')}]"


def _check_quotes(table: Table) -> None:
    """A quote that is left open takes the rows below it into its cell."""
    least_separators = min(4, max(1, len(table.titles) - 1))
    for line in table.lines:
        for cell in line.cells:
            if any(part.count(table.separator) >= least_separators for part in cell.splitlines()[1:]):
                raise InputError(f'{table.place(line)} opens a quote (") that it does not close')
