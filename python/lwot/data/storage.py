"""Data sets on disk: lwot's versioned HDF5, and NumPy's .npz with the same keys."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import FilePath, atomic, check_format, reading
from .dataset import FIELDS, REQUIRED, Dataset

KIND, VERSION = "lwot data set", 1


def load(path: FilePath) -> Dataset:
    """Reads a .h5 or .npz data set. Nothing in the file is run."""
    with reading(path, "a .h5 or .npz data set"):
        if Path(path).suffix.lower() == ".npz":
            if not zipfile.is_zipfile(path):
                raise InputError("it is cut short, or is not a .npz file")
            with np.load(path, allow_pickle=False) as arrays:
                return _from_arrays(arrays)
        import h5py

        with h5py.File(path, "r") as file:
            check_format(file.attrs.get("format"), file.attrs.get("version", 0), KIND, VERSION)
            return _from_arrays(file)


def save(data: Dataset, path: FilePath) -> None:
    """Writes HDF5, or NumPy's format if the name ends in .npz."""
    arrays = {name: getattr(data, name) for name in FIELDS if getattr(data, name) is not None}
    with atomic(path) as temporary:
        if Path(path).suffix.lower() == ".npz":
            with temporary.open("wb") as stream:
                np.savez(stream, **arrays)
            return
        import h5py

        with h5py.File(temporary, "w") as file:
            file.attrs.update(format=KIND, version=VERSION)
            for name, value in arrays.items():
                # A checksum on the records, in which a changed byte would otherwise go unseen.
                checked = {"chunks": (1, *value.shape[1:]), "fletcher32": True} if np.ndim(value) == 3 else {}
                file.create_dataset(name, data=value, **checked)


def _from_arrays(arrays: Mapping[str, Any]) -> Dataset:
    keys = {key.lower(): key for key in arrays}
    if len(keys) < len(arrays):
        raise InputError(f"some of its keys differ only in case: {', '.join(arrays)}")
    if missing := [name for name in REQUIRED if name not in keys]:
        raise InputError(f"it has no {' or '.join(missing)}; its keys are: {', '.join(arrays) or 'none'}")
    return Dataset(**{name: arrays[keys[name]][()] for name in FIELDS if name in keys})
