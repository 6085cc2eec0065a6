"""Sorts a file's tree of named values into signals, times and fields, and finds which apply to a signal."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..units import scale_of, split_unit
from .channel import LEAST_SIGNAL, MOST_SAMPLES, plain_name
from .fields import Field, Header, Meaning, field_of, keep, meaning_of
from .times import names_time, rises

Place = tuple[str, ...]  # the names of its groups, and then its own

_RATES = (Meaning.RATE, Meaning.STEP, Meaning.X_STEP)
_UNIT_OF_SIBLING = re.compile(r"(.+?)_?units?", re.IGNORECASE)
_POSITION_NAME = re.compile(r"[xyz](axis|values?|pos|positions?|coords?)?")
_MOST_FIELD_VALUES = 256  # one for each channel


@dataclass(frozen=True, eq=False)
class TimeVector:
    name: str
    values: NDArray
    unit: str | None


class Scopes:
    """What a group states applies to all that lies below it. A group with no signal, such as a struct of
    settings, lends its rate and its times to the nearest one above it that has signals."""

    def __init__(self, entries: Mapping[Place, Any], attributes: Mapping[Place, Any]) -> None:
        """An entry is text, or has `shape`, `dtype` and indexing. An attribute is never a signal."""
        self.signals: dict[Place, Any] = {}
        self._fields: dict[Place, list[Field]] = defaultdict(list)
        self._times: dict[Place, list[TimeVector]] = defaultdict(list)
        self._lenders: dict[Place, list[Place]] = defaultdict(list)
        self._units = _units({**entries, **attributes})
        for place, entry in entries.items():
            self._sort(place, entry)
        for place, value in attributes.items():
            if place[:-1] not in entries or place[:-1] in self.signals:
                self._add_field(place, value)
        for fields in self._fields.values():
            fields.sort(key=lambda field: field.meaning is not Meaning.RATE)
        self._find_lenders()

    def unit_of(self, place: Place) -> str | None:
        """From its own attribute, a value beside it such as time_unit, or the end of its name."""
        return self._units.get(_key(place)) or split_unit(_own_name(place))[1]

    def headers_of(self, place: Place) -> list[Header]:
        """One, unless several groups of settings each offer a rate."""
        fields: list[Field] = []
        lenders: list[Place] = []
        has_rate = False
        for group in _groups_above(place):
            stated = self._fields.get(group, [])
            fields += [field for field in stated if not (lenders and field.meaning in _RATES)]
            has_rate = has_rate or _states_rate(stated)
            if not has_rate:
                lenders = [
                    lender for lender in self._lenders.get(group, []) if _states_rate(self._fields[lender])
                ]
                has_rate = bool(lenders)
        offers = dict.fromkeys(tuple(self._fields[lender]) for lender in lenders)
        return [Header((*fields, *offer)) for offer in offers or [()]]

    def times_of(self, place: Place) -> Iterator[list[TimeVector]]:
        """The vectors of each group that could time it, nearest first."""
        for group in _groups_above(place):
            yield self._times.get(group, [])
            yield [
                vector for lender in self._lenders.get(group, []) for vector in self._times.get(lender, [])
            ]

    def _sort(self, place: Place, entry: Any) -> None:
        size = 1 if isinstance(entry, str) else math.prod(entry.shape)
        if size == 1:
            self._add_field(place, entry)
        if size <= 1 or entry.dtype.kind not in "iuf":
            return
        name = split_unit(_own_name(place))[0]
        unit = self.unit_of(place)
        if size == max(entry.shape) <= MOST_SAMPLES:
            is_time = bool(scale_of(unit, "time")) or (names_time(name) and not scale_of(unit, "voltage"))
            is_position = _POSITION_NAME.fullmatch(plain_name(name))
            if (is_time or is_position) and rises(values := np.ravel(entry[()])):
                if is_time:
                    self._times[_group_of(place)].append(TimeVector(name, values, unit))
                else:
                    self._keep(_group_of(place), Field(name))
                return
            if size <= _MOST_FIELD_VALUES and meaning_of(name) in (*_RATES, Meaning.START):
                self._add_field(place, entry)
                return
        elif size <= MOST_SAMPLES and _is_matrix_of_times(name, entry):
            self._add_times_of_each_channel(place, name, entry, unit)
            return
        self.signals[place] = entry

    def _add_times_of_each_channel(self, place: Place, name: str, entry: Any, unit: str | None) -> None:
        """They time the signals only if they are all alike."""
        vectors = _along_longest_axis(entry)
        if (vectors == vectors[0]).all():
            self._times[_group_of(place)].append(TimeVector(name, vectors[0], unit))
        else:
            self._keep(_group_of(place), Field(name))

    def _add_field(self, place: Place, entry: Any) -> None:
        name = _own_name(place)
        is_number = not isinstance(entry, str) and entry.dtype.kind in "iuf"
        meaning = meaning_of(name)
        if meaning is None:
            if is_number:
                self._keep(_group_of(place), Field(name))
        elif isinstance(entry, str):
            self._keep(_group_of(place), field_of(name, [entry]))
        elif is_number and math.prod(entry.shape) <= _MOST_FIELD_VALUES:
            numbers = np.ravel(entry[()]).tolist()
            self._keep(_group_of(place), field_of(name, numbers, self._units.get(_key(place))))

    def _keep(self, group: Place, field: Field) -> None:
        keep(self._fields[group], field)

    def _find_lenders(self) -> None:
        lengths = {place: max(signal.shape) for place, signal in self.signals.items()}
        least = min(LEAST_SIGNAL, max(lengths.values(), default=0))
        with_signals: set[Place] = {()}
        for place, length in lengths.items():
            if length >= least:
                with_signals.update(_groups_above(place))
        for group in dict.fromkeys([*self._fields, *self._times]):
            if group in with_signals or group in self.signals:
                continue
            host = next(
                group[:depth] for depth in reversed(range(len(group))) if group[:depth] in with_signals
            )
            if group in self._times or _states_rate(self._fields[group]):
                self._lenders[host].append(group)
            else:
                for field in self._fields[group]:
                    if not field.texts:
                        self._keep(host, Field("/".join((*group, field.name))))


def _is_matrix_of_times(name: str, entry: Any) -> bool:
    """Unlike one named time_series, say, whose first column alone is time."""
    if not names_time(name):
        return False
    longest = np.argmax(entry.shape)
    last = tuple(slice(None) if axis == longest else size - 1 for axis, size in enumerate(entry.shape))
    return rises(entry[last]) and all(map(rises, _along_longest_axis(entry)))


def _along_longest_axis(entry: Any) -> NDArray:
    return np.moveaxis(entry[()], np.argmax(entry.shape), -1).reshape(-1, max(entry.shape))


def _states_rate(fields: list[Field]) -> bool:
    return any(field.meaning in _RATES for field in fields)


def _units(values: Mapping[Place, Any]) -> dict[tuple[Place, str], str]:
    units = {}
    for place, value in values.items():
        if not isinstance(value, str) or not value.strip():
            continue
        if plain_name(place[-1]) in ("unit", "units", "unitstring") and len(place) > 1:
            units[_key(place[:-1])] = value.partition(" since ")[0]  # netCDF's times count from a date
        elif sibling := _UNIT_OF_SIBLING.fullmatch(place[-1]):
            units[_key((*place[:-1], sibling[1]))] = value
    return units


def _key(place: Place) -> tuple[Place, str]:
    return place[:-1], place[-1].casefold()


def _is_in_cell(place: Place) -> bool:
    return len(place) > 1 and place[-1].isdigit()


def _own_name(place: Place) -> str:
    """An element of a cell array goes by the array's name."""
    return place[-2] if _is_in_cell(place) else place[-1]


def _group_of(place: Place) -> Place:
    """The elements t{2} and v{2} of two cell arrays belong together, as s(2).t and s(2).v do."""
    return (*place[:-2], "{" + place[-1] + "}") if _is_in_cell(place) else place[:-1]


def _groups_above(place: Place) -> list[Place]:
    """Nearest first, starting with the signal itself, which holds its attributes."""
    groups = [place[:depth] for depth in reversed(range(len(place) + 1))]
    if _is_in_cell(place):
        groups.insert(1, _group_of(place))
    return groups
