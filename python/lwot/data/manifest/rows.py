"""The rows of a manifest or a log, in lwot's units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from ...errors import InputError
from ..remarks import Remarks
from ..units import is_unit_of
from .cells import Numbers, is_blank
from .columns import CLOCK_PARTS, DAY_PARTS, NUMERIC, REQUIRED, TIME_COLUMNS, Trigger, cell_reader, read_label
from .dates import Dates, Moment, is_time_of_day, moment_in_name, style_of
from .layout import Column, Layout
from .sheet import Table


@dataclass(slots=True, eq=False)
class Row:
    """None stands for a cell that is empty, or has a fault."""

    place: str  # such as "sheet 'March', row 5"
    file: str | None = None
    channel: str = ""
    record: str | None = None
    actuator: int | None = None  # from 1
    sensor: int | None = None
    healthy: bool | None = None
    baseline: str | None = None
    sampling_rate: float | None = None  # Hz
    trigger: Trigger | None = None
    frequency: float | None = None  # Hz
    temperature: float | None = None  # °C
    time: Moment | None = None
    labels: dict[str, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # which count only if its record is imported
    sheet: str = ""
    is_expanded: bool = False  # from a pattern

    def __str__(self) -> str:
        return f"{self.place} ({self.file})" if self.file else self.place

    @property
    def path(self) -> tuple[int, int] | None:
        """The actuator and the sensor, from 0."""
        if self.actuator is None or self.sensor is None:
            return None
        return self.actuator - 1, self.sensor - 1


def read_rows(table: Table, layout: Layout, required: tuple[str, ...], is_log: bool = False) -> list[Row]:
    """The columns in `required` must be filled in every row."""
    rows = [Row(table.place(line), sheet=table.prefix, is_expanded=line.is_expanded) for line in table.lines]
    numeric = [column for name, column in layout.known.items() if name in NUMERIC]
    numeric += layout.labels.values()
    numbers = Numbers((cell for column in numeric for cell in table.column(column.position)), table.separator)

    # The file comes first, since a fault in any other cell names it.
    for name in sorted(layout.known.keys() - TIME_COLUMNS, key=lambda name: (name != "file", name)):
        column = layout.known[name]
        read = _remembering(cell_reader(name, column.unit, numbers))
        for row, cell in zip(rows, table.column(column.position), strict=True):
            if cell == "" and name in required:
                row.faults.append(f"{row}: {name} is empty")
            elif cell != "" and (name in REQUIRED or not is_blank(cell)):
                value = _read(row, name, read, cell)
                if value is not None:
                    setattr(row, name, value)
    for name, column in layout.labels.items():
        read = _remembering(partial(read_label, numbers, column.unit))
        for row, cell in zip(rows, table.column(column.position), strict=True):
            if not is_blank(cell) and (value := _read(row, name, read, cell)) is not None:
                row.labels[name] = value
    _read_times(table, layout.known, rows, is_log)
    return rows


def merge_label_units(units: dict[str, str], layout: Layout, remarks: Remarks) -> None:
    """Adds a table's labels to those of the tables before it, under the same spelling."""
    spellings = {name.casefold(): name for name in units}
    layout.labels = {spellings.get(name.casefold(), name): column for name, column in layout.labels.items()}
    for name, column in layout.labels.items():
        unit = column.unit or ""
        earlier = units.setdefault(name, unit)
        if unit != earlier and not (is_unit_of(unit, "length") and is_unit_of(earlier, "length")):
            remarks.faults.append(f"column '{column.title}': {name} has another unit elsewhere, '{earlier}'")


def _remembering(read: Callable[..., Any]) -> Callable[..., Any]:
    return lru_cache(maxsize=4096, typed=True)(read)


def _read(row: Row, name: str, read: Callable[..., Any], *cells: Any) -> Any:
    try:
        for cell in cells:
            if isinstance(cell, InputError):
                raise InputError(str(cell))
        return read(*cells)
    except InputError as error:
        row.faults.append(f"{row}, {name}: {error}")
        return None


def _read_times(table: Table, known: dict[str, Column], rows: list[Row], is_log: bool) -> None:
    def cells_of(name: str) -> list[Any]:
        if name not in known:
            return [""] * len(rows)
        return ["" if is_blank(cell) else cell for cell in table.column(known[name].position)]

    days, times, zones = map(cells_of, ("date", "time", "time_zone"))
    if "year" in known:
        days = [
            day or _joined_day(*parts) for day, *parts in zip(days, *map(cells_of, DAY_PARTS), strict=True)
        ]
    if "hour" in known:
        times = [
            time or _joined_clock(*parts)
            for time, *parts in zip(times, *map(cells_of, CLOCK_PARTS), strict=True)
        ]
    days = [day or _day_from_name(row, time) for row, day, time in zip(rows, days, times, strict=True)]
    qualifiers = dict.fromkeys(known[name].unit for name in ("date", "time") if name in known)
    try:
        style = style_of(" ".join(filter(None, qualifiers)))
    except InputError as error:
        titles = " and ".join(f"'{known[name].title}'" for name in ("date", "time") if name in known)
        raise InputError(f"{table.prefix}column {titles}: {error}") from error
    style = style._replace(allows_clock_change=is_log)  # through which a logger runs
    read = _remembering(Dates((day or time for day, time in zip(days, times, strict=True)), style).moment)
    for row, day, time, zone in zip(rows, days, times, zones, strict=True):
        if day != "" or time != "":
            row.time = _read(row, "time", read, day, time, zone)


def _day_from_name(row: Row, time: Any) -> str:
    """A record that a pattern found is dated by its name, as far as its `time` cell does not say."""
    if row.is_expanded and row.record and (time == "" or is_time_of_day(time)):
        return moment_in_name(row.record, with_clock=time == "")
    return ""


def _joined_day(year: Any, month: Any, day: Any) -> str:
    if year == month == day == "":
        return ""
    century = "20" if len(str(year)) == 2 else ""
    return f"{century}{year}-{month}-{day}"


def _joined_clock(hour: Any, minute: Any, second: Any) -> str:
    if hour == minute == second == "":
        return ""
    return f"{hour}:{minute!s:0>2}:{second!s:0>2}"
