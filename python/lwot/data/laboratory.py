"""From a laboratory's files to a data set, or to a draft of their manifest."""

import csv
import fnmatch
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..files import FilePath, as_text
from ..outputs import check_output, new_output
from ..parts import Progress
from .draft_file import DRAFT
from .importing import Record, Source, write_records
from .manifest import Manifest
from .manifest_rows import OPTIONAL, REQUIRED
from .public import public_source
from .readers import Files
from .storage import DATA_SET, writing
from .units import show_hertz


def import_data(
    source: FilePath,
    output: FilePath,
    *,
    frequency: float | None = None,
    cycles: float | None = None,
    rate: float | None = None,
    healthy: Sequence[str] = (),
    transducers: ArrayLike | None = None,
    label_ranges: dict[str, ArrayLike] | None = None,
    progress: Progress | None = None,
    force: bool = False,
) -> list[str]:
    """Writes the data set of a manifest, or of a public set's folder or zip. Returns notes for the user.

    `frequency` chooses or states the burst's, and `rate` resamples; both are in Hz. `cycles` is the
    burst's length. Records whose names match a pattern in `healthy` are marked so. `transducers`
    and `label_ranges` are in metres. Without `force`, `output` replaces only a data set that lwot wrote.
    """
    path = Path(source)
    if Path(output).suffix.lower() in (".npz", ".csv"):
        raise InputError(f"cannot write {output}: an import writes HDF5, so name it .h5")
    if cycles is not None and not 0 < cycles < math.inf:
        raise InputError(f"expected a positive number of cycles, got {cycles:g}")
    with Files() as files:
        is_public = path.is_dir() or path.suffix.lower() == ".zip"
        records = public_source(path, files, frequency) if is_public else Manifest(path, files, frequency)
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
            write_records(records, _marked(records, healthy), writer, rate, progress)
    return records.notes


def _marked(source: Source, patterns: Sequence[str]) -> Iterator[Record]:
    unused = set(patterns)
    for record in source.records():
        matching = {pattern for pattern in patterns if fnmatch.fnmatch(record.name, pattern)}
        if matching and record.labels:
            source.faults.append(f"record '{record.name}' has labels of damage, so it cannot be healthy")
        record.healthy, unused = record.healthy or bool(matching), unused - matching
        yield record
    source.faults += [f"no record's name matches '{pattern}'" for pattern in sorted(unused)]


def draft_manifest(folder: FilePath, output: FilePath, *, force: bool = False) -> list[str]:
    """Writes a row for each channel of each file that can be read. Returns why the others cannot."""
    check_output(output, DRAFT, folder, force=force)
    rows, skipped, folder = [], [], Path(folder)
    with Files() as files:
        for path in files.under(folder):
            try:
                with files.open(path) as recording:
                    names = [channel.name for channel in recording.channels]
                    file = os.path.relpath(path, Path(output).parent).replace(os.sep, "/")
                    record = (
                        (path.relative_to(folder) if path != folder else Path(path.name))
                        .with_suffix("")
                        .as_posix()
                    )
                    for number, channel in enumerate(recording.channels, 1):
                        is_clear = names.count(channel.name) == 1 and (
                            not channel.name.isdigit() or channel.name == str(number)
                        )
                        rate = channel.clock.rate and show_hertz(channel.clock.rate)
                        cells = {
                            "file": file,
                            "channel": channel.name if is_clear else f"#{number}",
                            "record": record,
                        }
                        rows.append(
                            {key: as_text(cell) for key, cell in cells.items()}
                            | {"# in the file": f"{channel.samples} samples, {rate or 'no rate'}"}
                        )
            except InputError as error:
                skipped.append(f"Skipped {path}: {error}")
    if not rows:
        raise InputError(
            f"{folder} has no file that lwot can read" + "".join(f". {own}" for own in skipped[:1])
        )
    with (
        new_output(output, DRAFT, force) as temporary,
        temporary.open("w", newline="", encoding="utf-8-sig") as stream,
    ):
        writer = csv.DictWriter(stream, [*REQUIRED, *OPTIONAL, "x [mm]", "y [mm]", "# in the file"])
        writer.writeheader()
        writer.writerows(rows)
    return skipped
