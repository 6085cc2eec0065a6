"""Writes any source of records as a data set, one record at a time."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, InputErrors
from ..parts import Progress, share_of
from .conditioning import Trace, averaged
from .dataset import Dataset
from .quality import Fault, faults_of, looks_like_drive
from .remarks import Remarks, condensed
from .storage import Writer
from .units import show_hertz

MOST_RECORD_SAMPLES = 2**28  # over all its paths
NAMED_LABELS = ("x", "y", "severity")  # which come first, in this order

# Of the healthy records among which a baseline is chosen.
_MOST_CANDIDATES = 32
_MOST_CANDIDATE_BYTES = 2**27

_LEAST_SAMPLES_PER_CYCLE = 2.5
_NOTABLE_CUT = 0.99  # of the longest file: keeping less earns a note
_CUT_SHORT = 0.9  # of every other file, or of most records
_FILES_TO_OUTVOTE_ONE = 4
_SHARE_OF_READING = 0.85  # in the time of an import; choosing baselines takes the rest


class Take(NamedTuple):
    path: tuple[int, int]
    trace: Trace
    file: str
    origin: str  # for messages: its file, and any row that names it


@dataclass
class Record:
    name: str
    healthy: bool | None = None  # None if unknown
    baseline: str | None = None  # another record's name
    labels: dict[str, float] = field(default_factory=dict)
    temperature: float = math.nan
    time: np.datetime64 | None = None
    takes: list[Take] = field(default_factory=list)  # several on one path are repeats


class Source(Remarks):
    """Records to import. It lists what is wrong with them in `faults`, and goes on."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.name = str(path)
        self.inputs = [path]
        self.count = 0
        self.paths: list[tuple[int, int]] = []
        self.frequency: float | None = None
        self.cycles: float | None = None
        self.transducers: NDArray | None = None
        self.label_units: dict[str, str] = {}
        self.label_ranges: dict[str, NDArray] = {}

    def records(self) -> Iterator[Record]:
        raise NotImplementedError


def chosen_frequencies(stated: Collection[float], wanted: float | None, name: str) -> list[float]:
    """Those of a source's bursts that are the `wanted` one, or else its only one, but for rounding."""
    chosen = sorted(frequency for frequency in stated if wanted is None or abs(frequency / wanted - 1) < 1e-3)
    if not chosen or chosen[-1] > 1.001 * chosen[0]:
        bursts = ", ".join(map(show_hertz, sorted(stated)))
        raise InputError(f"{name} has bursts of {bursts}: choose one with --frequency")
    return chosen


def write_records(
    source: Source,
    stream: Iterator[Record],
    writer: Writer,
    rate: float | None,
    samples: int | None,
    progress: Progress | None,
) -> None:
    """By default at the lowest rate in the first record, and for as long as the shortest trace lasts."""
    records: list[Record] = []
    noise, faults = [], []
    window = _Window(source, rate, samples)
    for record in stream:
        _settle_labels(record, source)
        if not source.faults:
            window.fit(record.takes)
        if not source.faults:
            signals, record_noise, record_faults = _conditioned(record, source, window.rate, window.samples)
            writer.put(len(records), source.count, signals)
            noise.append(record_noise)
            faults.append(record_faults)
        record.takes = []
        records.append(record)
        if progress:
            progress(_SHARE_OF_READING * len(records) / source.count)
    if not source.faults:
        window.check_the_cut()
    if source.faults:
        raise InputErrors(source.name, condensed(source.faults))

    has_times = any(record.time is not None for record in records)
    description = Dataset(
        signals=np.zeros((len(records), len(source.paths), 1), np.float32),  # the writer has the real ones
        baselines=None,
        paths=source.paths,
        sampling_rate=window.rate,
        frequency=source.frequency,
        cycles=source.cycles,
        transducers=source.transducers,
        names=[record.name for record in records],
        healthy=[bool(record.healthy) for record in records],
        temperatures=_unless_unknown([record.temperature for record in records]),
        times=np.array([record.time for record in records], "datetime64[ms]") if has_times else None,
        noise=_unless_unknown(noise),
        faults=faults,
        **_label_fields(records, source),
    )
    remaining = share_of(progress, _SHARE_OF_READING, 1 - _SHARE_OF_READING)
    writer.finish(description, _baselines(records, writer, description, remaining))


class _Window:
    """The rate and the length that all records share."""

    def __init__(self, source: Source, rate: float | None, samples: int | None) -> None:
        self._source = source
        self._wanted = samples
        self._length_of: dict[str, int] = {}  # each file's shortest trace
        self._record_lengths: list[int] = []  # each record's
        self.rate = rate or 0.0
        self.samples = samples or sys.maxsize

    def fit(self, takes: list[Take]) -> None:
        source = self._source
        self.rate = self.rate or min(take.trace.rate for take in takes)
        if source.frequency and self.rate < _LEAST_SAMPLES_PER_CYCLE * source.frequency:
            source.faults.append(
                f"{takes[0].origin}: a rate of {show_hertz(self.rate)} is too low for a burst of "
                f"{show_hertz(source.frequency)}"
            )
        lengths = [take.trace.length(self.rate) for take in takes]
        self._record_lengths.append(min(lengths))
        for take, length in zip(takes, lengths, strict=True):
            self._length_of[take.file] = min(length, self._length_of.get(take.file, length))
            self.samples = min(self.samples, length)
            if self._wanted and length < self._wanted:
                source.faults.append(
                    f"{take.origin}: it has {length:,} samples from the trigger on, not {self._wanted:,}"
                )
        if not 2 <= self.samples < MOST_RECORD_SAMPLES // len(source.paths):
            shortest = min(takes, key=lambda take: take.trace.length(self.rate))
            source.faults.append(
                f"{shortest.origin}: a record would have {self.samples:,} samples on each path; choose "
                "another --rate"
            )

    def check_the_cut(self) -> None:
        """Files that were cut short must not shorten all the others. A length that several share was set."""
        if self._wanted or len(self._length_of) < 2:
            return
        shortest = min(self._length_of, key=self._length_of.__getitem__)
        others = [length for file, length in self._length_of.items() if file != shortest]
        usual = max(min(others), median_low(self._record_lengths))
        files_with = Counter(self._length_of.values())
        cut = [
            f"{file} may be cut short: it has {length:,} samples, and most files at least {usual:,}. Leave "
            f"its record out with --skip, or cut them all with --samples {self.samples}"
            for file, length in self._length_of.items()
            if length < _CUT_SHORT * usual and files_with[length] == 1
        ]
        if cut and len(others) >= _FILES_TO_OUTVOTE_ONE:
            self._source.faults += cut
        elif self.samples < _NOTABLE_CUT * max(others):
            self._source.notes.append(
                f"All records are cut to the {self.samples:,} samples of {shortest}. The longest has "
                f"{max(others):,}."
            )


def _settle_labels(record: Record, source: Source) -> None:
    """A record has all the labels or none, and a healthy one has none, though people write zeros for it."""
    if record.healthy:
        says_no_damage = record.labels.get("severity") == 0
        of_damage = [name for name, value in record.labels.items() if value]
        if of_damage and not says_no_damage:
            source.faults.append(
                f"record '{record.name}' is marked healthy, and has labels of damage: "
                f"{', '.join(of_damage)}. Empty one or the other, or skip a column that is not about damage "
                "with a # before its title"
            )
        record.labels = {}
    elif record.labels:
        for name in source.label_units:
            if name not in record.labels:
                source.faults.append(f"record '{record.name}' has some labels, but no {name}")


def _label_fields(records: list[Record], source: Source) -> dict[str, Any]:
    names = [name for name in NAMED_LABELS if name in source.label_units]
    names += [name for name in source.label_units if name not in NAMED_LABELS]
    if not names:
        return {}
    labels = [[record.labels.get(name, math.nan) for name in names] for record in records]
    fields: dict[str, Any] = {
        "label_names": names,
        "label_units": [source.label_units[name] for name in names],
    }
    fields["labels"] = labels
    if source.label_ranges.keys() & names and any(record.labels for record in records):
        spans = np.nanpercentile(labels, [0, 100], axis=0).T
        fields["label_ranges"] = [
            source.label_ranges.get(name, span) for name, span in zip(names, spans, strict=True)
        ]
    return fields


def _unless_unknown(values: list) -> list | None:
    return None if np.isnan(values).all() else values


def _conditioned(
    record: Record, source: Source, rate: float, samples: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Its signals, and each one's noise and fault."""
    repeats_of = defaultdict(list)
    for take in record.takes:
        repeats_of[take.path].append(take)
    signals = np.empty((len(source.paths), samples), np.float32)
    noise = np.full(len(signals), np.nan, np.float32)
    faults = np.zeros(len(signals), np.int8)
    for row, path in enumerate(source.paths):
        traces, fault = _best_repeats(repeats_of[path], source)
        with source.noting(repeats_of[path][0].origin):
            signals[row], noise[row] = averaged(traces, rate, samples, source.frequency)
            is_pulse_echo = path[0] == path[1]  # which always has the drive
            if not fault and not is_pulse_echo and looks_like_drive(signals[row]):
                fault = Fault.DRIVE
        faults[row] = fault
    return signals, noise, faults


def _best_repeats(repeats: list[Take], source: Source) -> tuple[list[Trace], int]:
    """The sound ones if there are any, and their fault, judged before filtering rounds a crest off."""
    faults = []
    for take in repeats:
        samples_per_cycle = source.frequency and take.trace.rate / source.frequency
        faults.append(int(faults_of(take.trace.after_trigger(), samples_per_cycle, source.cycles)))
    least = min(faults)
    for take, fault in zip(repeats, faults, strict=True):
        if fault and not least:
            source.notes.append(f"{take.origin} is {Fault(fault).words}, so that repeat is left out.")
    return [take.trace for take, fault in zip(repeats, faults, strict=True) if fault == least], least


def _baselines(
    records: list[Record], writer: Writer, data: Dataset, progress: Progress | None
) -> NDArray | None:
    """For each record, the one that it names, or else the most alike of the other healthy ones."""
    assert data.faults is not None
    number_of = {record.name: number for number, record in enumerate(records)}
    chosen = np.array([number_of.get(record.baseline, -1) if record.baseline else -1 for record in records])
    healthy = np.union1d(np.flatnonzero([bool(record.healthy) for record in records]), chosen[chosen >= 0])
    if not len(healthy):
        return None
    unusable = np.isin(data.faults[healthy], (Fault.DEAD, Fault.CLIPPED)).sum(1)
    healthy = healthy[unusable == unusable.min()]
    if len(healthy) == 1:
        return np.where(chosen < 0, healthy[0], chosen)
    if data.temperatures is not None:
        healthy = healthy[np.argsort(data.temperatures[healthy], kind="stable")]
    count = int(
        np.clip(_MOST_CANDIDATE_BYTES // writer.signals[0].nbytes, 2, min(len(healthy), _MOST_CANDIDATES))
    )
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
