"""A structure's records, checked once so that the rest of lwot can trust them."""

import hashlib
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from .quality import Fault

REQUIRED = ("signals", "paths", "sampling_rate")
PER_RECORD = ("signals", "labels", "healthy", "names", "times", "temperatures", "noise", "faults")
PER_BASELINE = ("baselines", "baseline_temperatures")
FIELDS = (
    "paths",
    "sampling_rate",
    "frequency",
    "cycles",
    "label_names",
    "label_ranges",
    "label_units",
    "transducers",
    *PER_RECORD,
    *PER_BASELINE,
)

_MOST_CELSIUS = 220  # either side of 0
_MOST_KELVIN = 500


class Dataset:
    """Pitch-catch records of one structure. docs/formats.md describes each field."""

    signals: NDArray[np.float32]  # (records, paths, samples)
    baselines: NDArray[np.float32] | None  # (1 or records, paths, samples)
    paths: NDArray[np.int64]  # (paths, 2): actuator and sensor, from 0
    sampling_rate: float  # Hz
    frequency: float | None  # Hz
    cycles: float | None  # the burst's length
    labels: NDArray[np.float64] | None  # (records, labels); a row of NaN is unlabelled
    label_names: tuple[str, ...] | None
    label_ranges: NDArray[np.float64] | None  # (labels, 2)
    transducers: NDArray[np.float64] | None  # (transducers, 2), metres
    healthy: NDArray[np.bool_] | None  # (records,)
    temperatures: NDArray[np.float64] | None  # (records,), °C; NaN where unknown
    baseline_temperatures: NDArray[np.float64] | None  # likewise, for each baseline
    label_units: tuple[str, ...] | None  # in which to show the labels; lengths are held in metres
    names: NDArray[np.str_] | None  # (records,)
    times: NDArray[np.datetime64] | None  # (records,); NaT where unknown
    noise: NDArray[np.float32] | None  # (records, paths): RMS, from the spread of repeats; NaN where unknown
    faults: NDArray[np.int8] | None  # (records, paths): each a Fault, found before resampling hid it

    def __init__(
        self,
        signals: ArrayLike,
        baselines: ArrayLike | None,
        paths: ArrayLike,
        sampling_rate: ArrayLike,
        frequency: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        label_names: ArrayLike | None = None,
        label_ranges: ArrayLike | None = None,
        transducers: ArrayLike | None = None,
        healthy: ArrayLike | None = None,
        temperatures: ArrayLike | None = None,
        baseline_temperatures: ArrayLike | None = None,
        label_units: ArrayLike | None = None,
        names: ArrayLike | None = None,
        times: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        faults: ArrayLike | None = None,
        cycles: ArrayLike | None = None,
    ) -> None:
        self.signals = _array("signals", signals, np.float32, "records", "paths", "samples")
        records, path_count, samples = self.signals.shape
        if not self.signals.size:
            raise InputError(
                f"signals is empty: it has {records} records, {path_count} paths and {samples} samples"
            )
        self.baselines = None if baselines is None else _baselines(baselines, self.signals.shape)
        self.paths = _paths(paths, path_count)
        self.sampling_rate = _positive("sampling_rate", sampling_rate, "Hz")
        self.frequency = None if frequency is None else _positive("frequency", frequency, "Hz")
        if self.frequency and 2 * self.frequency > self.sampling_rate:
            raise InputError(
                f"frequency ({self.frequency:g} Hz) is over half of sampling_rate ({self.sampling_rate:g} Hz)"
            )
        self.cycles = None if cycles is None else _positive("cycles", cycles, "cycles")

        self.labels = None if labels is None else _labels(labels, records)
        count = "labels" if self.labels is None else self.labels.shape[1]
        if label_names is None and isinstance(count, int):
            label_names = [f"label_{i}" for i in range(count)]
        self.label_names = None if label_names is None else _names(label_names, count)
        self.label_ranges = None if label_ranges is None else _ranges(label_ranges, count, self)

        self.transducers = self.healthy = None
        if transducers is not None:
            self.transducers = _array("transducers", transducers, np.float64, "transducers", 2)
            if self.paths.max() >= len(self.transducers):
                raise InputError(
                    f"paths uses transducer {self.paths.max()}, but there are {len(self.transducers)}, "
                    "counted from 0"
                )
        if healthy is not None:
            flags = _array("healthy", healthy, np.float64, records)
            if not np.isin(flags, (0, 1)).all():
                raise InputError("healthy must hold only true and false")
            self.healthy = flags.astype(np.bool_)
        self.temperatures = _celsius("temperatures", temperatures, records)
        count_of_baselines = 0 if self.baselines is None else len(self.baselines)
        self.baseline_temperatures = _celsius(
            "baseline_temperatures", baseline_temperatures, count_of_baselines
        )

        self.label_units = (
            None if label_units is None else tuple(_texts("label_units", label_units, count).tolist())
        )
        self.names = None if names is None else _texts("names", names, records)
        self.times = None if times is None else _times(times, records)
        self.noise = (
            None if noise is None else _array("noise", noise, np.float32, records, path_count, finite=False)
        )
        self.faults = None if faults is None else _array("faults", faults, np.int8, records, path_count)
        if self.faults is not None and not 0 <= self.faults.min() <= self.faults.max() <= max(Fault):
            raise InputError(f"expected faults to hold codes from 0 to {max(Fault):d}")

    def __len__(self) -> int:
        return len(self.signals)

    def __repr__(self) -> str:
        records, paths, samples = self.signals.shape
        labelled = len(self.labelled())
        return f"<Dataset: {records} records ({labelled} labelled), {paths} paths, {samples} samples>"

    def __getitem__(self, records: int | slice | ArrayLike) -> "Dataset":
        """Some of the records, with their baselines and labels."""
        chosen = np.atleast_1d(np.arange(len(self))[records])  # type: ignore[index]
        fields = {name: getattr(self, name) for name in FIELDS}
        for name in PER_RECORD + PER_BASELINE:
            if fields[name] is not None and len(fields[name]) == len(self):
                fields[name] = fields[name][chosen]
        return Dataset(**fields)

    def labelled(self) -> NDArray[np.intp]:
        """The numbers of the records that have labels."""
        return np.arange(0) if self.labels is None else np.flatnonzero(~np.isnan(self.labels[:, 0]))

    def checksum(self) -> str:
        digest = hashlib.sha256()
        for name, value in vars(self).items():
            digest.update(name.encode())
            digest.update(
                np.ascontiguousarray(value).view(np.uint8).data
                if isinstance(value, np.ndarray)
                else repr(value).encode()
            )
        return digest.hexdigest()

    def changed(self, **fields: Any) -> "Dataset":
        return Dataset(**vars(self) | fields)

    def samples_per_cycle(self) -> float | None:
        return self.frequency and self.sampling_rate / self.frequency

    def record_names(self) -> NDArray[np.str_]:
        """By default their numbers, from 0."""
        return np.arange(len(self)).astype(str) if self.names is None else self.names

    def path_name(self, row: int) -> str:
        """With transducers from 1, as in a manifest or a panel file."""
        return "{} → {}".format(*self.paths[row] + 1)

    def units(self) -> tuple[str, ...]:
        return self.label_units or tuple(
            "m" if name.casefold() in ("x", "y") else "" for name in self.label_names or ()
        )

    def positions(self) -> NDArray[np.float64] | None:
        """The labels x and y, if there are both."""
        names = [name.casefold() for name in self.label_names or ()]
        has_both = self.labels is not None and {"x", "y"} <= set(names)
        return self.labels[:, [names.index("x"), names.index("y")]] if has_both else None  # type: ignore[index]

    def required_baselines(self) -> NDArray[np.float32]:
        if self.baselines is None:
            raise InputError(
                f"{self} has no baselines: mark some of its records as healthy when you import it"
            )
        return self.baselines


def _baselines(value: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float32]:
    stacked = np.asarray(value)[None] if np.ndim(value) == 2 else value
    baselines = _array("baselines", stacked, np.float32, f"1 or {shape[0]}", *shape[1:])
    if len(baselines) not in (1, shape[0]):
        raise InputError(f"expected 1 baseline, or {shape[0]} (one for each record), got {len(baselines)}")
    return baselines


def _texts(name: str, value: ArrayLike, count: int | str) -> NDArray[np.str_]:
    array = np.ravel(value)
    if isinstance(count, int) and len(array) != count:
        raise InputError(f"expected {count} {name}, got {len(array)}")
    if array.dtype.kind == "U":
        return array
    return np.array([text.decode() if isinstance(text, bytes) else str(text) for text in array.tolist()], str)


def _times(value: ArrayLike, count: int) -> NDArray[np.datetime64]:
    times = np.ravel(value)
    with suppress(ValueError):
        if len(times) == count and times.dtype.kind in "MOSU":
            return times.astype("datetime64[ms]")
    raise InputError(f"expected {count} times such as 2024-12-31T14:00, got {len(times)}, from {times[:1]}")


def _array(name: str, value: ArrayLike, dtype: type, *shape: int | str, finite: bool = True) -> NDArray:
    """A named size in `shape` may be anything."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected {name} to hold real numbers, got {array.dtype}")
    if array.ndim != len(shape) or any(
        isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True)
    ):
        raise InputError(f"expected {name} to have shape ({', '.join(map(str, shape))}), got {array.shape}")
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype)
    # The extremes show any NaN or infinity, with no second array.
    if finite and not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        where = [int(i) for i in np.unravel_index(np.isfinite(array).argmin(), array.shape)]
        raise InputError(f"{name}{where} is {array[tuple(where)]}, where a finite number was expected")
    return array


def _positive(name: str, value: ArrayLike, unit: str) -> float:
    number = float(_array(name, np.ravel(value), np.float64, 1)[0])
    if number <= 0:
        raise InputError(f"expected {name} to be a positive number of {unit}, got {number:g}")
    return number


def _celsius(name: str, value: ArrayLike | None, count: int) -> NDArray[np.float64] | None:
    if value is None:
        return None
    celsius = _array(name, np.ravel(value), np.float64, count, finite=False)
    if _are_kelvin(celsius):
        raise InputError(f"{name} has {celsius[_could_be_kelvin(celsius)][0]:g}: expected °C, not kelvin")
    for wrong in celsius[are_no_readings(celsius)][:1]:
        raise InputError(f"{name} has {wrong:g}: expected °C, or NaN where it is unknown")
    return celsius


def are_no_readings(celsius: NDArray) -> NDArray[np.bool_]:
    """Which temperatures are a logger's mark, such as -999, or a glitch. None are, if they are in kelvin."""
    return (np.abs(celsius) > _MOST_CELSIUS) & (not _are_kelvin(celsius))


def _are_kelvin(temperatures: NDArray) -> bool:
    could_be_celsius = np.abs(temperatures) <= _MOST_CELSIUS
    return bool(_could_be_kelvin(temperatures).sum() > could_be_celsius.sum())


def _could_be_kelvin(temperatures: NDArray) -> NDArray[np.bool_]:
    return (temperatures > _MOST_CELSIUS) & (temperatures <= _MOST_KELVIN)


def _paths(value: ArrayLike, count: int) -> NDArray[np.int64]:
    paths = _array("paths", value, np.float64, count, 2)
    if ((paths < 0) | (paths > 2**31) | (paths % 1 != 0)).any():
        raise InputError("paths must hold transducers' numbers, which are whole and count from 0")
    distinct, repeats = np.unique(paths.astype(np.int64), axis=0, return_counts=True)
    if repeats.max() > 1:
        raise InputError(f"paths lists {distinct[repeats.argmax()].tolist()} more than once")
    return paths.astype(np.int64)


def _labels(value: ArrayLike, records: int) -> NDArray[np.float64]:
    column = np.asarray(value)[:, None] if np.ndim(value) == 1 else value
    labels = _array("labels", column, np.float64, records, "labels", finite=False)
    if not labels.size:
        raise InputError("labels has no columns: leave it out for unlabelled records")
    broken = ~(np.isfinite(labels).all(1) | np.isnan(labels).all(1))
    if broken.any():
        record = broken.argmax()
        raise InputError(
            f"record {record} has the labels {labels[record].tolist()}: give all of them, or all NaN"
        )
    return labels


def _names(value: ArrayLike, count: int | str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in _texts("label_names", value, count).tolist())
    if len({name.casefold() for name in names if name}) < len(names):
        raise InputError(f"label_names must differ, and none may be empty: got {list(names)}")
    return names


def _ranges(value: ArrayLike, count: int | str, data: Dataset) -> NDArray[np.float64]:
    ranges = _array("label_ranges", np.atleast_2d(np.asarray(value)), np.float64, count, 2)
    low, high = ranges.T
    if (low > high).any():
        raise InputError(f"each row of label_ranges must be (lowest, highest): got {ranges.tolist()}")
    if data.labels is not None and data.label_names:
        slack = 1e-6 * np.abs(ranges).max(1)  # for labels that were stored as float32
        for record, label in np.argwhere((data.labels < low - slack) | (data.labels > high + slack))[:1]:
            raise InputError(
                f"record {record} has {data.label_names[label]} = {data.labels[record, label]:g}, "
                f"outside its label_ranges {ranges[label].tolist()}: are they in the same unit?"
            )
    return ranges
