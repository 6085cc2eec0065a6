"""How a monitor was made, for its report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata

import numpy as np

from ..data import Dataset
from .job import Job


@dataclass(frozen=True)
class Provenance:
    seed: int
    versions: dict[str, str]
    data: dict[str, str]  # each data set's size and checksum
    notes: tuple[str, ...]
    twin_fit: float | None  # the correlation of the calibrated twin with a healthy record
    transducers: tuple[tuple[float, ...], ...] | None
    teacher: str | None = None  # "twin", "source" or "target"
    validation: dict[str, float] = field(
        default_factory=dict
    )  # the held-out MSE of each method that was tried

    @classmethod
    def of(
        cls, job: Job, notes: Sequence[str], twin_fit: float | None, transducers: np.ndarray | None
    ) -> "Provenance":
        versions = {name: metadata.version(name) for name in ("lwot", "torch", "numpy")}
        data = {
            name: fingerprint(own)
            for name, own in (("source", job.source), ("target", job.target))
            if own is not None
        }
        places = None if transducers is None else tuple(map(tuple, transducers.tolist()))
        return cls(int(job.seed), versions, data, tuple(dict.fromkeys(notes)), twin_fit, places)


def fingerprint(data: Dataset) -> str:
    return f"{len(data)} records, {len(data.labelled())} labelled, SHA-256 {data.checksum()[:12]}"
