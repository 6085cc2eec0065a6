"""The records of a manifest, with their signals."""

import fnmatch
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ...files import explained
from ..conditioning import Trace
from ..importing import Record, Source, Take, chosen_frequencies
from ..quality import check_burst
from ..readers import Channel, Files, Recording
from ..remarks import listed
from ..units import show_hertz
from .columns import Trigger
from .dates import as_datetime64
from .listing import read_manifest
from .logs import entries_of, read_log
from .records import check_paths, check_zones, described, time_of
from .rows import Row

# Files stay open for the rows that are yet to come, up to these.
_MOST_OPEN_BYTES = 2**28
_MOST_OPEN_FILES = 200

_CHANNELS_TO_JUDGE = 4  # of a file, for its burst's frequency


class Manifest(Source):
    def __init__(
        self,
        path: Path,
        files: Files,
        frequency: float | None = None,
        logs: Sequence[Path] = (),
        only: Sequence[str] = (),
        skip: Sequence[str] = (),
    ) -> None:
        """`only` and `skip` are patterns of the records' names, with * and ?."""
        super().__init__(path)
        self.inputs += logs
        self._files = files
        self._open: OrderedDict[Path, Recording | InputError] = OrderedDict()
        # Each assumption's files, in order.
        self._assuming: dict[str, dict[str | None, None]] = defaultdict(dict)

        every_row = read_manifest(path, files, self)
        names = {row.record for row in every_row if row.record}
        left_out = self._left_out(names, only, skip)
        rows = self._at_frequency([row for row in every_row if row.record not in left_out], frequency)
        self._rows_of: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            self.faults += row.faults
            if row.record:
                self._rows_of[row.record].append(row)
        self.count = len(self._rows_of)
        self.paths = list(dict.fromkeys(row.path for row in rows if row.path))

        file_names = {row.file for row in every_row if row.file}
        self._path_of = {name: path.parent / name.replace("\\", "/") for name in file_names}
        self.inputs += filter(None, map(files.on_disk, self._path_of.values()))
        self._uses = Counter(self._path_of[row.file] for row in rows if row.file)

        log = [row for log_path in logs for row in read_log(log_path, self)]
        self._entries_of = entries_of(log, self._rows_of, names - self._rows_of.keys(), self)
        if all(row.is_expanded for row in rows):
            self._put_in_order_of_time()
        check_zones(rows + log, self)
        check_paths(self._rows_of, self)
        self._check_channels(rows)
        for row in rows + [entry for entries in self._entries_of.values() for entry in entries]:
            if row.baseline and row.baseline not in self._rows_of:
                reason = "is left out" if row.baseline in names else "is not a record"
                self.faults.append(f"{row}: its baseline, '{row.baseline}', {reason}")

    def records(self) -> Iterator[Record]:
        try:
            for name, rows in self._rows_of.items():
                record = described(name, rows + self._entries_of[name], self.label_units, self)
                rows_of_file = defaultdict(list)
                for row in rows:
                    if row.file:
                        rows_of_file[self._path_of[row.file]].append(row)
                traces: dict[Row, Trace] = {}
                for path, rows_in_file in rows_of_file.items():
                    traces |= self._traces(path, rows_in_file)
                takes = [
                    Take(row.path, traces[row], str(row.file), str(row))
                    for row in rows
                    if row.path and row in traces
                ]
                yield replace(record, takes=takes)
        finally:
            while self._open:
                self._close(next(iter(self._open)))
        for assumption, files in self._assuming.items():
            others = f" and {len(files) - 1:,} more file(s)" if len(files) > 1 else ""
            self.notes.append(f"{next(iter(files))}{others}: {assumption}")

    def _left_out(self, names: set[str], only: Sequence[str], skip: Sequence[str]) -> set[str]:
        def matching(patterns: Sequence[str]) -> set[str]:
            found = set()
            for pattern in patterns:
                fitting = [pattern] if pattern in names else fnmatch.filter(names, pattern)
                if not fitting:
                    self.faults.append(f"no record's name matches '{pattern}'")
                found.update(fitting)
            return found

        left_out = matching(skip) | (names - matching(only) if only else set())
        if left_out == names and names and not self.faults:
            raise InputError(f"{self.name}: no record is left to import")
        if left_out:
            self.notes.append(
                f"{len(left_out):,} record(s) are left out, as asked: {listed(sorted(left_out), 3)}."
            )
        return left_out

    def _at_frequency(self, rows: list[Row], wanted: float | None) -> list[Row]:
        stated = {row.frequency for row in rows if row.frequency}
        chosen = chosen_frequencies(stated, wanted, self.name) if stated else []
        self.frequency = chosen[0] if chosen else wanted
        kept = [row for row in rows if row.frequency is None or row.frequency in chosen]
        kept_names = {row.record for row in kept}
        if lost := dict.fromkeys(row.record for row in rows if row.record not in kept_names):
            self.notes.append(
                f"{len(lost):,} record(s) have no burst of {show_hertz(chosen[0])}: {listed(lost)}."
            )
        return kept

    def _put_in_order_of_time(self) -> None:
        """If every record has one. Folders whose names start with the day do not sort so."""
        times = {}
        for name, rows in self._rows_of.items():
            if (moment := time_of(rows + self._entries_of[name])) is None:
                if self.count > 1:
                    self.notes.append(
                        f"Record '{name}' has no time, so the records are in order of name, and "
                        f"'{next(reversed(self._rows_of))}' is the last."
                    )
                return
            times[name] = as_datetime64(moment)
        self._rows_of = {name: self._rows_of[name] for name in sorted(times, key=times.__getitem__)}

    def _check_channels(self, rows: list[Row]) -> None:
        first_of: dict[tuple, Row] = {}
        for row in rows:
            if row.file:
                first = first_of.setdefault((self._path_of[row.file], row.channel, row.trigger), row)
                if first is not row:
                    self.faults.append(f"{row}: {first.place} has the same channel of the same file")

    def _traces(self, path: Path, rows: list[Row]) -> dict[Row, Trace]:
        """Of those of a file's rows that have no fault."""
        recording = self._opened(path)
        traces = {}
        if isinstance(recording, InputError):
            others = f"; so too for {len(rows) - 1} more rows" if len(rows) > 1 else ""
            self.faults.append(f"{rows[0]}: {recording}{others}")
        else:
            for row in rows:
                with self.noting(row), explained("an instrument's file"):
                    channel = recording.channel(row.channel)
                    traces[row] = self._trace(channel, row)
                    for assumption in channel.assumptions:
                        self._assuming[assumption][row.file] = None
        if self.frequency:
            for rate in {trace.rate for trace in traces.values()}:
                signals = [trace.after_trigger() for trace in traces.values() if trace.rate == rate]
                with self.noting(rows[0]):
                    check_burst(signals[:_CHANNELS_TO_JUDGE], rate, self.frequency)
        self._uses[path] -= len(rows)
        if not self._uses[path]:
            self._close(path)
        return traces

    def _trace(self, channel: Channel, row: Row) -> Trace:
        stored = channel.clock.rate
        rate = row.sampling_rate or channel.sure_rate()
        if stored and not channel.rate_doubt and abs(rate / stored - 1) > 0.01:
            # With a stated burst, the spectrum will show whether the manifest's rate is the right one.
            can_be_checked = self.frequency and not 0.5 < rate / stored < 2
            if not can_be_checked:
                raise InputError(
                    f"the file's sampling rate is {show_hertz(stored)}, and the manifest's {show_hertz(rate)}"
                )
        trigger = row.trigger or Trigger(0.0, counts_samples=False)
        sample = trigger.value
        if not trigger.counts_samples:
            sample = trigger.value * rate - channel.clock.start * (stored or rate)
        values = channel.values()
        if not -len(values) < sample <= len(values) - 2:
            raise InputError(
                f"the trigger is at sample {sample:,.0f}, outside its {len(values):,}: give the right one in "
                "a trigger column"
            )
        return Trace(values, rate, sample)

    def _opened(self, path: Path) -> Recording | InputError:
        if path not in self._open:
            while self._has_too_much_open():
                self._close(next(reversed(self._open)))  # records come round to the same files in turn
            try:
                self._open[path] = self._files.open(path)
            except InputError as error:
                self._open[path] = InputError(str(error))
        return self._open[path]

    def _has_too_much_open(self) -> bool:
        size = sum(recording.size for recording in self._open.values() if isinstance(recording, Recording))
        return len(self._open) > _MOST_OPEN_FILES or (len(self._open) > 1 and size > _MOST_OPEN_BYTES)

    def _close(self, path: Path) -> None:
        if isinstance(recording := self._open.pop(path), Recording):
            recording.close()
