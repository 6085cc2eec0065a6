"""Columns of numbers under any header, as oscilloscopes and spreadsheets write them."""

import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...files import decoded
from ..units import scale_of
from ._columns import parse
from .channel import Channel
from .dialect import Dialect, Layout, bad_line, layout_of, lines_from
from .fields import meaning_of
from .first_row import first_row
from .stamps import timed_by_stamps
from .table import channels_of_table
from .titles import Heading, heading_of

_HEAD_BYTES = 2**16
_BESIDE_BYTES = 4096
_LAST_BYTES = 4000
_MINUS = "−".encode()
_WORDED_LINE = re.compile(rb'\n("?[A-Za-z][^\r\n]*)')
_COMMA_BETWEEN_DIGITS = re.compile(rb"\d,\d")
_ONLY_A_DECIMAL_COMMA = re.compile(rb",0\d|-0,|\d[eE]")
# What a thousands separator could not be: one after a zero or four digits, or before other than three.
_SURELY_DECIMAL = {
    mark: re.compile(
        rb"%b(?:(?<=\D0%b)|(?<=\d{4}%b)|\d{1,2}\D|\d{4}|\d{3}[eE])" % ((re.escape(mark.encode()),) * 3)
    )
    for mark in ".,"
}


def read_text(path: Path) -> list[Channel]:
    content = path.read_bytes()
    if b"\0" in content[:100]:  # UTF-16 or UTF-32
        content = decoded(content).encode()
    return channels_of_text(content)


def channels_of_text(content: bytes, points_are_decimal: bool = False) -> list[Channel]:
    head = content[:_HEAD_BYTES]
    if not head.isascii() and _MINUS in head:
        content = content.replace(_MINUS, b"-")
    layout = layout_of(content)
    if layout == Layout(Dialect(";", ","), (0,)):
        layout = _one_column_or_two(content, layout)
    heading_end, offset = first_row(content, layout)
    beside = b""
    if layout.has_header_beside:
        beside = content[offset : offset + _BESIDE_BYTES]
    heading = heading_of(content[:heading_end], beside, layout)

    is_whole = content.endswith((b"\n", b"\r"))
    whole = content if is_whole else content + b"\n"
    table, rows = parse(whole, offset, *layout.dialect, layout.columns, os.cpu_count() or 1)
    if table is None:
        raise bad_line(content, rows, layout)
    table = table[:, :rows]
    if layout.columns[0] == 1:
        _check_for_totals(content, offset, layout)
    if not is_whole:
        last_lines = list(lines_from(content, max(offset, len(content) - _LAST_BYTES)))[1:]
        check_last_number([layout.data_cells(layout.dialect.cells(line))[-1] for _, line in last_lines])
    _check_commas(content, offset, layout, heading, table)
    if not (points_are_decimal and layout.dialect.decimal == "."):
        _check_thousands(content, offset, layout.dialect.decimal, table)
    channels = channels_of_table(table, heading.titles, heading.header)
    return timed_by_stamps(channels, content, offset, layout)


def check_last_number(cells: list[str]) -> None:
    """A file that is cut within its last number would still parse. `cells` are the last column's."""
    lengths = [len(cell.lstrip("+-")) for cell in cells[-20:]]
    if len(lengths) > 9 and len(set(lengths[:-1])) == 1 and lengths[-1] < lengths[0]:
        raise InputError(
            f"it is cut short: it ends in '{cells[-1]}', which has fewer digits than the rows above"
        )


def _check_for_totals(content: bytes, offset: int, layout: Layout) -> None:
    """The parser skips a first column of stamps or blanks, and would take "Total,1.5" for a sample."""
    worded = _WORDED_LINE.search(content, max(offset, len(content) - _LAST_BYTES))
    if worded and not layout.is_row(worded[1].decode(errors="replace")):
        raise bad_line(content, worded.start(1), layout)


def _one_column_or_two(content: bytes, one_column: Layout) -> Layout:
    """For rows such as "12,5"."""
    two_columns = Layout(Dialect(",", "."), (0, 1))
    middle = len(content) // 2
    if content.find(b",-", middle) > 0:
        return two_columns
    if not _COMMA_BETWEEN_DIGITS.search(content, middle):  # each row ends in a separator
        return Layout(two_columns.dialect, (0,))
    if _ONLY_A_DECIMAL_COMMA.search(content, middle):
        return one_column
    heading_end, offset = first_row(content, one_column)
    titles = heading_of(content[:heading_end], b"", two_columns).titles
    if titles[1].name and not scale_of(titles[1].name, "voltage"):
        return two_columns
    _, line = next(lines_from(content, offset))
    raise InputError(f"'{line}' could be one number with a decimal comma, or two: save it with points")


def _check_commas(content: bytes, offset: int, layout: Layout, heading: Heading, table: NDArray) -> None:
    """Where commas both separate numbers and mark their decimals or thousands, the columns would shift."""
    if layout.dialect.separator != "," or any(title.name for title in heading.titles):
        return
    rows = content[offset : offset + _HEAD_BYTES]
    if b"." in rows:
        return
    has_leading_zeros = re.search(rb",0\d", rows) and not re.search(rb"(?m)^0\d", rows)
    titles = [cell for cell in heading.last_line if cell]
    are_titles = (
        len(titles) > 1 and not meaning_of(titles[0]) and not any(map(layout.dialect.is_number, titles))
    )
    could_be_fractions = sum(column.min() >= 0 for column in table[1:])
    if has_leading_zeros or (are_titles and 0 < len(table) - len(titles) <= could_be_fractions):
        _, line = next(lines_from(content, offset))
        raise InputError(
            f"in '{line[:80]}', commas seem to mark decimals or thousands as well as to separate columns: "
            "save it with decimal points, or with semicolons between columns"
        )


def _check_thousands(content: bytes, offset: int, mark: str, table: NDArray) -> None:
    """Refuses numbers such as "2,822" unless some other number shows that the mark is a decimal one."""
    if content.find(mark.encode(), offset) < 0 or _SURELY_DECIMAL[mark].search(content, max(offset - 1, 0)):
        return
    for column in table:
        is_whole = column == np.round(column)
        if is_whole.all():
            continue
        # Read as decimals, thousands become far smaller than the hundreds beside them.
        is_among_larger = np.abs(column[is_whole]).max(initial=0) > 2 * np.abs(column[~is_whole]).max()
        if is_among_larger or mark == ",":
            cell = f"{column[~is_whole][0]:.3f}".replace(".", mark)
            raise InputError(
                f"in '{cell}', the '{mark}' could mark decimals or thousands: save it with no thousands "
                "separator, or with another number of decimals"
            )
