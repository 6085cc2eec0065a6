"""Tables kept beside the signals: of records and what is known of them, or of times and temperatures."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from statistics import fmean

import numpy as np

from ...errors import InputError
from ...files import reading
from ..importing import NAMED_LABELS, Source
from ..remarks import listed
from .columns import TIME_COLUMNS, heading_of
from .dates import Moment, as_datetime64, day_of
from .layout import check_widths, layout_of
from .records import WIDEST_CELSIUS, time_of
from .rows import Row, merge_label_units, read_rows
from .sheet import read_tables

_COLUMNS = ("record", "healthy", "baseline", "temperature", *TIME_COLUMNS)
_OF_VISITS = {"record", "healthy", *NAMED_LABELS}  # a log with none of these is a logger's, and has no labels

_NEAR_SECONDS = 3600  # a row this close to a record is about it
_LONGEST_GAP_SECONDS = 6 * 3600  # between readings that are interpolated


def read_log(path: Path, source: Source) -> list[Row]:
    """Its faults, its notes and its labels' units go to `source`."""
    rows = []
    with reading(path, "a log"):
        tables = read_tables(path, _is_header, source)
        if not any(table.lines for table in tables):
            raise InputError(
                "expected a row of titles, with record or time and what is known of it, such as "
                "temperature, and rows below it"
            )
        for table in tables:
            table.prefix = f"{path.name}, {table.prefix}"
            check_widths(table, source)
            names = _names(table.titles)
            layout = layout_of(table, _COLUMNS, not names.isdisjoint(_OF_VISITS), source)
            merge_label_units(source.label_units, layout, source)
            rows += read_rows(table, layout, required=("record",), is_log=True)
    if not any(row.faults or row.record or row.temperature is not None or _is_mark(row) for row in rows):
        source.faults.append(f"{path.name} gives no temperature, and marks no record")
    for row in rows:
        source.faults += row.faults
        if not (row.faults or row.record or row.time):
            source.faults.append(f"{row}: it has no time")
    return rows


def entries_of(
    log: list[Row], rows_of: dict[str, list[Row]], left_out: Collection[str], source: Source
) -> dict[str, list[Row]]:
    """For each record, the rows of the logs that are about it. Those of records `left_out` are not missed."""
    entries: dict[str, list[Row]] = {name: [] for name in rows_of}
    named = [row for row in log if row.record]
    for row in named:
        entries.get(row.record or "", []).append(row)
    strangers = [
        f"'{row.record}'" for row in named if row.record not in entries and row.record not in left_out
    ]
    if strangers and len(strangers) == len(named):
        source.faults.append(
            f"{named[0]}: no record has a name that the log gives, such as {strangers[0]}. The records are "
            f"{listed(rows_of, 3)}"
        )
    elif strangers:
        source.notes.append(f"The log names records that are not there: {listed(dict.fromkeys(strangers))}.")
    if timed := [row for row in log if row.time and not row.record]:
        _add_by_time(timed, {name: rows + entries[name] for name, rows in rows_of.items()}, entries, source)
    elif named and (absent := [name for name, rows in entries.items() if not rows]):
        source.notes.append(f"The log says nothing of {len(absent):,} record(s): {listed(absent)}.")
    return entries


def _add_by_time(
    timed: list[Row], rows_of: dict[str, list[Row]], entries: dict[str, list[Row]], source: Source
) -> None:
    readings = _Timeline([row for row in timed if row.temperature is not None])
    if clash := readings.clash():
        source.faults.append(
            f"{clash[1]}: it reads {clash[1].temperature:g} °C, and {clash[0]} reads "
            f"{clash[0].temperature:g} °C at the same time: give the readings of one thermometer"
        )
    marks = _Timeline([row for row in timed if _is_mark(row)])
    records_of = defaultdict(list)
    unknown = []
    moments = {name: time_of(rows) for name, rows in rows_of.items()}
    if not any(moments.values()):
        source.faults.append(f"{timed[0]}: the log goes by time, and no record has one")
    for name, moment in moments.items():
        for row in marks.about(moment) if moment else ():
            records_of[row].append(name)
            entries[name].append(replace(row, time=None, temperature=None))
        if readings.rows and all(row.temperature is None for row in rows_of[name]):
            celsius = readings.temperature(moment) if moment else None
            if celsius is None:
                unknown.append(name)
            entries[name].append(Row("the log", temperature=celsius))
    for row, names in records_of.items():
        if len(names) > 1:
            source.faults.append(
                f"{row}: it could be about any of {listed(names)}: give the log a record column"
            )
    if unused := [row for row in marks.rows if row not in records_of]:
        source.notes.append(
            f"No record has the time of {len(unused):,} row(s) of the log, such as {unused[0]}."
        )
    if unknown:
        source.notes.append(
            f"The temperature of {len(unknown):,} record(s) is unknown: {listed(unknown)}. The log has no "
            "reading near their time, or they have only a date, on which it varies by over "
            f"{WIDEST_CELSIUS:g} °C."
        )


class _Timeline:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self._of_day: dict[date, list[Row]] = defaultdict(list)
        for row in rows:
            assert row.time
            self._of_day[day_of(row.time)].append(row)
        with_clock = [(_seconds(row.time), row) for row in rows if isinstance(row.time, datetime)]
        with_clock.sort(key=lambda pair: pair[0])
        self._seconds = np.array([seconds for seconds, _ in with_clock])
        self._with_clock = [row for _, row in with_clock]

    def about(self, moment: Moment) -> list[Row]:
        """The nearest row, if it is near. Where either has no time of day, those of the same day."""
        same_day = self._of_day.get(day_of(moment), [])
        if not isinstance(moment, datetime):
            return same_day
        if len(self._seconds):
            distances = np.abs(self._seconds[(around := self._around(moment))] - _seconds(moment))
            if distances.min() <= _NEAR_SECONDS:
                return [self._with_clock[around][distances.argmin()]]
        return [row for row in same_day if not isinstance(row.time, datetime)]

    def temperature(self, moment: Moment) -> float | None:
        if isinstance(moment, datetime):
            around = self._around(moment)
            seconds = self._seconds[around]
            if len(seconds) == 2 and seconds[1] - seconds[0] <= _LONGEST_GAP_SECONDS:
                return float(np.interp(_seconds(moment), seconds, _celsius(self._with_clock[around])))
        celsius = _celsius(self.about(moment))
        return fmean(celsius) if celsius and max(celsius) - min(celsius) <= WIDEST_CELSIUS else None

    def clash(self) -> tuple[Row, Row] | None:
        """Two readings of one instant that cannot be of one thing."""
        for index in np.flatnonzero(np.diff(self._seconds) == 0):
            one, other = self._with_clock[index : index + 2]
            if np.ptp(_celsius([one, other])) > WIDEST_CELSIUS:
                return one, other
        return None

    def _around(self, moment: datetime) -> slice:
        """The rows just before and just after."""
        after = int(np.searchsorted(self._seconds, _seconds(moment)))
        return slice(max(0, after - 1), after + 1)


def _is_mark(row: Row) -> bool:
    return row.healthy is not None or bool(row.labels or row.baseline)


def _celsius(rows: list[Row]) -> list[float]:
    return [row.temperature for row in rows if row.temperature is not None]


def _seconds(moment: datetime) -> float:
    return float(as_datetime64(moment).astype(np.int64)) / 1e3


def _names(titles: list[str]) -> set[str]:
    return {heading_of(title).name.lower() for title in titles if title}


def _is_header(titles: list[str], below: list[str]) -> bool:
    names = _names(titles)
    if "record" in names:
        return len(names) > 1
    return not names.isdisjoint(("date", "time", "year")) and not names.isdisjoint(
        {"temperature", *_OF_VISITS}
    )
