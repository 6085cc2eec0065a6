"""Named arrays on disk: one safetensors file, with its settings as JSON in the header. It needs no torch."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from .errors import InputError
from .files import FilePath, atomic, check_format, reading

Arrays = dict[str, NDArray]
Settings = dict[str, Any]
Built = TypeVar("Built")


def save_arrays(arrays: Arrays, settings: Settings, path: FilePath, kind: str, version: int) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format": kind, "version": version, "settings": settings, "sha256": _digest(settings, arrays)}
    with atomic(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays, {"lwot": json.dumps(header, allow_nan=False)}))


def load_arrays(build: Callable[[Settings, Arrays], Built], path: FilePath, kind: str, version: int) -> Built:
    """Whatever goes wrong in `build` names the file too."""
    with reading(path, f"an {kind}"), safetensors.safe_open(path, "np") as file:
        header = json.loads((file.metadata() or {}).get("lwot", "{}"))
        check_format(header.get("format"), header.get("version", 0), kind, version)
        arrays = {name: file.get_tensor(name).copy() for name in file.keys()}  # noqa: SIM118
        if _digest(header["settings"], arrays) != header["sha256"]:
            raise InputError("it is corrupt: its contents do not match its checksum")
        return build(_with_tuples(header["settings"]), arrays)


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def _with_tuples(value: Any) -> Any:
    """JSON made lists of them."""
    if isinstance(value, dict):
        return {key: _with_tuples(entry) for key, entry in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _digest(settings: Settings, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(settings).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
