"""The model's memory: its baselines, where each came from, and a log of what was added and removed."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...data import Dataset
from .envelopes import Band, Waves, joined

MOST_BASELINES = 512
VISIT = np.timedelta64(1, "h")  # records that follow each other within it are of one visit


class Origin(str, Enum):
    TRAINING = "training"
    ACCEPTED = "accepted"  # the user vouched for it by name
    JUDGED = "judged healthy"
    VERSION_2 = "a model of version 2"  # which kept no origins


class Baseline(NamedTuple):
    id: str
    name: str
    time: str  # ISO 8601, or NaT
    origin: Origin


class Action(str, Enum):
    ADDED = "added"
    LEFT_OUT = "left out"  # of training, as unlike the others
    REMOVED = "removed"
    THINNED = "thinned out"  # of a full pool


class Change(NamedTuple):
    when: str  # UTC; empty in training, so that the same data gives the same file
    action: Action
    id: str
    name: str
    state: str = ""  # that the record was in


@dataclass(frozen=True)
class Pool:
    waves: Waves
    baselines: tuple[Baseline, ...]
    log: tuple[Change, ...] = ()

    @classmethod
    def of_signals(cls, band: Band, data: Dataset, names: Sequence[str], origin: Origin) -> "Pool":
        times = ["NaT"] * len(data) if data.times is None else data.times.astype(str).tolist()
        entries = zip(map(id_of, data.signals), names, times, strict=True)
        return cls(band.signals(data), tuple(Baseline(*entry, origin) for entry in entries))

    @classmethod
    def of_baselines(cls, band: Band, data: Dataset) -> "Pool":
        waves, records = band.baselines(data), data.required_baselines()
        assert waves
        names = [f"baseline of {name}" for name in data.record_names()] if len(records) > 1 else ["baseline"]
        entries = zip(map(id_of, records), names, strict=True)
        return cls(waves, tuple(Baseline(*entry, "NaT", Origin.TRAINING) for entry in entries))

    def __len__(self) -> int:
        return len(self.baselines)

    @property
    def ids(self) -> list[str]:
        return [baseline.id for baseline in self.baselines]

    def of_origin(self, origin: Origin) -> NDArray[np.bool_]:
        return np.array([baseline.origin is origin for baseline in self.baselines], bool)

    def take(self, rows: NDArray) -> "Pool":
        rows = np.arange(len(self))[rows]
        return Pool(self.waves.take(rows), tuple(self.baselines[row] for row in rows), self.log)

    def joined(self, other: "Pool") -> "Pool":
        """Each record once, as it first comes."""
        whole = Pool(joined(self.waves, other.waves), self.baselines + other.baselines, self.log + other.log)
        return whole.distinct()

    def distinct(self) -> "Pool":
        return self.take(np.sort(np.unique(self.ids, return_index=True)[1]))

    def without(self, rows: NDArray, action: Action, when: str) -> "Pool":
        gone = self.take(rows).baselines
        kept = self.take(np.setdiff1d(np.arange(len(self)), np.arange(len(self))[rows]))
        changes = tuple(Change(when, action, baseline.id, baseline.name) for baseline in gone)
        return Pool(kept.waves, kept.baselines, self.log + changes)

    def times(self) -> NDArray[np.datetime64]:
        return np.array([baseline.time for baseline in self.baselines], "datetime64[ms]")

    def visits(self) -> NDArray[np.intp]:
        """Each baseline's visit, numbered in order of time. One with no time cannot claim a visit of its own,
        so it is of the first."""
        times = self.times()
        order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnat(times))]
        visits = np.zeros(len(self), np.intp)
        visits[order[1:]] = np.cumsum(np.diff(times[order]) > VISIT)
        return visits


def id_of(record: NDArray) -> str:
    """The same record has the same id in every model."""
    return hashlib.sha256(np.ascontiguousarray(record).tobytes()).hexdigest()[:10]
