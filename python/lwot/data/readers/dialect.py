"""How a text file writes its rows of numbers: what separates them, their decimal mark, and their columns."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from ...errors import InputError

_ROWS_TO_JUDGE = 8
_LONGEST_CELL = 500  # characters that are looked at
_SMALL_BYTES = 4096
_LINE = re.compile(rb"[^\r\n]+")
_DIGITS = re.compile(r"(?:(?<![\d+.-])[+-])?\d+")
_NUMBER = r"[+-]?(?:\d+(?:{0}\d*)?|{0}\d+)(?:[eE][+-]?\d+)?"
_NUMBERS = {".": re.compile(_NUMBER.format(r"\.")), ",": re.compile(_NUMBER.format(","))}
_NO_VALUE = re.compile(r"[+-]?(nan|inf(inity)?|∞)|n/?a|null|#[\w/]+[!?]|#n/a", re.IGNORECASE)
_DIGITS_AND_MARKS = re.compile(r"[\s.,;|'’()+-]*\d[\d\s.,;|'’()eE+-]*")
_WITH_UNIT = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?\s*[mµμun]?[sV]")
_DATE = re.compile(r"\d+-\d+-\d+|\d+\.\d+\.\d+")
_STAMP = re.compile(r"\d:\d+:\d")  # a time of day, with or without its date
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,'’\s]\d{3}(?![\deE])")


class Dialect(NamedTuple):
    separator: str  # a space stands for any run of them
    decimal: str

    def cells(self, line: str) -> list[str]:
        if self.separator == " ":
            return re.findall(r"[^ \t]+(?:\s+[(\[][^)\]\d]*[)\]])?", line)
        if '"' not in line:
            return [cell.strip()[:_LONGEST_CELL] for cell in line.split(self.separator)]
        skips_spaces = self.separator != "\t"
        rows = csv.reader([line.replace("\0", "?")], delimiter=self.separator, skipinitialspace=skips_spaces)
        return [cell.strip()[:_LONGEST_CELL] for cell in next(rows, [])]

    def is_number(self, cell: str) -> bool:
        return bool(_NUMBERS[self.decimal].fullmatch(cell))

    def is_spoilt_number(self, cell: str) -> bool:
        """Such as NaN, 1'234, (5) or 3 V. Its column is of numbers, and must not be skipped as text."""
        if self.is_number(cell) or _DATE.fullmatch(cell):
            return False
        return any(form.fullmatch(cell) for form in (_NO_VALUE, _DIGITS_AND_MARKS, _WITH_UNIT))

    def numbered(self, line: str) -> tuple[int, ...]:
        """The columns in which the line has numbers."""
        return tuple(column for column, cell in enumerate(self.cells(line)) if self.is_number(cell))

    def sound_columns(self, line: str) -> tuple[int, ...]:
        """Those with numbers, or none if any number is spoilt."""
        cells = self.cells(line)
        while cells and (not cells[-1] or _NO_VALUE.fullmatch(cells[-1])):
            cells.pop()  # an unused last channel; the parser refuses a number there
        return () if any(map(self.is_spoilt_number, cells)) else self.numbered(line)


_DIALECTS = [Dialect(separator, decimal) for separator in ";\t|, " for decimal in ".,"]


class Layout(NamedTuple):
    dialect: Dialect
    columns: tuple[int, ...]  # those that hold numbers

    @property
    def has_header_beside(self) -> bool:
        """Some Tektronix scopes put each channel's header in the columns before it, beside the first rows."""
        return self.columns[0] > 1

    def data_cells(self, cells: list[str]) -> list[str]:
        return [cells[column] if column < len(cells) else "" for column in self.columns]

    def cells_beside(self, line: str) -> list[str]:
        """Those before the last number, with the numbers left blank."""
        cells = self.dialect.cells(line)[: self.columns[-1]]
        return ["" if column in self.columns else cell for column, cell in enumerate(cells)]

    def is_row(self, line: str) -> bool:
        return _is_row(self, _shape(line))


@lru_cache(maxsize=64)
def _is_row(layout: Layout, line: str) -> bool:
    first = layout.columns[0]
    numbered = layout.dialect.numbered(line)
    if layout.has_header_beside:
        return set(numbered) >= set(layout.columns) and numbered[-1] == layout.columns[-1]
    before = layout.dialect.cells(line)[:first]
    return numbered == layout.columns and all(not cell or _STAMP.search(cell) for cell in before)


def _shape(line: str) -> str:
    """The line with 1 for each run of digits. Files of one instrument are then alike, and are judged once."""
    return _DIGITS.sub("1", line)


def lines_from(content: bytes, start: int) -> Iterator[tuple[int, str]]:
    """Those that are not blank, each with its offset. Only their digits and marks are sure to be right."""
    if start == 0 and content.startswith(codecs.BOM_UTF8):
        start = len(codecs.BOM_UTF8)
    for line in _LINE.finditer(content, start):
        if line[0].strip(b' \t,;|"'):
            # A byte that is not UTF-8, between digits, is most likely a no-break space.
            yield line.start(), line[0].decode(errors="replace").replace("\ufffd", "\xa0")


def layout_of(content: bytes) -> Layout:
    """From some rows in the second half, which is past any header."""
    lines = list(islice(lines_from(content, len(content) // 2), 1, 1 + _ROWS_TO_JUDGE))
    if len(content) < _SMALL_BYTES or not lines:
        lines = list(lines_from(content, 0))
        lines = lines[len(lines) // 2 :][-_ROWS_TO_JUDGE:]
    shapes = tuple(sorted(_shape(line) for _, line in lines))
    layout = _layout_of_shapes(shapes)
    if layout is None:
        raise _not_numbers(content, lines)
    shows_no_mark = not any("." in shape or "," in shape for shape in shapes)
    if shows_no_mark and len(layout.columns) > 1 and content.count(b",") > content.count(b"."):
        return Layout(Dialect(layout.dialect.separator, ","), layout.columns)
    return layout


@lru_cache(maxsize=64)
def _layout_of_shapes(lines: tuple[str, ...]) -> Layout | None:
    best = None
    best_count = 0
    for dialect in _DIALECTS:
        patterns = Counter(filter(None, map(dialect.sound_columns, lines)))
        columns, count = max(patterns.items(), key=lambda pattern: pattern[1], default=((), 0))
        # In "1,5" the comma could be either, so a later separator must fit clearly better.
        margin = 1 if best and best.dialect.separator != dialect.separator else 0
        if count >= len(lines) / 2 and count > best_count + margin:
            best = Layout(dialect, columns)
            best_count = count
    return best


def _not_numbers(content: bytes, lines: list[tuple[int, str]]) -> InputError:
    """Shows a line that has many digits, and that no dialect reads."""
    for offset, line in lines:
        is_read = any(dialect.sound_columns(line) for dialect in _DIALECTS)
        if not is_read and sum(map(str.isdigit, line)) > len(line) / 4:
            return bad_line(content, offset)
    return InputError("it has no rows of plain numbers, and is not in another format that lwot reads")


def line_number(content: bytes, offset: int) -> int:
    return 1 + max(content.count(b"\n", 0, offset), content.count(b"\r", 0, offset))


def bad_line(content: bytes, offset: int, layout: Layout | None = None) -> InputError:
    number = line_number(content, offset)
    _, line = next(lines_from(content, offset))
    expected = f"{len(layout.columns)} number(s)" if layout else "plain numbers"
    message = f"line {number} is '{line[:80]}', where {expected} were expected"
    cells = layout.dialect.cells(line) if layout else re.split(r'[;\t"]', line)
    for cell in cells:
        if _THOUSANDS.search(cell) and not (layout and layout.dialect.is_number(cell)):
            return InputError(f"{message}: if '{cell[:20]}' has a thousands separator, save it without")
    return InputError(message)
