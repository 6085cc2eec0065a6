"""What the rows of a manifest and its logs say of each record, and whether they agree."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from statistics import fmean
from typing import Any

from ..importing import Record
from ..remarks import Remarks
from .dates import Moment, as_datetime64, day_of
from .rows import Row

# Rows that are further apart than these are not of one record.
LONGEST_VISIT = timedelta(hours=16)
LONGEST_BETWEEN_REPEATS = timedelta(hours=6)  # of one path, which are averaged
WIDEST_CELSIUS = 5.0

_TWO_NAMES = "If they are two records, give them two names"


def described(name: str, rows: list[Row], label_names: Iterable[str], remarks: Remarks) -> Record:
    """Any one of its rows may speak for a record. It has no takes yet."""

    def agreed(title: str, values: Iterable[Any]) -> Any:
        saying = [(value, row) for value, row in zip(values, rows, strict=True) if value is not None]
        for value, row in saying[1:]:
            if value != saying[0][0]:
                remarks.faults.append(
                    f"{row}: {title} differs from {saying[0][1].place} of the same record, '{name}'"
                )
        return saying[0][0] if saying else None

    record = Record(name)
    record.healthy = agreed("healthy", (row.healthy for row in rows))
    record.baseline = agreed("baseline", (row.baseline for row in rows))
    labels = {title: agreed(title, [row.labels.get(title) for row in rows]) for title in label_names}
    record.labels = {title: value for title, value in labels.items() if value is not None}
    if (temperature := _temperature(name, rows, remarks)) is not None:
        record.temperature = temperature
    if (moment := time_of(rows)) is not None:
        record.time = as_datetime64(moment)
        _check_times(name, rows, remarks)
    return record


def time_of(rows: list[Row]) -> Moment | None:
    """The earliest, with its time of day if any row has one."""
    moments = {row.time for row in rows if row.time}
    with_clock = [moment for moment in moments if isinstance(moment, datetime)]
    return min(with_clock or moments, key=as_datetime64, default=None)


def check_zones(rows: Iterable[Row], remarks: Remarks) -> None:
    examples = {row.time.tzinfo is not None: row for row in rows if isinstance(row.time, datetime)}
    if len(examples) == 2:
        remarks.faults.append(
            f"{examples[False]}: its time has no zone, and that of {examples[True].place} has one. Give it "
            "in the cell, or in the title, as in 'time [UTC]' or 'time [Europe/Paris]'"
        )


def check_paths(rows_of: dict[str, list[Row]], remarks: Remarks) -> None:
    """Every record needs every path, from one sheet."""
    example_of: dict[tuple[int, int], Row] = {}
    paths_of = {}
    for name, rows in rows_of.items():
        first_of: dict[Any, Row] = {}
        for row in rows:
            first = first_of.setdefault(row.path, row)
            if row.path and first.sheet != row.sheet:
                remarks.faults.append(
                    f"{row}: {first.place} has the same path of record '{name}'. {_TWO_NAMES}"
                )
        if None not in first_of:  # or else its row has a fault already
            paths_of[name] = first_of
            example_of = first_of | example_of
    counts = Counter(path for paths in paths_of.values() for path in paths)
    usual = [path for path, count in counts.items() if 2 * count >= len(paths_of)]
    for name, paths in paths_of.items():
        if missing := [path for path in usual if path not in paths]:
            example = example_of[missing[0]]
            remarks.faults.append(
                f"{rows_of[name][0]}: record '{name}' has {len(paths)} of the {len(counts)} paths, and none "
                f"from {example.actuator} to {example.sensor}, which '{example.record}' has in "
                f"{example.file}. --skip leaves a record out"
            )
        elif rare := [row for path, row in paths.items() if 2 * counts[path] < len(paths_of)]:
            remarks.faults.append(
                f"{rare[0]}: record '{name}' has a path from {rare[0].actuator} to {rare[0].sensor}, which "
                "most records lack. Every record needs every path"
            )


def _temperature(name: str, rows: list[Row], remarks: Remarks) -> float | None:
    readings = [(row.temperature, row) for row in rows if row.temperature is not None]
    if not readings:
        return None
    lowest, cold_row = min(readings, key=lambda reading: reading[0])
    highest, warm_row = max(readings, key=lambda reading: reading[0])
    if highest - lowest > WIDEST_CELSIUS:
        remarks.faults.append(
            f"{warm_row}: record '{name}' is at {highest:g} °C here, and at {lowest:g} °C in {cold_row}. "
            f"{_TWO_NAMES}"
        )
    return lowest if lowest == highest else fmean(celsius for celsius, _ in readings)


def _check_times(name: str, rows: list[Row], remarks: Remarks) -> None:
    if len({row.time for row in rows if row.time}) == 1:
        return
    repeats_of = defaultdict(list)
    for row in rows:
        repeats_of[row.path].append(row)
    groups = [(rows, LONGEST_VISIT)]
    groups += [(repeats, LONGEST_BETWEEN_REPEATS) for repeats in repeats_of.values()]
    for group, longest in groups:
        if apart := _too_far_apart(group, longest):
            one, other = apart
            remarks.faults.append(
                f"{other}: record '{name}' is dated {other.time} here, and {one.time} in {one}. {_TWO_NAMES}"
            )
            return


def _too_far_apart(rows: list[Row], longest: timedelta) -> tuple[Row, Row] | None:
    """Two of the rows, if any are. Where either has no time of day, their dates must be the same."""
    row_at = {row.time: row for row in reversed(rows) if row.time}
    with_clock = sorted((moment for moment in row_at if isinstance(moment, datetime)), key=as_datetime64)
    days = sorted(moment for moment in row_at if not isinstance(moment, datetime))
    if with_clock and as_datetime64(with_clock[-1]) - as_datetime64(with_clock[0]) > longest:
        return row_at[with_clock[0]], row_at[with_clock[-1]]
    if len(days) > 1:
        return row_at[days[0]], row_at[days[-1]]
    if days and with_clock and days[0] not in map(day_of, with_clock):
        return row_at[with_clock[0]], row_at[days[0]]
    return None
