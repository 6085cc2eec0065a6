"""Wasserstein discriminant analysis (Flamary et al., 2018)."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import InputError
from .arrays import Array, as_points, check_fitted, check_positive, like_input
from .solver import solve


class WDA:
    """A projection in which classes are far apart by the cost of entropic transport, and each is near itself.

    A small `reg` compares neighbours, so classes need not be convex. A large one gives Fisher's trace ratio.
    By default it is half the mean variance in the projection. A direction with less than `floor` of
    the mean variance counts the rest as noise, so that those which hardly vary cannot win. After `fit`,
    `projection` is (dim, components).
    """

    def __init__(
        self, components: int = 2, reg: float | None = None, steps: int = 30, floor: float = 0.5
    ) -> None:
        check_positive(components=components, reg=reg, steps=steps, floor=floor)
        self.components, self.reg, self.steps, self.floor = components, reg, steps, floor

    def fit(self, x: Array, labels: ArrayLike) -> "WDA":
        points, (names, numbers) = (
            as_points("x", x).detach().double(),
            np.unique(np.asarray(labels), return_inverse=True),
        )
        if numbers.shape != points.shape[:1] or len(names) < 2 or self.components > points.shape[1]:
            raise InputError(
                f"expected labels of two classes or more for x's {len(points)} rows, and at most "
                f"{points.shape[1]} components"
            )
        self._centre = points.mean(0)
        classes = [points[torch.from_numpy(numbers == own)] - self._centre for own in range(len(names))]
        moments = [own.T @ own / len(own) for own in classes]
        basis, covariance = torch.eye(points.shape[1]).to(points), torch.atleast_2d(points.T.cov())
        variances, axes = torch.linalg.eigh(covariance)
        lift = 2 * len(names) * axes * (self.floor * variances.mean() - variances).clamp(min=0) @ axes.T
        # The plans and the projection in turn; for fixed plans, the best trace ratio is an eigenproblem. The
        # dimensions go down one or a few at a time, so that each plan is made in a space that holds the
        # answer.
        sizes = [
            *np.unique(np.geomspace(self.components, len(basis), 6).round().astype(int))[-2::-1],
            *[self.components] * self.steps,
        ]
        for size in sizes:
            reg = self.reg or float((basis.T @ covariance @ basis).diagonal().mean()) / 2 or 1.0
            within, between = _scatters(classes, moments, basis, reg * basis.shape[1] / self.components)
            within += lift
            before = basis
            for _ in range(8):
                ratio = float(
                    (basis.T @ between @ basis).trace() / ((basis.T @ within @ basis).trace() + 1e-300)
                )
                basis = torch.linalg.eigh(between - ratio * within)[1][:, -size:].flip(1)
            if before.shape == basis.shape and (before.T @ basis).square().sum() > size - 1e-6:
                break
        self._basis, self.projection = basis, like_input(x, basis)
        return self

    def transform(self, x: Array) -> Any:
        check_fitted(self, "projection")
        return like_input(x, (as_points("x", x, self._basis.T) - self._centre) @ self._basis)


def _scatters(
    classes: list[Tensor], moments: list[Tensor], basis: Tensor, reg: float
) -> tuple[Tensor, Tensor]:
    """The sums of plan_ij (x_i - x_j)(x_i - x_j)^T, within classes and between them."""
    totals, projected = basis.new_zeros(2, len(basis), len(basis)), [(own @ basis).float() for own in classes]
    for one, x in enumerate(classes):
        for other in range(one, len(classes)):
            cross = (
                x.T
                @ solve(projected[one], projected[other], reg=reg, tolerance=1e-4)
                .apply(classes[other])
                .double()
            )
            totals[int(one != other)] += moments[one] + moments[other] - cross - cross.T
    return totals[0], totals[1]
