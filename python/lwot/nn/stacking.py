"""Many models as one module, whose parameters have a leading dimension over them."""

import copy
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def stack(modules: Sequence[Module]) -> Module:
    """Joins copies of like modules of lwot.nn. The result takes inputs with the same leading dimension."""
    states = [module.state_dict() for module in modules]
    return _with_parameters(
        modules[0], {name: torch.stack([state[name] for state in states]) for name in states[0]}
    )


def unstack(stacked: Module) -> list[Module]:
    """Copies of the modules in a stack."""
    state = stacked.state_dict()
    return [
        _with_parameters(stacked, {name: tensor.clone() for name, tensor in zip(state, tensors, strict=True)})
        for tensors in zip(*state.values(), strict=True)
    ]


def _with_parameters(module: Module, tensors: dict[str, Tensor]) -> Module:
    replacements = {id(old): nn.Parameter(tensors[name]) for name, old in module.named_parameters()}
    return copy.deepcopy(module, replacements)
