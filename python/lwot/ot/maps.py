"""Maps that extend a plan to new points. Each has `fit(x, y)` and `transform(x)`, as NeuralTransport has."""

from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..memory import check_memory
from .arrays import Array, as_points, check_fitted, check_positive, like_input
from .geometry import Points
from .regularisers import conditional_gradient
from .solver import solve

Self = TypeVar("Self", bound="Map")

_TREE_DIMENSIONS = 8  # up to which a k-d tree beats comparing every pair


class Map:
    _x: Tensor | None = None

    def fit(self: Self, x: Array, y: Array) -> Self:
        points = as_points("x", x).detach()
        self._fit(points, as_points("y", y, points).detach())
        self._x = points
        return self

    @torch.no_grad()
    def transform(self, x: Array) -> Any:
        check_fitted(self, "_x")
        return like_input(x, self._transform(as_points("x", x, self._x)).reshape(np.shape(x)))

    def _fit(self, x: Tensor, y: Tensor) -> None:
        raise NotImplementedError

    def _transform(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class BarycentricMap(Map):
    """Each point goes to the centre of where the plan sends it, and a new one moves as its nearest does.

    After Ferradans et al. (2014). The centre is the mean for the squared cost, and the median for the
    absolute.
    """

    def __init__(self, reg: float | None = None, cost: Literal["squared", "absolute"] = "squared") -> None:
        if cost not in ("squared", "absolute"):
            raise InputError(f"expected the cost 'squared' or 'absolute', got {cost!r}")
        self.reg, self.cost = reg, cost

    def _fit(self, x: Tensor, y: Tensor) -> None:
        if self.cost == "squared":
            centre = y.mean(0)
            self.shifts = len(x) * solve(x, y, reg=self.reg).apply(y - centre) + centre - x
            return
        plan, (ordered, order) = solve(cost_matrix=torch.cdist(x, y, 1), reg=self.reg).plan, y.sort(0)
        middles = [(len(x) * plan[:, own].cumsum(1) < 0.5 - 1e-6).sum(1) for own in order.T]
        self.shifts = ordered.gather(0, torch.stack(middles, 1)) - x

    def _transform(self, x: Tensor) -> Tensor:
        assert self._x is not None
        return x + self.shifts[nearest(x, self._x)]


def nearest(x: Tensor, among: Tensor) -> Tensor:
    if x.is_cpu and x.shape[1] <= _TREE_DIMENSIONS:
        from scipy.spatial import cKDTree

        workers = torch.get_num_threads() if len(x) > 5000 else 1
        return torch.from_numpy(cKDTree(among.numpy()).query(x.numpy(), workers=workers)[1])
    return torch.cat([costs.argmin(1) for costs in Points(x, among).row_blocks()])


class JointMap(Map):
    """A smooth map and a plan, learnt in turn, after Perrot et al. (2016). They minimise

        |T(x) - n plan y|^2 + n * cost_weight * <plan, cost> + smoothing * |T|^2,

    where |T| is the distance from the identity for a linear map, and the kernel's norm for a Gaussian one.
    `width` is that kernel's standard deviation; by default half the median distance within x.
    """

    def __init__(
        self,
        kernel: Literal["linear", "gaussian"] = "linear",
        cost_weight: float = 1.0,
        smoothing: float = 1e-3,
        width: float | None = None,
        reg: float | None = None,
        rounds: int = 20,
    ) -> None:
        if kernel not in ("linear", "gaussian"):
            raise InputError(f"expected the kernel 'linear' or 'gaussian', got {kernel!r}")
        check_positive(cost_weight=cost_weight, smoothing=smoothing, width=width, rounds=rounds)
        self.kernel, self.cost_weight, self.smoothing, self.width, self.reg, self.rounds = (
            kernel,
            cost_weight,
            smoothing,
            width,
            reg,
            rounds,
        )

    def _fit(self, x: Tensor, y: Tensor) -> None:
        check_memory(
            64 * len(x) * max(len(y), len(x) * (self.kernel == "gaussian")),
            "a joint map",
            "use StochasticMap",
        )
        self._centres, self._width = (
            x,
            self.width or float(torch.pdist(x[:: -(-len(x) // 1000)]).median().nan_to_num()) / 2 or 1.0,
        )
        count, basis, y = len(x), self._basis(x), y.double()
        # The last term of the basis is a constant, which is free.
        penalised = torch.eye(basis.shape[1]).to(basis) * self.smoothing
        penalised[-1, -1] = 0
        if self.kernel == "linear":
            system, prior = basis.T @ basis + penalised, penalised[:, :-1]
        else:
            system, prior = torch.cat([basis, 1 - torch.eye(count + 1).to(basis)[-1:]]) + penalised, None
        factors = torch.linalg.lu_factor(system)

        def fitted(images: Tensor) -> Tensor:
            sides = torch.cat([images, 0 * images[:1]]) if prior is None else basis.T @ images + prior
            return torch.linalg.lu_solve(*factors, sides)

        costs = count * self.cost_weight * Points(x.double(), y).matrix()
        reg = self.reg and count * self.cost_weight * self.reg
        plan = solve(cost_matrix=costs, reg=reg).plan
        for _ in range(self.rounds):
            aims = basis @ fitted(count * plan @ y)

            def misfit(own: Tensor, aims: Tensor = aims) -> tuple[Tensor, Tensor]:
                gaps = count * own @ y - aims
                return gaps.square().sum(), 2 * count * gaps @ y.T

            before, plan = plan, conditional_gradient(costs, misfit, reg, plan, steps=5)
            if (plan - before).abs().sum() < 1e-3:
                break
        self.plan, self._weights = plan, fitted(count * plan @ y)

    def _basis(self, x: Tensor) -> Tensor:
        terms = (
            x.double()
            if self.kernel == "linear"
            else (Points(x.double(), self._centres).matrix() / (-2 * self._width**2)).exp()
        )
        return torch.cat([terms, torch.ones_like(terms[:, :1])], 1)

    def _transform(self, x: Tensor) -> Tensor:
        return torch.cat([self._basis(own) @ self._weights for own in x.split(4096)]).to(x)
