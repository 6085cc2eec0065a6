"""Transport between two weighted sets: exact, or entropic at any regularisation."""

import math
import warnings
from dataclasses import astuple
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

import lwot_ext
from lwot_ext import Course, SinkhornOptions
from lwot_ext.sinkhorn import LARGEST_EXPONENT, iterate

from ..errors import ConvergenceWarning, InputError
from ..memory import check_memory
from .arrays import Array, as_weights, check_positive, like_input
from .derivatives import EntropicPlan, WithGradients
from .geometry import CostMatrix, Geometry, Grid, Points

DENSE_ENTRIES = 2**25  # above it, points' costs are computed anew in each iteration
MOST_PLAN_ENTRIES = 2**28
_DENSE_GRID_ENTRIES = 2**20
_MASS_TOLERANCE = 1e-5
# That one call of the kernel reads. Neither Ctrl-C nor a display can interrupt it, so it must end in seconds.
_ENTRIES_PER_CALL = 10**11


def solve(
    x: Array | None = None,
    y: Array | None = None,
    a: Array | None = None,
    b: Array | None = None,
    reg: float | None = None,
    *,
    cost_matrix: Array | None = None,
    geometry: Geometry | None = None,
    tolerance: float | None = None,
    iterations: int = 20_000,
    start: "Transport | None" = None,
) -> "Transport":
    """Moves the weights a on the points x onto the weights b on y, at the cost |x - y|^2.

    A `cost_matrix` or a `geometry` may stand for x and y. All may have leading dimensions over problems.
    Without `reg` the answer is exact; with it, reg * KL(plan | a x b) is added to the cost. `tolerance` is on
    the marginals' absolute errors, summed, over the mass. `start` is the answer to a nearby problem.
    """
    if (x is None) != (y is None) or sum(own is not None for own in (x, cost_matrix, geometry)) != 1:
        raise InputError("expected one of: x and y, a cost_matrix, or a geometry")
    check_positive(reg=reg, iterations=iterations)
    given = next((own for own in (x, y, a, b, cost_matrix) if isinstance(own, Tensor)), None)
    if geometry is None:
        geometry = CostMatrix(cost_matrix) if x is None or y is None else Points(x, y)  # type: ignore[arg-type]
    result = Transport(geometry, *_weights(geometry, a, b), reg, given)
    if reg is None:
        result.solve_exactly()
    elif isinstance(geometry, CostMatrix) or math.prod(geometry.shape[-2:]) <= _most_dense(geometry):
        result.solve_densely(tolerance, iterations, start)
    else:
        result.solve_lazily(
            (1e-4 if isinstance(geometry, Points) else 1e-6) if tolerance is None else tolerance, iterations
        )
    if not result.converged:
        warnings.warn(
            f"the transport has not converged after {result.iterations:,} iterations: its plan misses the "
            f"marginals "
            f"by up to {result.error:.2g} of the mass. Raise reg, iterations or tolerance",
            ConvergenceWarning,
            stacklevel=2,
        )
    return result


def sinkhorn_divergence(
    x: Array | None = None,
    y: Array | None = None,
    a: Array | None = None,
    b: Array | None = None,
    reg: float = 1.0,
    **options: Any,
) -> Any:
    """The objective between the two, less half of each one's with itself: zero only where they are equal.

    A `cost_matrix` or a `geometry` among the options, which are `solve`'s, must be of one set with itself.
    """
    check_positive(reg=reg)
    between = solve(x, y, a, b, reg, **options)
    if x is None and between.geometry.shape[-2] != between.geometry.shape[-1]:
        raise InputError(f"expected the costs of one set with itself, got the shape {between.geometry.shape}")
    within = [
        solve(points, points, weights, weights, reg, **options)._objective.to(between._objective)
        for points, weights in ((x, a), (y, b))
    ]
    return between.shown((between._objective - (within[0] + within[1]) / 2).clamp(min=0))


class Transport:
    """What `solve` returns. Its values are tensors if any input was one, and then have derivatives."""

    converged: bool  # every problem
    error: float  # a bound on the worst problem's error in the marginals, over its mass
    iterations: int

    def __init__(
        self, geometry: Geometry, a: Tensor, b: Tensor, reg: float | None, given: Tensor | None
    ) -> None:
        self.geometry, self.reg, self._given = geometry, reg, given
        self._batch, (n, m) = a.shape[:-1], geometry.shape[-2:]
        self._a, self._b = a.reshape(-1, n), b.reshape(-1, m)
        self._plan: Tensor | None = None

    @property
    def cost(self) -> Any:
        """sum(plan * cost)."""
        return self.shown(self._cost)

    @property
    def objective(self) -> Any:
        """cost + reg * KL(plan | a x b)."""
        return self.shown(self._objective)

    @property
    def potentials(self) -> tuple[Any, Any]:
        """f and g, with no derivative. An entropic plan is a_i b_j exp((f_i + g_j - cost_ij) / reg)."""
        return self.shown(self._f.reshape(*self._batch, -1)), self.shown(self._g.reshape(*self._batch, -1))

    @cached_property
    def plan(self) -> Any:
        plan = self._plan
        if plan is None:
            self._check_size("the plan")
            costs = self.geometry.matrix()[None]
            plan = self._differentiable(self._entropic(costs.detach(), slice(None)), costs)
        return self.shown(plan.reshape(*self._batch, *plan.shape[1:]))

    def apply(self, values: Array) -> Any:
        """plan @ values, without the whole plan where that is large."""
        values = torch.as_tensor(values).to(self._a)
        if self._plan is None and isinstance(self.geometry, Points):
            blocks, first = [], 0
            for costs in self.geometry.row_blocks():
                blocks.append(
                    self._entropic(costs.detach(), slice(first, first := first + len(costs)))[0]
                    @ values.detach()
                )
            return self.shown(torch.cat(blocks))
        return self.shown(torch.as_tensor(self.plan) @ values)

    def shown(self, values: Tensor) -> Any:
        return like_input(self._given, values)

    def solve_exactly(self) -> None:
        import ot

        self._check_size("exact transport")
        check_memory(40 * math.prod(self.geometry.shape[-2:]), "exact transport", "give a reg")
        costs, answers, self.converged = self._costs(), [], True
        _range_of(costs)
        for cost, a, b in zip(
            *(own.detach().cpu().double().numpy() for own in (costs, self._a, self._b)), strict=True
        ):
            plan, log = ot.emd(a, b * (a.sum() / b.sum()), cost - cost.min(), numItermax=2**62, log=True)
            answers.append((plan, log["u"] + cost.min(), log["v"]))
            self.converged &= log["result_code"] == 1
        self._plan, self._f, self._g = (
            torch.from_numpy(np.array(column)).to(costs) for column in zip(*answers, strict=True)
        )
        self.error, self.iterations = 0.0 if self.converged else 1.0, 0
        value = (self._plan * costs.detach()).sum((1, 2))
        self._cost = self._objective = self._with_gradients(value, costs, self._plan, 0)

    def solve_densely(self, tolerance: float | None, iterations: int, start: "Transport | None") -> None:
        costs, reg = self._costs(), self.reg or 0.0
        (least, most), (a, b, mass) = _range_of(costs), self._shares()
        if tolerance is None:
            # The last digits can take thousands of iterations, and only derivatives need them.
            in_double = 1e-10 if self._needs_gradients(costs) else 1e-6
            tolerance = 1e-5 if costs.dtype == torch.float32 else in_double
        spent = 0
        # A rough course first. If that stalls, the next starts higher, and converges in each stage before it
        # goes on.
        for stage_tolerance, stage_iterations, share, span in (
            (max(tolerance, 3e-3), 200, 0.25, LARGEST_EXPONENT),
            (tolerance, 1000, 1, 2),
        ):
            if start is not None and not spent and start._f.shape == a.shape and start._g.shape == b.shape:
                f, g, first_reg = start._f + reg * start._shares()[2].log(), start._g.clone(), reg
            else:
                f, g = (
                    a.new_full(a.shape, least, dtype=torch.float64),
                    b.new_zeros(b.shape, dtype=torch.float64),
                )
                first_reg = max(reg, (most - least) / span)
            allowed = (
                iterations - spent
                if first_reg == reg and start is None or iterations < 2000
                else int(share * (iterations - spent))
            )
            courses = f.new_tensor([astuple(Course(first_reg))] * len(f))
            options = SinkhornOptions(
                reg, tolerance, stage_tolerance, min(stage_iterations, max(1, iterations // 20))
            )
            at_once = max(1, _ENTRIES_PER_CALL // costs.numel())
            for done in range(0, allowed, at_once):
                plan = lwot_ext.sinkhorn_(
                    f, g, courses, costs.detach(), a, b, options, min(at_once, allowed - done)
                )
                ended = [Course(*own) for own in courses.tolist()]
                if all(own.done for own in ended):
                    break
            spent += int(max(own.iterations for own in ended))
            self._record(ended, spent)
            if self.converged or spent >= iterations:
                break
        plan = plan if self._is_unit else plan * mass[..., None].to(plan)
        self._f, self._g = f if self._is_unit else f - reg * mass.log(), g
        self._plan, self._graph = self._differentiable(plan, costs), (costs, plan)
        self._cost = torch.linalg.vecdot(self._plan, costs).sum(1).reshape(self._batch)

    def solve_lazily(self, tolerance: float, iterations: int) -> None:
        if self._batch:
            raise InputError(f"a problem of {self.geometry.shape[-2:]} is too large to be one of a batch")
        geometry, reg, (a, b, mass) = self.geometry, self.reg or 0.0, self._shares()
        f, g = (torch.zeros_like(own[0], dtype=torch.float64) for own in (a, b))
        course = Course(max(reg, geometry.largest_cost() / LARGEST_EXPONENT))
        with torch.no_grad():
            iterate(
                geometry.softmin,
                f,
                g,
                a[0],
                b[0],
                course,
                SinkhornOptions(reg, tolerance, max(tolerance, 1e-2), 100),
                iterations,
            )
            cost = self._a[0].double() @ geometry.mean_costs(g + reg * b[0].log(), reg)
        self._f, self._g = f[None] - reg * mass.log(), g[None]
        self._record([course], int(course.iterations))
        self._cost = cost.to(a.dtype)  # it has no derivative, which would need the whole plan

    @cached_property
    def _objective(self) -> Tensor:
        """The dual's value, whose error is of second order in that of the marginals."""
        reg, (a, b, mass) = self.reg or 0.0, (self._a.double(), self._b.double(), self._shares()[2][:, 0])
        if self._plan is None:
            f = self.geometry.softmin(self._g[0] + reg * b[0].detach().log(), reg)
            on_a, on_b = (reg * (mass - 1)).detach() * a.sum(), self._g[0] + reg * (mass - 1)
            return ((a * f).sum() + (b * self._g[0]).sum().detach() + on_a + ((b - b.detach()) * on_b).sum())[
                0
            ].to(self._a.dtype)
        costs, plan = self._graph
        value = (
            (self._f * a.detach()).sum(1)
            + (self._g * b.detach()).sum(1)
            - reg * (plan.sum((1, 2), dtype=torch.float64) - mass**2)
        )
        return self._with_gradients(value.to(plan.dtype), costs, plan, reg * (mass[:, None] - 1))

    def _with_gradients(self, value: Tensor, costs: Tensor, plan: Tensor, shift: Tensor | float) -> Tensor:
        """Of the least value, for which the plan may be held fixed."""
        if self._needs_gradients(costs):
            value = WithGradients.apply(
                value, costs, plan, self._a, (self._f + shift).to(plan), self._b, (self._g + shift).to(plan)
            )
        return value.reshape(self._batch)

    def _differentiable(self, plan: Tensor, costs: Tensor) -> Tensor:
        if not self._needs_gradients(costs):
            return plan
        return EntropicPlan.apply(plan, costs, self._a, self._b, self._f, self._g, self.reg)

    def _needs_gradients(self, costs: Tensor) -> bool:
        return costs.requires_grad or self._a.requires_grad or self._b.requires_grad

    def _costs(self) -> Tensor:
        shape = self.geometry.shape[-2:]
        return self.geometry.matrix().expand(*self._batch, *shape).reshape(-1, *shape)

    def _shares(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights over their total, and that total."""
        a, b = self._a.detach(), self._b.detach()
        mass = a.sum(1, keepdim=True, dtype=torch.float64)
        self._is_unit = all(abs(own - 1) < 2 * torch.finfo(a.dtype).eps for [own] in mass.tolist())
        return (a, b, mass) if self._is_unit else ((a / mass).to(a), (b / mass).to(b), mass)

    def _entropic(self, costs: Tensor, rows: slice) -> Tensor:
        reg, a, b = self.reg or 0.0, self._a.detach(), self._b.detach()
        return (((self._g + reg * b.log())[:, None] - costs).div_(reg).softmax(2) * a[:, rows, None]).to(
            a.dtype
        )

    def _record(self, courses: list[Course], iterations: int) -> None:
        self.converged, self.iterations = all(own.done for own in courses), iterations
        self.error = min(2.0, max(own.error for own in courses))

    def _check_size(self, what: str) -> None:
        n, m = self.geometry.shape[-2:]
        if n * m > MOST_PLAN_ENTRIES:
            raise InputError(
                f"{what} of {n:,} by {m:,} points needs {n * m * self._a.element_size() / 1e9:.0f} GB or "
                f"more. With a "
                "reg, the cost, the objective, the potentials and apply() need only linear memory"
            )


def _most_dense(geometry: Geometry) -> int:
    """The most pairs whose costs are stored. A GPU has the limit once for each 4 GiB, up to 8 times."""
    if isinstance(geometry, Grid):
        return _DENSE_GRID_ENTRIES
    if not geometry.like.is_cuda:
        return DENSE_ENTRIES
    memory = torch.cuda.get_device_properties(geometry.like.device).total_memory
    return min(DENSE_ENTRIES * max(1, memory >> 32), MOST_PLAN_ENTRIES)


def _weights(geometry: Geometry, a: Array | None, b: Array | None) -> tuple[Tensor, Tensor]:
    """With one total, and with the batch's shape."""
    *batch, n, m = geometry.shape
    first, second = as_weights("a", a, n, geometry.like), as_weights("b", b, m, geometry.like)
    if a is not None or b is not None:
        try:
            batch = list(torch.broadcast_shapes(batch, first.shape[:-1], second.shape[:-1]))
        except RuntimeError:
            raise InputError(
                f"the batches of a {tuple(first.shape)}, b {tuple(second.shape)} and the costs "
                f"{geometry.shape} differ"
            ) from None
        of_a, of_b = torch.broadcast_tensors(first.sum(-1, keepdim=True), second.sum(-1, keepdim=True))
        if (unequal := (of_a - of_b).abs() > _MASS_TOLERANCE * of_a).any():
            raise InputError(
                f"a has a mass of {float(of_a[unequal][0].detach()):.7g}, and b of "
                f"{float(of_b[unequal][0].detach()):.7g}: they must be equal"
            )
        second = second * (of_a / of_b)
    return first.expand(*batch, n), second.expand(*batch, m)


def _range_of(costs: Tensor) -> tuple[float, float]:
    least, most = torch.stack(costs.detach().aminmax()).tolist()
    if not math.isfinite(most - least):
        raise InputError("the costs hold NaN or infinity")
    return least, most
