"""Argument checks that name what was expected and what came."""

from collections.abc import Sequence

import torch
from torch import Tensor


def check_floating(name: str, tensor: Tensor) -> None:
    if not tensor.is_floating_point():
        raise TypeError(f"expected {name} to have a floating-point dtype, got {tensor.dtype}")


def check_like(
    name: str, tensor: Tensor, shape: Sequence[int], like: Tensor, dtype: torch.dtype | None = None
) -> None:
    """`tensor` has this shape, the device of `like`, and its dtype unless another is given."""
    if tensor.shape != shape:
        raise ValueError(f"expected {name} to have shape {tuple(shape)}, got {tuple(tensor.shape)}")
    if tensor.dtype != (dtype or like.dtype):
        raise TypeError(f"expected {name} to have dtype {dtype or like.dtype}, got {tensor.dtype}")
    if tensor.device != like.device:
        raise ValueError(f"expected {name} to be on {like.device}, got {tensor.device}")


def check_axes(name: str, tensor: Tensor, *axes: str) -> None:
    """`tensor` is floating, with these axes after an optional one over models."""
    if tensor.dim() - len(axes) not in (0, 1):
        listed = ", ".join(axes)
        raise ValueError(f"expected {name} to have shape ([models,] {listed}), got {tuple(tensor.shape)}")
    check_floating(name, tensor)


def check_at_least(name: str, value: float, least: int) -> None:
    if not value >= least:
        raise ValueError(f"expected {name} to be at least {least}, got {value}")


def check_fraction(name: str, value: float) -> None:
    if not 0 <= value < 1:
        raise ValueError(f"expected {name} to be at least 0 and below 1, got {value}")
