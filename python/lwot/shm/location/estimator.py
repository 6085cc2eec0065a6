"""The networks of the folds as one estimator, with intervals sized on the records that each did not see."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..recipes import Recipe
from .imaging import Imaging
from .locator import Design, Locator
from .patterns import Patterns

COVERAGE = 0.9
_TEMPERATURES = (1.0, 0.7, 1.4, 2.0, 3.0)
_WORK_AT_ONCE = 2**17  # models times records times places times pairs


def new_network(design: Design, recipe: Recipe, generator: torch.Generator) -> Locator:
    return {"imaging": Imaging, "patterns": Patterns}[design.kind](design, recipe, generator)


class Estimate(NamedTuple):
    """Of labels scaled to [0, 1]."""

    labels: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    maps: NDArray[np.float32]  # (records, cells)


class Outputs(NamedTuple):
    """What a network gave for some records."""

    logits: Tensor  # (models, records, cells)
    others: Tensor  # (models, records, 1 or cells, labels)


@torch.no_grad()
def outputs_of(network: Locator, x: Tensor) -> Outputs:
    design, weight = network.design, network.first.weight
    each = len(weight) * (
        math.prod(design.cells) * min(design.pairs, Imaging.GROUP) if design.kind == "imaging" else 64
    )
    parts = [network.eval()(own.to(weight)) for own in x.split(max(1, _WORK_AT_ONCE // each))]
    return Outputs(*(torch.cat(column, 1).cpu() for column in zip(*parts, strict=True)))


def posterior(design: Design, outputs: Outputs, temperature: float) -> tuple[NDArray, NDArray, NDArray]:
    """The labels' means and standard deviations, and the map, with the models mixed."""
    maps = (outputs.logits / temperature).softmax(2)
    weights = maps[..., None] if outputs.others.shape[2] > 1 else 1
    mean, square = torch.zeros(2, maps.shape[1], len(design.scale.names))
    mean[:, design.others], square[:, design.others] = (
        (weights * outputs.others**power).sum(2).mean(0) for power in (1, 2)
    )
    maps = maps.mean(0)
    if design.cells:
        grid = design.grid(maps)
        mean[:, design.scale.position], square[:, design.scale.position] = maps @ grid, maps @ grid**2
    return mean.double().numpy(), (square - mean**2).clamp(min=0).sqrt().double().numpy(), maps.numpy()


@dataclass(frozen=True)
class Tuning:
    """What held-out records say of a network's outputs."""

    temperature: float
    corrections: tuple[tuple[float, ...], ...]  # for each label, a polynomial in its estimate, to add to it
    floors: tuple[float, ...]  # an interval is ± width * hypot(floor, the posterior's standard deviation)
    widths: tuple[float, ...]


def tune(design: Design, held_out: Outputs, true: NDArray) -> tuple[Tuning, NDArray]:
    """Also gives the errors that remain."""
    count, position, temperature = true.shape[1], design.scale.position, 1.0
    if position:
        cell = (np.nan_to_num(true[:, position]).clip(0, 0.999) * design.cells).astype(int) @ [
            1,
            design.cells[0],
        ]
        surprise = {
            own: -np.log(posterior(design, held_out, own)[2][np.arange(len(true)), cell] + 1e-5).sum()
            for own in _TEMPERATURES
        }
        temperature = min(surprise, key=lambda own: surprise[own] + 8 * math.log(own) ** 2)
    mean, spread, _ = posterior(design, held_out, temperature)
    corrections, errors, floors = np.zeros((count, 3)), true - mean, np.zeros(count)
    for column in design.others:
        corrections[column], errors[:, column] = _correction(mean[:, column], errors[:, column])
        floors[column] = (
            np.sqrt(np.nanmean(errors[:, column] ** 2)) + 1e-3 if np.isfinite(errors[:, column]).any() else 1
        )
    floors[position] = 0.5 / np.array(design.cells)
    ratios = np.abs(errors) / np.hypot(floors, spread)
    # x and y share their ratios, since there are few.
    widths = [_conformal(ratios[:, position if column in position else column]) for column in range(count)]
    return Tuning(
        temperature, tuple(map(tuple, corrections.tolist())), tuple(floors.tolist()), tuple(widths)
    ), errors


@dataclass(frozen=True)
class Estimator:
    network: Locator  # a stack
    tuning: Tuning

    def __call__(self, x: Tensor) -> Estimate:
        mean, spread, maps = posterior(
            self.network.design, outputs_of(self.network, x), self.tuning.temperature
        )
        mean = (mean + np.einsum("rlk,lk->rl", _powers(mean), self.tuning.corrections)).clip(0, 1)
        reach = self.tuning.widths * np.hypot(self.tuning.floors, spread)
        return Estimate(mean, (mean - reach).clip(0, 1), (mean + reach).clip(0, 1), maps)


def _powers(values: NDArray) -> NDArray:
    return (2 * values[..., None] - 1) ** np.arange(3)


def _correction(estimates: NDArray, errors: NDArray) -> tuple[NDArray, NDArray]:
    """A ridge fit of the errors, if it clearly helps on each record when left out; and the errors then."""
    known = np.isfinite(errors)
    if known.sum() < 8:
        return np.zeros(3), errors
    basis = _powers(estimates[known])
    fit = np.linalg.solve(basis.T @ basis + np.eye(3), basis.T)
    left_out = errors.copy()
    left_out[known] = (errors[known] - basis @ fit @ errors[known]) / (1 - np.diag(basis @ fit))
    return (
        (fit @ errors[known], left_out)
        if np.nanmean(left_out**2) < 0.8 * np.nanmean(errors**2)
        else (np.zeros(3), errors)
    )


def _conformal(ratios: NDArray) -> float:
    """With too few ratios to reach the coverage, the largest is widened as a normal one would need."""
    ratios = np.sort(ratios[np.isfinite(ratios)])
    rank = COVERAGE * (len(ratios) + 1)
    if rank <= len(ratios):
        return float(np.interp(rank, np.arange(1, len(ratios) + 1), ratios))
    return float(max(ratios.max(initial=0), 1) * (1 + 2 / max(len(ratios), 0.2)))
