"""What a data set holds, found in one pass over it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .dataset import Dataset
from .quality import Fault, faults_of
from .storage import DataFile
from .units import scale_of, show_hertz

_MOST_LISTED = 12


class Summary(NamedTuple):
    description: Dataset  # all but the records
    faults: NDArray[np.int8]  # (records, paths)
    levels: NDArray[np.float32]  # (records, paths): the RMS about the mean
    example: Dataset  # one record
    example_number: int


def summarise(file: DataFile, record: int) -> Summary:
    faults, levels = [], []
    for batch in file.batches():
        faults.append(faults_of(batch.signals, batch.samples_per_cycle(), batch.cycles, batch.faults))
        levels.append(batch.signals.std(2))
    return Summary(file.description, np.concatenate(faults), np.concatenate(levels), file[record], record)


def brief(file: DataFile, faults: NDArray | None = None) -> Iterator[str]:
    """Lines for a person to read. Transducers count from 1."""
    data = file.description
    records, paths, samples = file.shape
    healthy = 0 if data.healthy is None else int(data.healthy.sum())
    counts = f"{records:,} records: {len(data.labelled()):,} labelled, {healthy:,} healthy"
    yield counts if file.has_baselines else f"{counts}, no baselines"
    yield f"{paths} paths between {len(np.unique(data.paths))} transducers"
    burst = f"a burst of {show_hertz(data.frequency)}" if data.frequency else "no stated burst"
    if data.cycles:
        burst += f", {data.cycles:g} cycles long"
    yield f"{samples:,} samples at {show_hertz(data.sampling_rate)}, {burst}"
    yield from _label_lines(data)
    if data.temperatures is not None and len(known := data.temperatures[np.isfinite(data.temperatures)]):
        yield f"{known.min():g} to {known.max():g} °C{_unknown_in(records - len(known))}"
    if data.times is not None and len(times := data.times[~np.isnat(data.times)].astype("datetime64[s]")):
        yield f"from {times.min()} to {times.max()}{_unknown_in(records - len(times))}"
    if data.noise is not None and np.isfinite(data.noise).any():
        yield f"repeats leave a median RMS noise of {np.nanmedian(data.noise):.3g}"
    faults = data.faults if faults is None else faults
    if faults is not None:
        yield from _fault_lines(data, faults)


def _unknown_in(count: int) -> str:
    return f", and unknown in {count:,} record(s)" if count else ""


def _label_lines(data: Dataset) -> Iterator[str]:
    if data.labels is None or not data.label_names or not len(data.labelled()):
        return
    yield f"labels of damage: {', '.join(data.label_names)}"
    for name, unit, values in zip(data.label_names, data.units(), data.labels.T, strict=True):
        low, high = np.nanpercentile(values, [0, 100]) / (scale_of(unit, "length") or 1)
        yield f"{name} from {low:g} to {high:g} {unit}".strip()


def _fault_lines(data: Dataset, faults: NDArray) -> Iterator[str]:
    for fault in list(Fault)[1:]:
        found = faults == fault
        rows = np.flatnonzero(found.any(0))
        for row in rows[:_MOST_LISTED]:
            first = data.record_names()[found[:, row].argmax()]
            count = found[:, row].sum()
            yield f"Path {data.path_name(row)} is {fault.words} in {count} record(s), first in {first}"
        if len(rows) > _MOST_LISTED:
            yield f"So are {len(rows) - _MOST_LISTED} more paths"
