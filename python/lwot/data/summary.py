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
    data, (records, paths, samples) = file.description, file.shape
    healthy = 0 if data.healthy is None else int(data.healthy.sum())
    yield (
        f"{records:,} records: {len(data.labelled()):,} labelled, {healthy:,} healthy"
        + ", no baselines" * (not file.has_baselines)
    )
    yield f"{paths} paths between {len(np.unique(data.paths))} transducers"
    burst = f"a burst of {show_hertz(data.frequency)}" if data.frequency else "no stated burst"
    if data.cycles:
        burst += f", {data.cycles:g} cycles long"
    yield f"{samples:,} samples at {show_hertz(data.sampling_rate)}, {burst}"
    if data.labels is not None and len(data.labelled()):
        for name, unit, values in zip(data.label_names or (), data.units(), data.labels.T, strict=True):
            low, high = np.nanpercentile(values, [0, 100]) / (scale_of(unit, "length") or 1)
            yield f"{name} from {low:g} to {high:g} {unit}".strip()
    if data.temperatures is not None and np.isfinite(data.temperatures).any():
        yield f"{np.nanmin(data.temperatures):g} to {np.nanmax(data.temperatures):g} °C"
    if data.times is not None and len(known := data.times[~np.isnat(data.times)]):
        yield f"from {known.min().astype('datetime64[s]')} to {known.max().astype('datetime64[s]')}"
    if data.noise is not None and np.isfinite(data.noise).any():
        yield f"repeats leave a median RMS noise of {np.nanmedian(data.noise):.3g}"
    faults = data.faults if faults is None else faults
    if faults is None:
        return
    for fault in list(Fault)[1:]:
        found = faults == fault
        for row in np.flatnonzero(found.any(0))[:_MOST_LISTED]:
            first = data.record_names()[found[:, row].argmax()]
            count = found[:, row].sum()
            yield f"Path {data.path_name(row)} is {fault.words} in {count} record(s), first in {first}"
        if (more := found.any(0).sum() - _MOST_LISTED) > 0:
            yield f"So are {more} more paths"
