"""Which of a user's records are offered to a model as baselines, and what becomes of each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..data import DataFile, Dataset
from ..errors import InputError
from .detect import learning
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
    wider, verdicts, is_held = learning.offered(detector, data, names, vouched)
    outcomes = zip(names, verdicts.states, notes_of(detector, verdicts), is_held, strict=True)
    return wider, [
        Admission(name, state, "" if held else refusal(name, state, "; ".join(note)))
        for name, state, note, held in outcomes
    ]


def offers(files: Mapping[str, DataFile], accept: Sequence[str]) -> Iterator[tuple[Dataset, list[str]]]:
    """Each file's records that are offered, and their names.

    They are those that `accept` names, as RECORD or DATA/RECORD. With none named, they are those marked healthy,
    or else all that are unlabelled.
    """
    names = {short: file.description.record_names().tolist() for short, file in files.items()}
    named: dict[str, set[int]] = {short: set() for short in files}
    for wanted in accept:
        found = [
            (short, row)
            for short in files
            for row, name in enumerate(names[short])
            if wanted in (name, f"{short}/{name}")
        ]
        if not found:
            raise InputError(f"no record is named '{wanted}': lwot predict lists their names")
        if len(found) > 1:
            raise InputError(f"{len(found)} records are named '{wanted}': give DATA/RECORD, or one data set")
        named[found[0][0]].add(found[0][1])
    for short, file in files.items():
        rows = sorted(named[short]) if accept else _by_default(file)
        if rows:
            prefix = f"{short}/" if file.description.names is None else ""
            yield file[rows], [prefix + names[short][row] for row in rows]


def _by_default(file: DataFile) -> list[int]:
    marked = file.description.healthy
    if marked is not None and marked.any():
        return np.flatnonzero(marked).tolist()
    unlabelled = np.setdiff1d(np.arange(len(file)), file.description.labelled())
    if not len(unlabelled):
        raise InputError(f"{file.path} has no healthy records: all are labelled as damaged")
    return unlabelled.tolist()
