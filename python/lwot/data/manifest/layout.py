"""Decides what each column of a table is: one of lwot's, a label of damage, or neither."""

import difflib
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...errors import InputError
from ..importing import NAMED_LABELS
from ..readers.channel import plain_name
from ..remarks import Remarks
from ..units import is_unit_of, plain_unit, split_unit
from .cells import is_blank, is_quantity, unit_in
from .columns import NUMERIC, OF_A_FILTER, OPTIONAL, Heading, heading_of, lone_parts
from .sheet import Table

# Numbers that come with many measurements, and say nothing of damage.
_NEVER_LABELS = re.compile(
    r"rep(eat|etition)?|notes?|comments?|remarks?|id|index|row|unnamed\d*|gain|(rel(ative)?)?humidity|rh"
)


class Column(NamedTuple):
    position: int  # from 0
    title: str
    unit: str | None


@dataclass
class Layout:
    known: dict[str, Column] = field(default_factory=dict)
    labels: dict[str, Column] = field(default_factory=dict)


def layout_of(table: Table, wanted: tuple[str, ...], takes_labels: bool, remarks: Remarks) -> Layout:
    """A filled column that is neither `wanted` nor a label gets a note, unless its title starts with #."""
    cells = [
        [cell for cell in table.column(index) if not is_blank(cell)] for index in range(len(table.titles))
    ]
    headings = _headings(table.titles, cells)
    stated = {
        heading.name
        for heading, filled in zip(headings, cells, strict=True)
        if filled and not heading.is_inferred
    }
    layout = Layout()
    for index, (title, heading, filled) in enumerate(zip(table.titles, headings, cells, strict=True)):
        column = Column(index, title, heading.unit)
        named = f"column '{title}'" if title else f"column {index + 1}"
        subject = f"In {table.prefix}the {named}" if table.prefix else f"The {named}"
        reason = None
        if heading.is_known and heading.name not in wanted:
            reason = "has no use here"
        elif heading.is_inferred and heading.name in stated:
            reason = f"comes second to the column for {heading.name}"
        elif heading.is_known and (filled or not heading.is_inferred):
            if heading.name in layout.known and not filled:
                continue
            _add(layout.known, heading.name, column, cells)
            if heading.is_inferred:
                remarks.notes.append(f"{subject} is read as {heading.name}.")
            if heading.name == "temperature" and not heading.unit:
                with remarks.noting(table.prefix + named):
                    _check_scale_is_clear(filled)
        elif filled and not title.startswith("#"):
            with remarks.noting(table.prefix + named):
                reason = _why_no_label(heading, filled) if takes_labels else "has no use here"
                if not reason:
                    name, unit = _label(heading, filled)
                    _add(layout.labels, name, column._replace(unit=unit), cells)
        if reason and filled:
            remarks.notes.append(f"{subject} {reason}, so it is skipped.")
    return layout


def _headings(titles: list[str], cells: list[list[Any]]) -> list[Heading]:
    headings = [
        heading_of(title, unit_in(filled[0]) if filled else None)
        for title, filled in zip(titles, cells, strict=True)
    ]
    lone = lone_parts({heading.name for heading in headings if heading.is_known})
    for index, (heading, filled) in enumerate(zip(headings, cells, strict=True)):
        is_lone_part = heading.is_known and heading.name in lone
        if is_lone_part or (heading.is_inferred and _belie(filled, heading.name)):
            headings[index] = Heading(*split_unit(titles[index]))
    return headings


def _belie(filled: list[Any], name: str) -> bool:
    """Whether cells show that their title only looks like that of lwot's column."""
    if name == "time":  # a "test time" of 120 is how long the test took
        return not _is_text(filled)
    return name in NUMERIC and _is_text(filled)


def _check_scale_is_clear(filled: list[Any]) -> None:
    """Below 68 °F, a bare 70 may be either."""
    units = {plain_unit(unit_in(cell) or ""): cell for cell in set(filled)}
    if "" in units and (other := units.get("f") or units.get("k")):
        raise InputError(
            f"it has '{other}', and '{units['']}' with no unit: give the unit in the title, or in every cell"
        )


def _add(columns: dict[str, Column], name: str, column: Column, cells: list[list[Any]]) -> None:
    for other_name, other in columns.items():
        if other_name.casefold() == name.casefold() and cells[other.position]:
            raise InputError(
                f"it has two columns for {name}, '{other.title}' and '{column.title}': skip one with a # "
                "before its title"
            )
    columns[name] = column


def _is_text(filled: list[Any]) -> bool:
    return bool(filled) and 2 * sum(map(is_quantity, filled)) <= len(filled)


def _why_no_label(heading: Heading, filled: list[Any]) -> str | None:
    name = heading.name.lower()
    if not name:
        return "has no title"
    if _NEVER_LABELS.fullmatch(plain_name(name)) or OF_A_FILTER.search(name):
        return "does not describe damage"
    if meant := difflib.get_close_matches(name, OPTIONAL, 1, 0.8):
        raise InputError(f"did you mean {meant[0]}? A title that starts with # is skipped")
    is_text = not any(map(is_quantity, filled)) if heading.unit else _is_text(filled)
    if is_text and name not in NAMED_LABELS:
        return "holds text"
    if name in ("t", "f") and not heading.unit:
        raise InputError("give its unit, as in 'T [°C]' or 'f [kHz]'")
    return None


def _label(heading: Heading, filled: list[Any]) -> tuple[str, str | None]:
    """Its name, and its unit: the title's, or else the first in its cells."""
    name = heading.name.lower() if heading.name.lower() in NAMED_LABELS else heading.name
    unit = heading.unit or next(filter(None, map(unit_in, filled)), None)
    if is_unit_of(unit, "length"):
        return name, plain_unit(unit)
    if name in ("x", "y"):
        raise InputError(f"give its unit, as in '{name} [mm]'")
    if unit and plain_unit(unit) == "%":
        if heading.unit:
            return name, "%"
        if bare := next((cell for cell in filled if not unit_in(cell) and str(cell) != "0"), None):
            raise InputError(f"some of its cells are percentages, and '{bare}' is not: write them all alike")
        return name, None
    return name, unit


def check_widths(table: Table, remarks: Remarks) -> None:
    """Finds rows whose cells have slipped from under their titles, and cuts every row to its titles."""
    width = max(index for index, title in enumerate(table.titles, 1) if title)
    headings = [heading_of(title) for title in table.titles[:width]]
    may_hold_decimals = [not heading.is_known or heading.name in NUMERIC for heading in headings]
    for line in table.lines:
        cells = line.cells
        if len(cells) == width:
            continue
        has_slipped = any(cell != "" for cell in cells[width:])
        if table.separator == "," and len(cells) > len(table.titles):
            has_slipped |= any(
                may_hold_decimals[index]
                and re.fullmatch(r"[+-]?\d+,\d+\D*", f"{cells[index]},{cells[index + 1]}")
                for index in range(width)
            )
        if has_slipped:
            remarks.faults.append(
                f"{table.place(line)}: it has more cells than there are titles. Is a title missing, or a "
                "comma within a cell not in quotes?"
            )
        del cells[width:]
    del table.titles[width:]
