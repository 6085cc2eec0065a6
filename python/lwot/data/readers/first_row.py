"""Where a text file's header ends, and its rows of numbers begin."""

import re
from functools import lru_cache
from itertools import islice

from ...errors import InputError
from .dialect import Layout, bad_line, line_number, lines_from
from .fields import meaning_of
from .times import names_time

MOST_HEADER_LINES = 20_000


def first_row(content: bytes, layout: Layout) -> tuple[int, int]:
    """The offsets of the header's end and of the first row. Rows that hold only a time may lie between."""
    above: tuple[str, ...] = ()  # the last two lines
    offset_above = 0
    heading_end = None
    for offset, line in islice(lines_from(content, 0), MOST_HEADER_LINES):
        if layout.is_row(line) and not _numbers_the_columns(content, offset, layout):
            if above and _is_wider_row(above[-1], layout):
                raise InputError(
                    f"its columns differ in length: line {line_number(content, offset)} is '{line[:80]}', "
                    "which has fewer numbers than the line above"
                )
            if above and _is_spoilt_row(above, layout):
                raise bad_line(content, offset_above, layout)
            return heading_end or offset, offset
        if above and _is_time_alone(line, above, layout):
            heading_end = heading_end or offset
            continue
        heading_end = None
        above = (*above[-1:], line)
        offset_above = offset
    raise InputError(f"no line near its start is a row of numbers alone: one is '{above[-1][:80]}'")


@lru_cache(maxsize=64)
def _is_time_alone(line: str, above: tuple[str, ...], layout: Layout) -> bool:
    """As when a scope's screen starts before its record. Later rows have times too, so nothing shifts."""
    dialect = layout.dialect
    first, *others = layout.data_cells(dialect.cells(line))
    if not others or any(others) or not dialect.is_number(first):
        return False
    return any(names_time(layout.data_cells(dialect.cells(titles))[0]) for titles in above)


def _numbers_the_columns(content: bytes, offset: int, layout: Layout) -> bool:
    """Whether the line is 0,1,2..., above fractions. pandas writes it where columns have no names."""
    dialect = layout.dialect
    if not content.startswith(f"0{dialect.separator}1".encode(), offset):
        return False
    lines = [line for _, line in islice(lines_from(content, offset), 3)]
    if len(lines) < 3 or not all(map(layout.is_row, lines)):
        return False
    titles, first, second = (layout.data_cells(dialect.cells(line)) for line in lines)
    if titles != [str(column) for column in range(len(titles))]:
        return False
    if any(cell.lstrip("+-").isdigit() for cell in first + second):
        return False
    first_time, second_time = (float(row[0].replace(",", ".")) for row in (first, second))
    is_at_time_zero = first_time > 0 and abs(second_time / first_time - 2) < 0.01
    return not is_at_time_zero


@lru_cache(maxsize=64)
def _is_wider_row(line: str, layout: Layout) -> bool:
    numbered = layout.dialect.numbered(line)
    return set(numbered) > set(layout.columns) and not any(layout.dialect.cells(line)[: numbered[0]])


@lru_cache(maxsize=64)
def _is_spoilt_row(lines: tuple[str, ...], layout: Layout) -> bool:
    """Whether the last of them is a first row with a bad cell, rather than titles or a field."""
    dialect = layout.dialect
    line_cells = dialect.cells(lines[-1])
    cells = layout.data_cells(line_cells)
    is_comment = lines[-1].startswith(("# ", "% "))
    if is_comment or meaning_of(line_cells[0].lstrip("#% ")) or layout.is_row(lines[-1]):
        return False
    numbers = {cell for cell in cells if dialect.is_number(cell)}
    spoilt = [cell for cell in cells if cell and dialect.is_spoilt_number(cell)]
    if spoilt and (numbers or len(spoilt) == len(cells) == len(line_cells)):
        return True
    if not numbers:
        return False

    titles = layout.data_cells(dialect.cells(lines[0]))
    is_under_titles = len(lines) > 1 and all(title and not dialect.is_number(title) for title in titles)
    starts_with_name = bool(re.fullmatch(r"\D+", cells[0]))
    if is_under_titles and (not starts_with_name or names_time(titles[0])):
        return True
    is_decimal = [cell in numbers and not cell.isdigit() for cell in cells]
    if len(cells) == 2:
        return is_decimal[0] or (is_decimal[1] and not cells[0])
    return sum(is_decimal) >= max(2, len(cells) - 1)
