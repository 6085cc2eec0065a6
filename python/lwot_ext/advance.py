"""Explicit time steps of a batch of shells. csrc/wave/wave.h has the scheme."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import shell
from ._backend import native
from ._checks import check_floating, check_like
from ._ops import define_update
from .shell import FIELDS, ORDER, POINTS, SECTION_SIZE, TRANSLATIONS


class Shells(NamedTuple):
    """The runs of a batch, on grids of one size: rows = 5 down + 1, and columns = 5 across + 1."""

    sections: Tensor  # (runs, 25), each from `shell_section`
    areas: Tensor  # (runs, down, across, 6, 6): the weights of quadrature, times the stiffness that is left
    gains: Tensor  # (runs, 3, rows, columns): the velocity kept, and step / mass for translation and rotation
    corners: Tensor  # (runs, transducers, 2), int64: the first row and column of each patch
    patches: Tensor  # (runs, transducers, 5, patch rows, patch columns): the weights of the fields
    actuators: Tensor  # (runs,), int64: the transducer that drives


def shell_advance_(
    state: Tensor,
    shells: Shells,
    drives: Tensor,
    step: float,
    readings: int = 0,
    probes: Tensor | None = None,
    snapshots: int = 0,
) -> tuple[Tensor, Tensor]:
    """Takes a step for each column of `drives` (runs, steps), in place and outside autograd.

    `state` is (runs, 2, 5, rows, columns): the displacement, and the velocity half a step earlier. Returns
    the transducers' readings (runs, readings, transducers), and the displacements of the nodes `probes`
    (runs, snapshots, probes, 5). Both counts divide the steps, and the first of each precedes the first step.
    Corners, actuators and probes that are out of range are moved to the nearest in range.
    """
    probes = shells.actuators[:0] if probes is None else probes
    sensed = state.new_empty(len(state), readings, *shells.corners.shape[1:2])
    seen = state.new_empty(len(state), snapshots, probes.numel(), FIELDS)
    _advance(state, sensed, seen, *shells, drives, probes, step)
    return sensed, seen


def accelerate(state: Tensor, shells: Shells, load: Tensor, step: float) -> None:
    """One step under a load on the nodes."""
    displacement, velocity = state.unbind(1)
    sections, gains = shells.sections, shells.gains
    damped = displacement + sections[:, shell.DAMPING, None, None, None] * velocity
    stress = shell.stresses(shell.strains(shell.by_element(damped), sections), sections)
    force = load - shell.assemble(shell.forces(stress * shells.areas[:, None], sections))
    velocity *= gains[:, :1]
    velocity[:, :TRANSLATIONS] += gains[:, 1:2] * force[:, :TRANSLATIONS]
    velocity[:, TRANSLATIONS:] += gains[:, 2:] * force[:, TRANSLATIONS:]
    displacement += step * velocity


def reference(state: Tensor, readings: Tensor, snapshots: Tensor, *rest: Tensor) -> None:
    *parts, drives, probes, step = rest
    shells, (rows, columns), steps = Shells(*parts), state.shape[-2:], drives.shape[1]
    height, width = shells.patches.shape[-2:]
    entries = torch.arange(FIELDS * rows * columns, device=state.device).view(FIELDS, rows, columns)
    first = shells.corners[..., 0].clamp(0, rows - height) * columns
    first = first + shells.corners[..., 1].clamp(0, columns - width)
    entries, weights = first[..., None] + entries[:, :height, :width].flatten(), shells.patches.flatten(2)
    driving = torch.arange(len(state), device=state.device), shells.actuators.clamp(0, weights.shape[1] - 1)
    load = torch.zeros_like(state[:, 0]).flatten(1).scatter(1, entries[driving], weights[driving])

    for index in range(steps):
        if readings.numel() and index % (every := steps // readings.shape[1]) == 0:
            under = state[:, 0].flatten(1).gather(1, entries.flatten(1)).view_as(weights)
            readings[:, index // every] = (under * weights).sum(2)
        if snapshots.numel() and index % (every := steps // snapshots.shape[1]) == 0:
            snapshots[:, index // every] = state[:, 0].flatten(2)[..., probes.clamp(0, rows * columns - 1)].mT
        accelerate(state, shells, (drives[:, index, None] * load).view_as(state[:, 0]), float(step))


def _sizes(state: Tensor, readings: Tensor, snapshots: Tensor, *rest: Tensor) -> tuple[int, ...]:
    _, areas, _, _, patches, _, drives, probes, _ = rest
    for name, tensor, axes in (
        ("areas", areas, 5),
        ("patches", patches, 5),
        ("drives", drives, 2),
        ("readings", readings, 3),
        ("snapshots", snapshots, 4),
    ):
        if tensor.dim() != axes:
            raise ValueError(f"expected {name} to have {axes} axes, got the shape {tuple(tensor.shape)}")
    counts = drives.shape[1], readings.shape[1], snapshots.shape[1], probes.numel()
    return *areas.shape[:3], patches.shape[1], *patches.shape[3:], *counts


def _check(state: Tensor, readings: Tensor, snapshots: Tensor, *rest: Tensor) -> None:
    check_floating("state", state)
    runs, down, across, count, height, width, steps, read, seen, nodes = _sizes(
        state, readings, snapshots, *rest
    )
    rows, columns = ORDER * down + 1, ORDER * across + 1
    shapes = {
        "state": (runs, 2, FIELDS, rows, columns),
        "readings": (runs, read, count),
        "snapshots": (runs, seen, nodes, FIELDS),
        "sections": (runs, SECTION_SIZE),
        "areas": (runs, down, across, POINTS, POINTS),
        "gains": (runs, 3, rows, columns),
        "corners": (runs, count, 2),
        "patches": (runs, count, FIELDS, height, width),
        "actuators": (runs,),
        "drives": (runs, steps),
        "probes": (nodes,),
    }
    for (name, shape), tensor in zip(shapes.items(), (state, readings, snapshots, *rest), strict=False):
        check_like(
            name, tensor, shape, state, torch.int64 if name in ("corners", "actuators", "probes") else None
        )
    if not (down and across and count and 0 < height <= rows and 0 < width <= columns):
        raise ValueError(
            f"expected at least one element, and a patch that fits its {rows} by {columns} nodes; "
            f"got {count} of {height} by {width}"
        )
    for name, samples in (("readings", read), ("snapshots", seen)):
        if samples and (steps % samples or not steps):
            raise ValueError(f"expected the {samples} {name} to divide the {steps} steps")


def _kernel(state: Tensor, readings: Tensor, snapshots: Tensor, *rest: Tensor) -> None:
    given = (tensor.contiguous() for tensor in rest[:-1])
    sizes = _sizes(state, readings, snapshots, *rest)
    native.shell_advance(torch.get_num_threads(), state, readings, snapshots, *given, *sizes, rest[-1])


_advance = define_update(
    "shell_advance_(Tensor(a!) state, Tensor(b!) readings, Tensor(c!) snapshots, Tensor sections, "
    "Tensor areas, Tensor gains, Tensor corners, Tensor patches, Tensor actuators, Tensor drives, "
    "Tensor probes, float step) -> ()",
    check=_check,
    kernel=_kernel,
    reference=reference,
)
