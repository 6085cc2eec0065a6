"""Data sets on disk: lwot's versioned HDF5, and NumPy's .npz with the same keys."""

import hashlib
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..files import FilePath, check_format, reading
from ..memory import check_memory
from ..outputs import Kind, WouldBeLost, new_output
from .dataset import FIELDS, PER_RECORD, REQUIRED, Dataset, are_no_readings

KIND, VERSION = "lwot data set", 3

_RECORDS = ("signals", "baselines")
_BATCH_BYTES, _CHUNK_SAMPLES = 2**25, 2**20
_STORED_KEYS = (*FIELDS, "baseline_of")
# A user's own .npz has the same keys as lwot's, so lwot's is marked in the archive's comment.
_NPZ_MARK = KIND.encode()


def _is_earlier_data_set(path: Path) -> bool:
    import h5py

    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if file.attrs.get("format") != KIND:
                return False
            keys = {*file, *file.attrs} - {"format", "version", "sha256"}
    else:
        with zipfile.ZipFile(path) as archive:
            if archive.comment != _NPZ_MARK:
                return False
            keys = {name.removesuffix(".npy") for name in archive.namelist()}
    if added := sorted(keys - set(_STORED_KEYS)):
        raise WouldBeLost(f"it is a data set to which '{added[0]}' has been added")
    return True


DATA_SET = Kind("a data set", (".h5", ".hdf5", ".hdf", ".npz"), _is_earlier_data_set)


class DataFile:
    """A data set that is read some records at a time, so that it may be larger than memory.

    `description` has all but the records themselves: its signals are one sample long, and it has no
    baselines. With `keep_going`, a channel that holds NaN or infinity is read as dead, and a
    temperature such as -999 as unknown. Neither is then an error, and `remarks` tells of the temperatures.
    """

    def __init__(self, path: FilePath, keep_going: bool = False) -> None:
        self.path = path
        self._keep_going = keep_going
        self._whole: Dataset | None = None
        self.remarks: list[str] = []
        with reading(path, "a .h5 or .npz data set"):
            if Path(path).suffix.lower() == ".npz":
                fields = _read_npz(path)
                if keep_going:
                    fields = self._without_marks(_without_non_finite(fields))
                self._whole = Dataset(baselines=fields.pop("baselines", None), **fields)
                self.shape = self._whole.signals.shape
                fields = vars(self._whole).copy()
                self.has_baselines = self._whole.baselines is not None
            else:
                fields = self._read_description()
                if keep_going:
                    fields = self._without_marks(fields)
            self._baseline_temperatures = fields.pop("baseline_temperatures", None)
            stand_in = np.zeros((*self.shape[:2], 1), np.float32)
            fields.update(signals=stand_in, baselines=None)
            self.description = Dataset(**fields)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, records: int | slice | ArrayLike) -> Dataset:
        if self._whole:
            return self._whole[records]
        import h5py

        chosen = np.atleast_1d(np.arange(len(self))[records])  # type: ignore[index]
        fields = vars(self.description).copy()
        fields |= {name: fields[name][chosen] for name in PER_RECORD if fields[name] is not None}
        with reading(self.path, "a .h5 or .npz data set"), h5py.File(self.path, "r") as file:
            holder = "baselines"
            of_chosen = chosen[:0]  # the rows of the holder that are the chosen records' baselines
            temperatures = self._baseline_temperatures
            if self._baseline_of is not None:
                holder = "signals"
                of_chosen = self._baseline_of[chosen]
                temperatures = self.description.temperatures
            elif self.has_baselines:
                of_chosen = chosen % len(file[holder])
            of_chosen = of_chosen[:1] if (of_chosen == of_chosen[:1]).all() else of_chosen
            size = 4 * (len(chosen) + len(of_chosen)) * math.prod(self.shape[1:])
            check_memory(
                size, f"reading {len(chosen):,} of its records", "use fewer, or import at a lower --rate"
            )
            fields["signals"] = _rows(file["signals"], chosen)
            if len(of_chosen):
                fields["baselines"] = _rows(file[holder], of_chosen)
                fields["baseline_temperatures"] = None if temperatures is None else temperatures[of_chosen]
            return Dataset(**_without_non_finite(fields) if self._keep_going else fields)

    def batches(self) -> Iterator[Dataset]:
        size = max(1, _BATCH_BYTES // (4 * math.prod(self.shape[1:])))
        return (self[first : first + size] for first in range(0, len(self), size))

    def _without_marks(self, fields: dict[str, Any]) -> dict[str, Any]:
        """With NaN for each temperature that is no reading."""
        for key, owner in (("temperatures", "record"), ("baseline_temperatures", "baseline")):
            celsius = np.ravel(fields.get(key, []))
            if celsius.dtype.kind not in "iuf":  # Dataset says what is wrong
                continue
            celsius = celsius.astype(np.float64)
            if not len(rows := np.flatnonzero(are_no_readings(celsius))):
                continue
            names = np.ravel(fields.get("names", []) if owner == "record" else [])
            name = names[rows[0]] if len(names) == len(celsius) else rows[0]
            name = name.decode() if isinstance(name, bytes) else name
            others = f" That holds for {len(rows):,} {owner}s in all." if len(rows) > 1 else ""
            self.remarks.append(
                f"{self.path}: the temperature of {owner} {name}, {celsius[rows[0]]:g} °C, is no reading, "
                f"and is taken as unknown.{others}"
            )
            celsius[rows] = np.nan
            fields[key] = celsius
        return fields

    def _read_description(self) -> dict[str, Any]:
        import h5py

        from .readers.arrays import check_is_inside

        with h5py.File(self.path, "r") as file:
            check_format(file.attrs.get("format"), file.attrs.get("version", 0), KIND, VERSION)
            keys = _keys(file, _STORED_KEYS)
            for key in keys.values():
                if not isinstance(file.get(key, getlink=True), h5py.HardLink):
                    raise InputError(f"{key} is a link")
                check_is_inside(file[key])
            self.shape = file["signals"].shape
            small = [name for name in keys if name not in _RECORDS]
            if len(self.shape) != 3 or not math.prod(self.shape):
                raise InputError(
                    f"expected signals to have shape (records, paths, samples), got {self.shape}"
                )
            check_memory(
                4 * math.prod(self.shape[:2]) + sum(file[keys[name]].nbytes for name in small),
                "reading it",
                "it may be corrupt",
            )
            fields = {name: file[keys[name]][()] for name in small}
            if file.attrs["version"] > 1 and file.attrs.get("sha256") != _digest(fields, self.shape):
                raise InputError("it is corrupt: its contents do not match its checksum")
            self._baseline_of = fields.pop("baseline_of", None)
            self.has_baselines = "baselines" in keys or self._baseline_of is not None
            if "baselines" in keys and file["baselines"].shape not in ((1, *self.shape[1:]), self.shape):
                raise InputError(
                    f"its baselines, {file['baselines'].shape}, do not fit its signals, {self.shape}"
                )
        return fields


def load(path: FilePath) -> Dataset:
    """Reads a whole .h5 or .npz data set. Nothing in the file is run."""
    file = DataFile(path)
    return file._whole or file[:]


def save(data: Dataset, path: FilePath, *, force: bool = False) -> None:
    """Writes HDF5, or NumPy's format if the name ends in .npz.

    Without `force`, it replaces only a data set that lwot wrote.
    """
    if Path(path).suffix.lower() == ".npz":
        _write_npz(data, path, force)
        return
    with writing(path, force) as writer:
        for name in _RECORDS:
            if (records := getattr(data, name)) is not None:
                writer.create(name, records.shape)[()] = records
        writer.finish(data, None)


class Writer:
    def __init__(self, file: Any) -> None:
        self._file = file
        self.signals: Any = None

    def create(self, name: str, shape: tuple[int, ...]) -> Any:
        """With a checksum, since a changed byte in a record would otherwise go unseen."""
        samples = min(shape[2], _CHUNK_SAMPLES)
        chunks = 1, max(1, min(shape[1], _CHUNK_SAMPLES // samples)), samples
        return self._file.create_dataset(name, shape, "f4", chunks=chunks, fletcher32=True)

    def put(self, number: int, count: int, record: NDArray) -> None:
        """One of `count` records. A shorter one cuts those before it."""
        if self.signals is None:
            self.signals = self.create("signals", (count, *record.shape))
        elif self.signals.shape[2] > record.shape[1]:
            self.signals.resize(record.shape[1], 2)
        self.signals[number] = record

    def finish(self, data: Dataset, baseline_of: NDArray | None) -> None:
        """Writes all of `data` but its records. `baseline_of` takes each one's baseline from the signals."""
        fields = {}
        for name, value in (vars(data) | {"baseline_of": baseline_of}).items():
            if value is not None and name not in _RECORDS:
                array = np.asarray(value)
                fields[name] = (
                    np.char.encode(array.astype(str), "utf-8") if array.dtype.kind in "UM" else array
                )
                self._file[name] = fields[name]
        self._file.attrs.update(
            format=KIND, version=VERSION, sha256=_digest(fields, self._file["signals"].shape)
        )


@contextmanager
def writing(path: FilePath, force: bool = False) -> Iterator[Writer]:
    import h5py

    # Through a Python file, so that a full disk is an OSError, which HDF5's own driver can turn into a crash.
    with (
        new_output(path, DATA_SET, force) as temporary,
        temporary.open("w+b") as stream,
        h5py.File(stream, "w", rdcc_nbytes=0) as file,
    ):
        yield Writer(file)


def _rows(array: Any, rows: NDArray) -> NDArray:
    if len(rows) and np.array_equal(rows, rows[0] + np.arange(len(rows))):
        return array[rows[0] : rows[-1] + 1]
    result = np.empty((len(rows), *array.shape[1:]), np.float32)
    first_places: dict[int, int] = {}  # so that each row is read once
    for place, row in enumerate(rows.tolist()):
        first = first_places.setdefault(row, place)
        result[place] = array[row] if first == place else result[first]
    return result


def _digest(fields: Mapping[str, Any], shape: tuple[int, ...]) -> str:
    digest = hashlib.sha256(repr(tuple(map(int, shape))).encode())
    for name in sorted(fields):
        digest.update(name.encode() + np.asarray(fields[name]).tobytes())
    return digest.hexdigest()


def _without_non_finite(fields: dict[str, Any]) -> dict[str, Any]:
    for records in map(fields.get, _RECORDS):
        if records is not None and records.dtype.kind == "f" and records.ndim > 1:
            records[~np.isfinite(records).all(-1)] = 0
    return fields


def _write_npz(data: Dataset, path: FilePath, force: bool) -> None:
    with new_output(path, DATA_SET, force) as temporary:
        with temporary.open("wb") as stream:
            np.savez(stream, **{name: value for name, value in vars(data).items() if value is not None})
        with zipfile.ZipFile(temporary, "a") as archive:
            archive.comment = _NPZ_MARK


def _read_npz(path: FilePath) -> dict[str, Any]:
    if not zipfile.is_zipfile(path):
        raise InputError("it is cut short, or is not a .npz file")
    with np.load(path, allow_pickle=False) as arrays:
        check_memory(sum(member.file_size for member in arrays.zip.infolist()), "reading it", "split it")
        return {name: arrays[key] for name, key in _keys(arrays, FIELDS).items()}


def _keys(arrays: Mapping[str, Any], wanted: tuple[str, ...]) -> dict[str, str]:
    """The key of each wanted name that is there, in whatever letter case."""
    keys = {key.lower(): key for key in arrays}
    if len(keys) < len(arrays):
        raise InputError(f"some of its keys differ only in case: {', '.join(arrays)}")
    if missing := [name for name in REQUIRED if name not in keys]:
        raise InputError(f"it has no {' or '.join(missing)}; its keys are: {', '.join(arrays) or 'none'}")
    return {name: keys[name] for name in wanted if name in keys}
