"""Named arrays on disk: one safetensors file, with its settings as JSON in the header. It needs no torch."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from .errors import InputError
from .files import FilePath, check_format, reading
from .outputs import Kind, WouldBeLost, new_output

Arrays = dict[str, NDArray]
Settings = dict[str, Any]
Built = TypeVar("Built")


def array_file_kind(
    format_name: str, version: int, check_settings: Callable[[Settings], None] | None = None
) -> Kind:
    """`check_settings` raises WouldBeLost for those of a file that is to be kept."""

    def recognises(path: Path) -> bool:
        with safetensors.safe_open(path, "np") as file:
            header = _header_of(file)
        if header.get("format") != format_name:
            return False
        if header["version"] > version:
            raise WouldBeLost("a newer lwot wrote it, and this one cannot tell what it holds")
        if check_settings:
            check_settings(header["settings"])
        return True

    return Kind(f"a {format_name.removeprefix('lwot ')}", (".safetensors",), recognises)


def save_arrays(
    arrays: Arrays,
    settings: Settings,
    path: FilePath,
    format_name: str,
    version: int,
    force: bool = False,
    kind: Kind | None = None,
) -> None:
    """`kind` says which files may be replaced: by default, any of this format."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    digest = _digest(settings, arrays)
    header = {"format": format_name, "version": version, "settings": settings, "sha256": digest}
    with new_output(path, kind or array_file_kind(format_name, version), force) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays, {"lwot": json.dumps(header, allow_nan=False)}))


def load_arrays(
    build: Callable[[Settings, Arrays], Built], path: FilePath, format_name: str, version: int
) -> Built:
    """Whatever goes wrong in `build` names the file too."""
    with reading(path, f"an {format_name}"), safetensors.safe_open(path, "np") as file:
        header = _header_of(file)
        check_format(header.get("format"), header.get("version", 0), format_name, version)
        arrays = {name: file.get_tensor(name).copy() for name in file.keys()}  # noqa: SIM118
        if _digest(header["settings"], arrays) != header["sha256"]:
            raise InputError("it is corrupt: its contents do not match its checksum")
        return build(_with_tuples(header["settings"]), arrays)


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def _header_of(file: Any) -> dict[str, Any]:
    return json.loads((file.metadata() or {}).get("lwot", "{}"))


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
