"""The paths and samples that several data sets, or a data set and a model, have in common."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..data import Dataset, Fault
from ..data.quality import faults_of
from ..errors import InputError

_MOST_NAMED = 6  # paths, in one message


@dataclass(frozen=True)
class Window:
    paths: tuple[tuple[int, ...], ...]  # sorted, so that their order in a file never matters
    samples: int
    sampling_rate: float

    @classmethod
    def common(cls, *datasets: Dataset) -> "Window":
        """Every path, which each data set must have, for as long as the shortest lasts."""
        paths = sorted({tuple(path) for data in datasets for path in data.paths.tolist()})
        window = cls(tuple(paths), min(data.signals.shape[2] for data in datasets), datasets[0].sampling_rate)
        for data in datasets:
            window.rows_in(data)
        return window

    def rows_in(self, data: Dataset) -> list[int]:
        """Where the window's paths lie in `data`, which must cover the window."""
        if not math.isclose(data.sampling_rate, self.sampling_rate, rel_tol=1e-6):
            raise InputError(
                f"the sampling rates differ: expected {self.sampling_rate:.10g} Hz, "
                f"got {data.sampling_rate:.10g} Hz"
            )
        if data.signals.shape[2] < self.samples:
            raise InputError(
                f"expected records of at least {self.samples} samples, got {data.signals.shape[2]}"
            )
        return rows_of(self.paths, data)

    def cut(self, data: Dataset, records: NDArray[np.float32]) -> NDArray[np.float32]:
        """The window of some of `data`'s signals or baselines."""
        return records[:, self.rows_in(data), : self.samples]

    def dead_paths(self, data: Dataset) -> list[str]:
        """For each record, a note on the first path where it or its baseline is flat, or an empty one."""
        rows = self.rows_in(data)
        flat_signals, flat_baselines = (
            faults_of(records[..., : self.samples])[:, rows] == Fault.DEAD
            for records in (data.signals, data.required_baselines())
        )
        flat, notes = flat_signals | flat_baselines, [""] * len(data)
        for record in np.flatnonzero(flat.any(1)):
            notes[record] = f"no signal on the path {list(self.paths[flat[record].argmax()])}"
        return notes


def rows_of(paths: tuple[tuple[int, ...], ...], data: Dataset) -> list[int]:
    """Where these paths lie in `data`, which must have them all."""
    rows = {tuple(path): row for row, path in enumerate(data.paths.tolist())}
    if missing := [f"{path[0] + 1} to {path[1] + 1}" for path in paths if path not in rows]:
        named = ", ".join(missing[:_MOST_NAMED])
        if len(missing) > _MOST_NAMED:
            named += f" and {len(missing) - _MOST_NAMED} more"
        raise InputError(
            f"the paths differ: the data set lacks {len(missing)} of the {len(paths)} needed: {named}"
        )
    return [rows[path] for path in paths]
