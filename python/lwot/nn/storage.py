"""Trained weights on disk: one safetensors file, with its settings as JSON in the header."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ..errors import InputError
from ..files import FilePath, atomic, check_format, reading
from .training import check_finite

Module = TypeVar("Module", bound=nn.Module)
Built = TypeVar("Built")


def save_tensors(
    tensors: dict[str, Tensor], settings: dict[str, Any], path: FilePath, kind: str, version: int
) -> None:
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    header = {"format": kind, "version": version, "settings": settings, "sha256": _digest(settings, tensors)}
    with atomic(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, {"lwot": json.dumps(header, allow_nan=False)}))


def load_tensors(
    build: Callable[[dict[str, Any], dict[str, Tensor]], Built], path: FilePath, kind: str, version: int
) -> Built:
    """`build` takes the settings and the tensors. Whatever goes wrong in it names the file too."""
    with reading(path, f"an {kind}"), safetensors.safe_open(path, "pt") as file:
        header = json.loads((file.metadata() or {}).get("lwot", "{}"))
        check_format(header.get("format"), header.get("version", 0), kind, version)
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _digest(header["settings"], tensors) != header["sha256"]:
            raise InputError("it is corrupt: its contents do not match its checksum")
        return build(_with_tuples(header["settings"]), tensors)


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    tensors = module.state_dict()
    check_finite(tensors.values(), "before saving")
    return tensors


def with_weights(build: Callable[[], Module], tensors: dict[str, Tensor]) -> Module:
    """Only the given tensors take memory, whatever size of module a file's settings ask for."""
    with torch.device("meta"):
        module = build()
    module.load_state_dict(tensors, assign=True)
    return module.requires_grad_(False).eval()


def _with_tuples(value: Any) -> Any:
    """JSON made lists of them."""
    if isinstance(value, dict):
        return {key: _with_tuples(entry) for key, entry in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _digest(settings: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(settings).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
