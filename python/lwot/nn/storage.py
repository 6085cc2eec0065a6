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


def save_module(module: nn.Module, settings: dict[str, Any], path: FilePath, kind: str, version: int) -> None:
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in module.state_dict().items()}
    check_finite(tensors.values(), "before saving")
    header = {"format": kind, "version": version, "settings": settings, "sha256": _digest(settings, tensors)}
    with atomic(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, {"lwot": json.dumps(header, allow_nan=False)}))


def load_module(build: Callable[[dict[str, Any]], Module], path: FilePath, kind: str, version: int) -> Module:
    """`build` makes the module from its settings. Only the file's own tensors take memory."""
    with reading(path, f"an {kind}"), safetensors.safe_open(path, "pt") as file:
        header = json.loads((file.metadata() or {}).get("lwot", "{}"))
        check_format(header.get("format"), header.get("version", 0), kind, version)
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _digest(header["settings"], tensors) != header["sha256"]:
            raise InputError("it is corrupt: its contents do not match its checksum")
        with torch.device("meta"):
            module = build(header["settings"])
        module.load_state_dict(tensors, assign=True)
        return module


def _digest(settings: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(settings).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
