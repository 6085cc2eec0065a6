"""Histograms on shared bins: their checks, their barycentres, and a loss between them."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from lwot_ext import Course, SinkhornOptions

from ..errors import ConvergenceWarning, InputError
from .arrays import Array, as_tensor, as_weights, check_positive, like_input
from .geometry import CostMatrix, Geometry, Grid
from .solver import solve

_SUM_TOLERANCE = 1e-4


def as_histograms(name: str, values: Array, bins: tuple[int, ...] | None = None) -> Tensor:
    """(count, *bins): none negative, and each summing to 1."""
    histograms = as_tensor(name, values)
    if (
        histograms.dim() < 2
        or not histograms.numel()
        or histograms.shape[1:] != (bins or histograms.shape[1:])
    ):
        wanted = ", ".join(map(str, bins or ["bins", "..."]))
        raise InputError(
            f"expected {name} to have shape (count, {wanted}), not empty; got {tuple(histograms.shape)}"
        )
    rows = as_weights(name, histograms.flatten(1), histograms[0].numel(), histograms)
    for row in ((rows.sum(1) - 1).abs() > _SUM_TOLERANCE).nonzero()[:1, 0].tolist():
        raise InputError(
            f"expected each of {name} to sum to 1, but number {row} sums to "
            f"{float(rows[row].detach().sum()):.6g}"
        )
    return histograms


def geometry_of(histograms: Tensor, given: Geometry | Array | None) -> Geometry:
    """By default an even grid whose longest side is 1."""
    bins = histograms.shape[1:]
    if given is None:
        return Grid(
            *(
                torch.arange(size, dtype=torch.float64, device=histograms.device) / max(max(bins) - 1, 1)
                for size in bins
            )
        )
    geometry = (
        given
        if isinstance(given, Geometry)
        else CostMatrix(as_tensor("geometry", given).to(histograms.device))
    )
    if geometry.shape != (math.prod(bins),) * 2:
        raise InputError(
            f"expected geometry to be between {math.prod(bins)} bins and themselves, got {geometry.shape}"
        )
    if isinstance(geometry, Grid) and len(bins) > 1 and geometry.sizes != bins:
        raise InputError(f"expected geometry to be a grid of {tuple(bins)}, got {geometry.sizes}")
    return geometry


def usual_reg(geometry: Geometry) -> float:
    return 1e-3 * geometry.largest_cost() or 1.0


def barycentre(
    histograms: Array,
    weights: Array | None = None,
    reg: float | None = None,
    *,
    geometry: Geometry | Array | None = None,
    tolerance: float = 1e-6,
    iterations: int = 10_000,
) -> Any:
    """The histogram nearest to all, by iterated projections (Benamou et al., 2015).

    `geometry` may be a cost matrix. The entropy blurs the answer by a variance of reg / 2. `weights` may
    have a leading dimension, for several barycentres at once.
    """
    check_positive(reg=reg, iterations=iterations)
    given = as_histograms("histograms", histograms)
    shares = as_weights("weights", weights, len(given), given).double()
    geometry = geometry_of(given, geometry)
    found, course = projections(
        given.flatten(1).double().log(),
        shares / shares.sum(-1, keepdim=True),
        geometry,
        reg or usual_reg(geometry),
        tolerance,
        iterations,
    )
    if not course.done:
        warnings.warn(
            f"the barycentre has not converged: its error is {course.error:.2g}",
            ConvergenceWarning,
            stacklevel=2,
        )
    return like_input(histograms, found.softmax(-1).unflatten(-1, given.shape[1:]).to(given.dtype))


def projections(
    logs: Tensor, shares: Tensor, geometry: Geometry, reg: float, tolerance: float, iterations: int
) -> tuple[Tensor, Course]:
    """The logarithm of the barycentre, differentiable in both. It overshoots as `solve` does, unless
    tolerance is 0."""
    logs, shares = reg * logs.clamp(min=-300), shares[..., None, :]
    f, g = logs, torch.zeros_like(logs)
    course, options = Course(reg), SinkhornOptions(reg, tolerance, tolerance, 0)
    for _ in range(iterations):
        f = (
            f.lerp(logs + geometry.softmin(g, reg), 1 + course.overshoot)
            if course.overshoot
            else logs + geometry.softmin(g, reg)
        )
        arriving = geometry.softmin(f, reg, True)
        centre = -(shares @ arriving)
        step = centre + arriving - g
        g = g + (1 + course.overshoot) * step
        if tolerance:
            misses = (centre.detach() / reg).softmax(-1) * step.detach().abs()
            course.advance(0, float(misses.sum(-1).max()) / reg, options)
            if course.done:
                break
    return centre[..., 0, :] / reg, course


class WassersteinLoss(nn.Module):
    """For labels that lie near or far from each other (Frogner et al., 2015): the mean entropic objective.

    It takes logits (count, labels), and true labels: their numbers, or histograms. `costs` is (labels,
    labels).
    """

    def __init__(self, costs: Array, reg: float = 0.1) -> None:
        super().__init__()
        check_positive(reg=reg)
        self.costs, self.reg = nn.Buffer(as_tensor("costs", costs).clone()), reg

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        count = len(self.costs)
        if logits.dim() != 2 or self.costs.shape != (logits.shape[1],) * 2 or len(labels) != len(logits):
            raise InputError(
                f"expected logits ({len(labels)}, {count}) for these labels and costs, got "
                f"{tuple(logits.shape)}"
            )
        if labels.dim() == 1 and not labels.is_floating_point():  # all the mass goes to one label
            if not 0 <= labels.min() <= labels.max() < count:
                raise InputError(f"expected labels from 0 to {count - 1}")
            return (logits.softmax(1) * self.costs.T[labels].to(logits)).sum(1).mean()
        true = as_histograms("labels", labels, (count,)).to(logits)
        return solve(
            a=logits.softmax(1),
            b=true / true.sum(1, keepdim=True),
            reg=self.reg,
            cost_matrix=self.costs.to(logits),
        ).objective.mean()
