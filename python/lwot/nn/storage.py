"""A module's weights as the arrays that `array_file` stores, and back."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn

from ..array_file import Arrays
from .training import check_finite

Module = TypeVar("Module", bound=nn.Module)


def weights_of(module: nn.Module) -> Arrays:
    tensors = module.state_dict()
    check_finite(tensors.values(), "before saving")
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def with_weights(build: Callable[[], Module], arrays: Arrays) -> Module:
    """Only the given weights take memory, whatever size of module a file's settings ask for."""
    with torch.device("meta"):
        module = build()
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()}, assign=True)
    return module.requires_grad_(False).eval()
