"""Plans with a penalty beyond their entropy, after Courty et al. (2016). Each step is one call of `solve`."""

from collections.abc import Callable

import torch
from torch import Tensor

from .solver import Transport, solve

Penalty = Callable[[Tensor], tuple[Tensor, Tensor]]  # a plan to its value and gradient

_ROUGH = 1e-5  # the tolerance of a step that only gives a direction


def conditional_gradient(
    costs: Tensor,
    penalty: Penalty,
    reg: float | None,
    plan: Tensor | None = None,
    steps: int = 50,
    tolerance: float = 1e-5,
) -> Tensor:
    """The least <plan, costs> + penalty(plan) + reg * sum(plan log plan), for a convex penalty and uniform
    weights."""
    solved: Transport | None = None
    plan = torch.full_like(costs, 1 / costs.numel()) if plan is None else plan

    def value_of(own: Tensor) -> tuple[float, Tensor]:
        value, gradient = penalty(own)
        entropy = reg * torch.vdot(own.flatten(), own.clamp(min=1e-30).log().flatten()) if reg else 0
        return float(torch.vdot(own.flatten(), costs.flatten()) + value + entropy), gradient

    value, gradient = value_of(plan)
    for _ in range(steps):
        solved = solve(cost_matrix=costs + gradient, reg=reg, tolerance=_ROUGH, start=solved)
        direction = solved.plan - plan
        # A parabola through the two ends and the middle is exact for a quadratic penalty.
        tried = {share: value_of(plan + share * direction) for share in (1.0, 0.5)}
        curvature = 2 * (tried[1.0][0] - 2 * tried[0.5][0] + value)
        share = (
            min(max((curvature - tried[1.0][0] + value) / (2 * curvature), 0.004), 1.0)
            if curvature > 0
            else 1.0
        )
        while share not in tried and share > 1e-3:
            tried[share] = value_of(plan + share * direction)
            share = share if tried[share][0] < value else share / 4
        share = min(tried, key=lambda own: tried[own][0])
        gained = value - tried[share][0]
        if gained > 0:
            plan, (value, gradient) = plan + share * direction, tried[share]
        if gained <= tolerance * abs(value):
            break
    return plan


def group_lasso(groups: Tensor, weight: float) -> Penalty:
    """The norm of what each column takes from each group of rows, summed."""

    def penalty(plan: Tensor) -> tuple[Tensor, Tensor]:
        norms = _by_group(plan.square(), groups).sqrt()
        return weight * norms.sum(), plan * (weight / norms.clamp(min=1e-30))[groups]

    return penalty


def laplacian(
    similarity: Tensor, y: Tensor, weight: float, of_columns: Tensor | None = None, x: Tensor | None = None
) -> Penalty:
    """Keeps similar rows together: the sum of similarity_ik |(plan y)_i - (plan y)_k|^2 / 2, and likewise
    columns."""
    sides = [(_graph_laplacian(similarity), y, False)]
    if of_columns is not None and x is not None:
        sides.append((_graph_laplacian(of_columns), x, True))

    def penalty(plan: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = plan.new_zeros(()), torch.zeros_like(plan)
        for matrix, points, transposed in sides:
            moved = (plan.T if transposed else plan) @ points
            pull = weight / len(sides) * (matrix @ moved)
            value += (moved * pull).sum()
            gradient.addmm_(*((points, pull.T) if transposed else (pull, points.T)), alpha=2)
        return value, gradient

    return penalty


def concave_group_plan(
    costs: Tensor, groups: Tensor, reg: float, weight: float, floor: float = 1e-3, steps: int = 10
) -> Tensor:
    """The square root of what each column takes from each group, plus `floor`, summed. Steps minimise
    tangents."""
    solved = solve(cost_matrix=costs, reg=reg, tolerance=_ROUGH)
    for _ in range(steps - 1):
        slopes = weight / 2 * (_by_group(solved.plan, groups) + floor).rsqrt()
        solved = solve(cost_matrix=costs + slopes[groups], reg=reg, tolerance=_ROUGH, start=solved)
        if solved.iterations <= 1:
            break
    return solved.plan


def _by_group(rows: Tensor, groups: Tensor) -> Tensor:
    return rows.new_zeros(int(groups.max()) + 1, rows.shape[1]).index_add_(0, groups, rows)


def _graph_laplacian(similarity: Tensor) -> Tensor:
    return similarity.sum(1).diag() - similarity
