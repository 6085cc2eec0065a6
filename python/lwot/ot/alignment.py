"""Losses that bring two domains' features together. Tensors have a leading dimension over models."""

import torch
from torch import Tensor

from .solver import solve


@torch.no_grad()
def joint_plan(
    zs: Tensor,
    zt: Tensor,
    ys: Tensor | None = None,
    guess: Tensor | None = None,
    label_weight: float = 1.0,
    blur: float = 0.01,
) -> Tensor:
    """Between two batches, for a cost on their features and any labels, each over its mean."""
    costs = _relative(zs, zt)
    if ys is not None and guess is not None:
        costs += label_weight * _relative(ys, guess)
    return solve(cost_matrix=costs, reg=blur, tolerance=1e-2).plan


def moving_cost(plan: Tensor, zs: Tensor, zt: Tensor) -> Tensor:
    """Over the features' variance, so that shrinking them all does not help."""
    return (plan * _squared_distances(zs, zt)).sum((1, 2)) / (torch.cat([zs, zt], 1).var(1).sum(1) + 1e-12)


def _squared_distances(one: Tensor, other: Tensor) -> Tensor:
    return one.square().sum(2)[..., None] + other.square().sum(2)[:, None] - 2 * one @ other.mT


def _relative(one: Tensor, other: Tensor) -> Tensor:
    costs = _squared_distances(one, other)
    return costs / (costs.mean((1, 2), keepdim=True) + 1e-12)
