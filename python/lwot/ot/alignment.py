"""Losses that bring two domains' features together. Tensors have a leading dimension over models."""

import torch
from torch import Tensor

from ..nn import Adam, Perceptron, minimise, stack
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


class Critic:
    """Estimates the Wasserstein-1 distance by a network whose slope is penalised (Gulrajani et al., 2017)."""

    def __init__(
        self,
        like: Tensor,
        generator: torch.Generator,
        steps: int = 3,
        rate: float = 3e-3,
        penalty: float = 10.0,
    ) -> None:
        """`like` is a batch, (models, rows, features)."""
        self.network = stack([Perceptron(like.shape[2], 64, 1, generator=generator) for _ in like]).to(
            like.device
        )
        self._optimiser, self._generator, self._steps, self._penalty = (
            Adam(self.network.parameters(), rate),
            generator,
            steps,
            penalty,
        )

    def distance(self, one: Tensor, other: Tensor) -> Tensor:
        """Trains the critic on these, then gives its estimate, which is differentiable in them."""
        a, b = one.detach(), other.detach()
        for _ in range(self._steps):
            partners = b[:, torch.randint(b.shape[1], a.shape[1:2], generator=self._generator)]
            between = a.lerp(
                partners, torch.rand(*a.shape[:2], 1, generator=self._generator).to(a)
            ).requires_grad_()
            [slopes] = torch.autograd.grad(self.network(between).sum(), between, create_graph=True)
            minimise(
                self._penalty * (slopes.norm(dim=2) - 1).relu().square().mean(1) - self._gap(a, b),
                self._optimiser,
            )
        return self._gap(one, other)

    def _gap(self, one: Tensor, other: Tensor) -> Tensor:
        return self.network(one).mean((1, 2)) - self.network(other).mean((1, 2))
