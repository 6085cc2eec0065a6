"""From a laboratory's files to a data set."""

import fnmatch
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..files import FilePath
from ..outputs import check_output
from ..parts import Progress
from .importing import Record, Source, write_records
from .manifest import Manifest, draft_manifest
from .public import public_source
from .readers import Files
from .storage import DATA_SET, writing

__all__ = ["draft_manifest", "import_data"]


def import_data(
    source: FilePath,
    output: FilePath,
    *,
    frequency: float | None = None,
    cycles: float | None = None,
    rate: float | None = None,
    samples: int | None = None,
    healthy: Sequence[str] = (),
    logs: Sequence[FilePath] = (),
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    transducers: ArrayLike | None = None,
    label_ranges: dict[str, ArrayLike] | None = None,
    progress: Progress | None = None,
    force: bool = False,
) -> list[str]:
    """Writes the data set of a manifest, or of a public set's folder or zip. Returns notes for the user.

    `frequency` chooses or states the burst's, and `rate` resamples; both are in Hz. `cycles` is the
    burst's length, and `samples` each signal's. Records whose names match a pattern in `healthy` are marked
    so; `only` and `skip` choose a manifest's records in the same way. `logs` are tables of what is known of
    each record, or of temperatures in time. `transducers` and `label_ranges` are in metres. Without `force`,
    `output` replaces only a data set that lwot wrote.
    """
    path = Path(source)
    if Path(output).suffix.lower() in (".npz", ".csv"):
        raise InputError(f"cannot write {output}: an import writes HDF5, so name it .h5")
    if cycles is not None and not 0 < cycles < math.inf:
        raise InputError(f"expected a positive number of cycles, got {cycles:g}")
    if samples is not None and samples < 2:
        raise InputError(f"expected at least 2 samples, got {samples}")
    if any(isinstance(option, str | Path) for option in (healthy, logs, only, skip)):
        raise InputError("healthy, logs, only and skip each take a list, even of one")
    with Files() as files:
        if not (path.is_dir() or path.suffix.lower() == ".zip"):
            records: Source = Manifest(path, files, frequency, [Path(log) for log in logs], only, skip)
        elif logs or only or skip:
            raise InputError(f"--log, --only and --skip need a manifest, and {source} is a folder or a zip")
        else:
            records = public_source(path, files, frequency)
        check_output(output, DATA_SET, *records.inputs, force=force)
        records.cycles = cycles
        if transducers is not None:
            records.transducers = np.asarray(transducers)
            if (used := np.max(records.paths, initial=0) + 1) > len(records.transducers):
                raise InputError(
                    f"{source} uses transducer {used}, and the panel has {len(records.transducers)}"
                )
        records.label_ranges |= {name: np.asarray(span) for name, span in (label_ranges or {}).items()}
        with writing(output, force) as writer:
            write_records(records, _marked(records, healthy), writer, rate, samples, progress)
    return records.notes


def _marked(source: Source, patterns: Sequence[str]) -> Iterator[Record]:
    """With those whose names match a pattern marked as healthy."""
    unused = set(patterns)
    for record in source.records():
        matching = {pattern for pattern in patterns if fnmatch.fnmatch(record.name, pattern)}
        unused -= matching
        if matching and record.healthy is False:
            source.faults.append(
                f"record '{record.name}' is marked as not healthy, and matches '{min(matching)}'"
            )
        elif matching:
            record.healthy = True
        yield record
    source.faults += [f"no record's name matches '{pattern}'" for pattern in sorted(unused)]
