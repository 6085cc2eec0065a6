"""A manifest says which channel of which file is which path of which record."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import explained
from .conditioning import Trace
from .importing import Record, Source, Take
from .manifest_rows import Row, read_manifest
from .quality import check_burst
from .readers import Channel, Files, Recording
from .units import show_hertz

_OPEN_BYTES, _OPEN_FILES = 2**28, 200  # kept open for the rows that are yet to come


class Manifest(Source):
    def __init__(self, path: Path, files: Files, frequency: float | None) -> None:
        super().__init__(path)
        self._folder, self._files = path.parent, files
        self._open: OrderedDict[Path, Recording | InputError] = OrderedDict()
        rows = self._at_frequency(read_manifest(path, self), frequency)
        self._of_record: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            if "record" in row.given:
                self._of_record[row.given["record"]].append(row)
        self.count = len(self._of_record)
        self._uses = Counter(self._path(row) for row in rows if "file" in row.given)
        self.inputs += filter(None, map(files.on_disk, self._uses))
        self.paths = list(dict.fromkeys(row.path for row in rows if row.path))
        self._check_agreement(rows)

    def records(self) -> Iterator[Record]:
        try:
            for name, rows in self._of_record.items():
                record = self._described(name, rows)
                of_file = defaultdict(list)
                for row in (row for row in rows if "file" in row.given):
                    of_file[self._path(row)].append(row)
                takes = {
                    row.number: take for path, own in of_file.items() for row, take in self._takes(path, own)
                }
                record.takes = [take for _, take in sorted(takes.items()) if take.path]
                yield record
        finally:
            while self._open:
                self._close(next(iter(self._open)))

    def _path(self, row: Row) -> Path:
        return self._folder / row.given["file"].replace("\\", "/")

    def _at_frequency(self, rows: list[Row], wanted: float | None) -> list[Row]:
        stated = sorted({row.given["frequency"] for row in rows if "frequency" in row.given})
        chosen = [own for own in stated if wanted is None or abs(own / wanted - 1) < 1e-3]
        if stated and (not chosen or chosen[-1] > 1.001 * chosen[0]):
            raise InputError(
                f"{self.name} has bursts of {', '.join(map(show_hertz, stated))}: choose one with --frequency"
            )
        self.frequency = chosen[0] if chosen else wanted
        return [row for row in rows if row.given.get("frequency") in (*chosen, None)]

    def _check_agreement(self, rows: list[Row]) -> None:
        seen: dict[tuple, Row] = {}
        for row in rows:
            if "baseline" in row.given and row.given["baseline"] not in self._of_record:
                self.faults.append(f"{row}: its baseline, '{row.given['baseline']}', is not a record")
            if "file" in row.given:
                key = self._path(row), row.given.get("channel", ""), row.given.get("trigger")
                if seen.setdefault(key, row) is not row:
                    self.faults.append(f"{row}: row {seen[key].number} has the same channel of the same file")
        for name, own in self._of_record.items():
            has = {row.path for row in own}
            for actuator, sensor in [path for path in self.paths if path not in has][: None not in has]:
                self.faults.append(
                    f"{own[0]}: record '{name}' has {len(has)} of the {len(self.paths)} paths, and none from "
                    f"{actuator + 1} to {sensor + 1}"
                )

    def _described(self, name: str, rows: list[Row]) -> Record:
        """What a record's rows say of it, which any one of them may say."""
        said: dict[str, tuple[Any, Row]] = {}
        for row in rows:
            for key, value in (
                {k: row.given[k] for k in ("healthy", "baseline") if k in row.given} | row.labels
            ).items():
                if said.setdefault(key, (value, row))[0] != value:
                    self.faults.append(
                        f"{row}: {key} differs from row {said[key][1].number} of the same record, '{name}'"
                    )
        record = Record(name, **{key: said[key][0] for key in ("healthy", "baseline") if key in said})
        labels = [said[key][0] for key in self.label_units if key in said]
        if labels and not record.healthy:
            record.labels = labels
            for key in (key for key in self.label_units if key not in said):
                self.faults.append(f"{rows[0]}: record '{name}' has some labels, but no {key}")
        if temperatures := [row.given["temperature"] for row in rows if "temperature" in row.given]:
            record.temperature = float(np.mean(temperatures))
        record.time = min((row.given["time"] for row in rows if "time" in row.given), default=None)
        return record

    def _takes(self, path: Path, rows: list[Row]) -> list[tuple[Row, Take]]:
        recording, takes = self._opened(path), []
        if isinstance(recording, InputError):
            others = f"; so too for {len(rows) - 1} more rows" * (len(rows) > 1)
            self.faults.append(f"{rows[0]}: {recording}{others}")
        else:
            for row in rows:
                with self.noting(row), explained("an instrument's file"):
                    trace = self._trace(recording.channel(row.given.get("channel", "")), row.given)
                    takes.append((row, Take(row.path, trace, str(row))))
        for rate in {take.trace.rate for _, take in takes} if self.frequency else ():
            with self.noting(rows[0]):
                check_burst(
                    [take.trace.after_trigger() for _, take in takes if take.trace.rate == rate][:4],
                    rate,
                    self.frequency or 0,
                )
        self._uses[path] -= len(rows)
        if not self._uses[path]:
            self._close(path)
        return takes

    def _trace(self, channel: Channel, given: dict[str, Any]) -> Trace:
        stored, rate = channel.clock.rate, given.get("sampling_rate", channel.clock.rate)
        if rate is None:
            raise InputError("the file has no sampling rate: give one in a sampling_rate column")
        # With a stated burst, the spectrum will show whether the manifest's rate is the right one.
        if stored and abs(rate / stored - 1) > 0.01 and (not self.frequency or 0.5 < rate / stored < 2):
            raise InputError(
                f"the file's sampling rate is {show_hertz(stored)}, and the manifest's {show_hertz(rate)}"
            )
        value, in_samples = given.get("trigger", (0, False))
        trace = Trace(
            channel.values(),
            rate,
            value if in_samples else value * rate - channel.clock.start * (stored or rate),
        )
        if not -len(trace.values) < trace.trigger <= len(trace.values) - 2:
            raise InputError(
                f"the trigger is at sample {trace.trigger:,.0f}, outside its {len(trace.values):,}: "
                "give the right one in a trigger column"
            )
        return trace

    def _opened(self, path: Path) -> Recording | InputError:
        if path not in self._open:
            while len(self._open) > _OPEN_FILES or (
                len(self._open) > 1
                and sum(getattr(own, "size", 0) for own in self._open.values()) > _OPEN_BYTES
            ):
                self._close(next(reversed(self._open)))  # records come round to the same files in turn
            try:
                self._open[path] = self._files.open(path)
            except InputError as error:
                self._open[path] = InputError(str(error))
        return self._open[path]

    def _close(self, path: Path) -> None:
        if isinstance(recording := self._open.pop(path), Recording):
            recording.close()
