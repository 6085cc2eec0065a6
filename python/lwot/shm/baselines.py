"""Which of a user's records are offered to a model as baselines, and what becomes of each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..data import DataFile, Dataset
from ..errors import InputError
from .detect import changes
from .detect.detector import Detector
from .detect.verdicts import State
from .notes import notes_of, refusal


class Admission(NamedTuple):
    name: str
    state: State  # before it was a baseline
    refusal: str  # empty if the model now holds it


def admitted(
    detector: Detector, data: Dataset, names: list[str], vouched: bool
) -> tuple[Detector, list[Admission]]:
    if len(labelled := data.labelled()):
        raise InputError(f"record {names[labelled[0]]} has labels of damage, so it cannot be a baseline")
    wider, verdicts, is_held = changes.offered(detector, data, names, vouched)
    outcomes = zip(names, verdicts.states, notes_of(detector, verdicts), is_held, strict=True)
    return wider, [
        Admission(name, state, "" if held else refusal(name, state, "; ".join(note)))
        for name, state, note, held in outcomes
    ]


def named_records(files: Mapping[str, DataFile], names: Sequence[str]) -> dict[str, list[int]]:
    """For each file that has any, the rows of these records. A name is RECORD, or DATA/RECORD."""
    places = defaultdict(list)
    for short, file in files.items():
        for row, record in enumerate(file.description.record_names().tolist()):
            places[record].append((short, row))
            places[f"{short}/{record}"].append((short, row))
    rows = defaultdict(list)
    for name in dict.fromkeys(names):
        if not places[name]:
            raise InputError(f"no record is named '{name}': lwot predict lists their names")
        if len(places[name]) > 1:
            raise InputError(
                f"{len(places[name])} records are named '{name}': give DATA/RECORD, or one data set"
            )
        short, row = places[name][0]
        rows[short].append(row)
    return rows


def offer(short: str, file: DataFile, rows: list[int] | None) -> tuple[Dataset, list[str]]:
    """Those records, and their names. By default those marked healthy, or else all that are unlabelled."""
    data = file.description
    if rows is None:
        is_marked = data.healthy is not None and data.healthy.any()
        unlabelled = np.setdiff1d(np.arange(len(file)), data.labelled())
        rows = np.flatnonzero(data.healthy).tolist() if is_marked else unlabelled.tolist()  # type: ignore[arg-type]
    if not rows:
        raise InputError("it has no healthy records: all are labelled as damaged")
    prefix = f"{short}/" if data.names is None else ""  # a bare number would say nothing in the list
    return file[rows], [prefix + name for name in data.record_names()[rows].tolist()]
