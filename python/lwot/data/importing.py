"""Writes any source of records as a data set, one record at a time."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, InputErrors
from ..parts import Progress, share_of
from .conditioning import Trace, averaged
from .dataset import Dataset
from .quality import Fault, faults_of, looks_like_drive
from .storage import Writer
from .units import show_hertz

MOST_RECORD_SAMPLES = 2**28  # over all its paths
_MOST_CANDIDATES, _CANDIDATE_BYTES = 32, 2**27  # of the healthy records among which a baseline is chosen


class Take(NamedTuple):
    path: tuple[int, int]
    trace: Trace
    origin: str


@dataclass
class Record:
    name: str
    healthy: bool = False
    baseline: str | None = None  # another record's name
    labels: list[float] | None = None
    temperature: float = math.nan
    time: np.datetime64 | None = None
    takes: list[Take] = field(default_factory=list)  # several on one path are repeats


class Source:
    """Records to import. It lists what is wrong with them in `faults`, and goes on."""

    def __init__(self, path: Path) -> None:
        self.name, self.inputs, self.count = str(path), [path], 0
        self.paths: list[tuple[int, int]] = []
        self.frequency: float | None = None
        self.cycles: float | None = None
        self.transducers: NDArray | None = None
        self.label_units: dict[str, str] = {}
        self.label_ranges: dict[str, NDArray] = {}
        self.faults: list[str] = []
        self.notes: list[str] = []

    def records(self) -> Iterator[Record]:
        raise NotImplementedError

    @contextmanager
    def noting(self, where: object) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.faults.append(f"{where}: {error}")


def write_records(
    source: Source, stream: Iterator[Record], writer: Writer, rate: float | None, progress: Progress | None
) -> None:
    """By default at the lowest rate in the first record, and for as long as the shortest trace lasts."""
    records: list[Record] = []
    noise, faults, samples = [], [], MOST_RECORD_SAMPLES
    for record in stream:
        if not source.faults:
            rate = rate or min(take.trace.rate for take in record.takes)
            if source.frequency and rate < 2.5 * source.frequency:
                source.faults.append(
                    f"{record.takes[0].origin}: a rate of {show_hertz(rate)} is too low for a burst of "
                    f"{show_hertz(source.frequency)}"
                )
            shortest = min(record.takes, key=lambda take: take.trace.length(rate or 0))
            if shortest.trace.length(rate) < samples / 1.5 and records:
                source.notes.append(
                    f"All records are cut to the {shortest.trace.length(rate):,} samples of "
                    f"{shortest.origin}."
                )
            samples = min(samples, shortest.trace.length(rate))
            if not 2 <= samples < MOST_RECORD_SAMPLES // len(source.paths):
                source.faults.append(
                    f"{shortest.origin}: a record would have {samples:,} samples on each path; choose "
                    f"another --rate"
                )
        if not source.faults and rate:
            signals, own_noise, own_faults = _conditioned(record, source, rate, samples)
            writer.put(len(records), source.count, signals)
            noise.append(own_noise)
            faults.append(own_faults)
        record.takes = []
        records.append(record)
        if progress:
            progress(0.85 * len(records) / source.count)
    if source.faults or not rate:
        raise InputErrors(source.name, source.faults)

    names, blank = list(source.label_units), [math.nan] * len(source.label_units)
    fields: dict = {
        "names": [record.name for record in records],
        "healthy": [record.healthy for record in records],
        "temperatures": _unless_unknown([record.temperature for record in records]),
        "times": [record.time for record in records]
        if any(record.time is not None for record in records)
        else None,
        "noise": _unless_unknown(noise),
        "faults": faults,
        "cycles": source.cycles,
    }
    if names:
        fields |= {"label_names": names, "label_units": list(source.label_units.values())}
        fields["labels"] = [record.labels or blank for record in records]
        if set(names) & set(source.label_ranges) and any(record.labels for record in records):
            own = np.nanpercentile(fields["labels"], [0, 100], axis=0).T
            fields["label_ranges"] = [
                source.label_ranges.get(name, span) for name, span in zip(names, own, strict=True)
            ]
    stand_in = np.zeros((len(records), len(source.paths), 1), np.float32)
    description = Dataset(
        stand_in, None, source.paths, rate, source.frequency, transducers=source.transducers, **fields
    )
    writer.finish(description, _baselines(records, writer, description, share_of(progress, 0.85, 0.15)))


def _unless_unknown(values: list) -> list | None:
    return None if np.isnan(values).all() else values


def _conditioned(
    record: Record, source: Source, rate: float, samples: int
) -> tuple[NDArray, NDArray, NDArray]:
    repeats = defaultdict(list)
    for take in record.takes:
        repeats[take.path].append(take)
    signals = np.empty((len(source.paths), samples), np.float32)
    noise, faults = np.full(len(signals), np.nan, np.float32), np.zeros(len(signals), np.int8)
    for row, path in enumerate(source.paths):
        # Judged before filtering rounds a clipped crest off. A bad repeat is left out if there are good ones.
        found = [
            faults_of(
                trace.after_trigger(), source.frequency and trace.rate / source.frequency, source.cycles
            )
            for _, trace, _ in repeats[path]
        ]
        sound = [take.trace for take, fault in zip(repeats[path], found, strict=True) if fault == min(found)]
        if len(sound) < len(found) and not min(found):
            source.notes.append(
                f"{repeats[path][int(np.argmax(found))].origin} is {Fault(int(max(found))).words}, so that "
                f"repeat is left out."
            )
        with source.noting(repeats[path][0].origin):
            signals[row], noise[row] = averaged(sound, rate, samples, source.frequency)
            is_pulse_echo = path[0] == path[1]  # which always has the drive
            faults[row] = min(found) or Fault.DRIVE * (not is_pulse_echo and looks_like_drive(signals[row]))
    return signals, noise, faults


def _baselines(
    records: list[Record], writer: Writer, data: Dataset, progress: Progress | None
) -> NDArray | None:
    """For each record, the one that it names, or else the most alike of the other healthy ones."""
    assert data.faults is not None
    number_of = {record.name: number for number, record in enumerate(records)}
    chosen = np.array([number_of.get(record.baseline, -1) if record.baseline else -1 for record in records])
    healthy = np.union1d(np.flatnonzero([record.healthy for record in records]), chosen[chosen >= 0])
    if not len(healthy):
        return None
    unusable = np.isin(data.faults[healthy], (Fault.DEAD, Fault.CLIPPED)).sum(1)
    healthy = healthy[unusable == unusable.min()]
    if len(healthy) == 1:
        return np.where(chosen < 0, healthy[0], chosen)
    if data.temperatures is not None:
        healthy = healthy[np.argsort(data.temperatures[healthy], kind="stable")]
    count = int(np.clip(_CANDIDATE_BYTES // writer.signals[0].nbytes, 2, min(len(healthy), _MOST_CANDIDATES)))
    candidates = healthy[np.linspace(0, len(healthy) - 1, count).round().astype(int)]
    shapes = np.array([_shape(writer.signals[number]) for number in candidates])
    for number in np.flatnonzero(chosen < 0):
        likeness = shapes @ _shape(writer.signals[number])
        chosen[number] = candidates[np.where(candidates == number, -np.inf, likeness).argmax()]
        if progress:
            progress((number + 1) / len(records))
    return chosen


def _shape(record: NDArray) -> NDArray:
    record -= record.mean(1, keepdims=True)
    return (record / np.sqrt(np.einsum("pt,pt->p", record, record) + np.float32(1e-30))[:, None]).ravel()
