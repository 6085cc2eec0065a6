"""How NeuralTransport trains: its defaults, and the run of Algorithm 1 that follows them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

import lwot_ext

from ..errors import InputError
from ..nn import ICNN, run_training
from ..parts import Progress
from .stopping import CHECKS, FEWEST_SAMPLES, EarlyStopping, hold_out

BATCH = 128
FEWEST_PER_DIMENSION = 8


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: tuple[int, int]
    map_steps: int
    potential_steps: int
    refine_steps: int
    rate: float
    may_stop_early: bool
    psi_leads: bool  # psi is the outer player, and phi the one that answers it


def plan(
    x: Tensor,
    y: Tensor,
    steps: int | None,
    batch_size: int | tuple[int, int] | None,
    map_steps: int | None,
    potential_steps: int | None,
    refine_steps: int | None,
    rate: float | None,
) -> Schedule:
    """Fills in what the user left out."""
    published = map_steps is not None or potential_steps is not None
    batches = torch.tensor(BATCH if batch_size is None else batch_size).flatten().tolist()
    schedule = Schedule(
        steps=most_steps(min(len(x), len(y)), x.shape[1]) if steps is None else steps,
        batch_size=(batches[0], batches[-1]),
        map_steps=(4 if published else 1) if map_steps is None else map_steps,
        potential_steps=1 if potential_steps is None else potential_steps,
        refine_steps=(0 if published else default_refine_steps(x.shape[1]))
        if refine_steps is None
        else refine_steps,
        rate=0.01 * min(1, math.sqrt(128 / x.shape[1])) if rate is None else rate,
        may_stop_early=steps is None,
        psi_leads=not published,
    )
    if len(batches) > 2 or not all(isinstance(batch, int) and batch > 0 for batch in batches):
        raise InputError(
            f"expected batch_size to be a positive whole number or a pair of them, got {batch_size}"
        )
    for name, least in (
        ("steps", 0),
        ("map_steps", 1),
        ("potential_steps", 1),
        ("refine_steps", 0),
        ("rate", 0),
    ):
        if not getattr(schedule, name) >= least:
            raise InputError(f"expected {name} to be at least {least}, got {getattr(schedule, name)}")
    return schedule


def default_refine_steps(dim: int) -> int:
    """The conjugate is harder to find in many dimensions."""
    return 7 if dim <= 32 else 14


def most_steps(samples: int, dim: int) -> int:
    """Very few samples support only the linear start."""
    return (
        0 if samples < max(FEWEST_SAMPLES, FEWEST_PER_DIMENSION * dim) else min(max(2 * samples, 500), 40000)
    )


def follow(
    schedule: Schedule,
    psi: ICNN,
    phi: ICNN,
    x: Tensor,
    y: Tensor,
    generator: torch.Generator,
    progress: Progress | None,
) -> None:
    """Trains with a rate that warms up and then falls to zero, and keeps an average of the late weights."""
    key, stopping = torch.randint(2**62, (), generator=generator).to(x.device), None
    if schedule.may_stop_early and schedule.steps:
        (x, held_x), (y, held_y) = hold_out(x, generator), hold_out(y, generator)
        stopping = EarlyStopping(psi, phi, held_x, held_y)
    order = -1 if schedule.psi_leads else 1
    inner, outer = [lwot_ext.AdamState.start(net.weights.detach().clone()) for net in (psi, phi)][::order]
    averages = [net.weights.detach() for net in (psi, phi)][::order]
    inner_samples, outer_samples = (x, y)[::order]
    inner_steps, outer_steps = (schedule.map_steps, schedule.potential_steps)[::order]
    inner_batch, outer_batch = schedule.batch_size[::order]
    # The quadratic term moves every point at once, and a wide layer sums many convex weights' steps.
    rates = schedule.rate * x.new_tensor([[0.15, 1, 0.4 * min(1, 128 / max(psi.hidden))]] * 2)
    # Calls short enough for a smooth schedule and a prompt Ctrl-C, and long enough to cost nothing.
    rounds = math.ceil(
        schedule.steps / max(1, min(25, schedule.steps // 16, 2**16 // max(schedule.batch_size)))
    )

    def check_due(index: int) -> bool:
        return (index + 1) * CHECKS // rounds > index * CHECKS // rounds

    def one_round(index: int) -> Tensor:
        done, end = (schedule.steps * i // rounds for i in (index, index + 1))
        lwot_ext.minimax_(
            inner,
            outer,
            inner_samples,
            outer_samples,
            psi.hidden,
            rates * (min(1, (index + 1) / 4) * (1 - index / rounds)),
            key,
            iterations=end - done,
            batch_size=(inner_batch, outer_batch),
            map_steps=inner_steps,
            potential_steps=outer_steps,
            refine_steps=schedule.refine_steps,
        )
        for average, state in zip(averages, (inner, outer), strict=True):
            average.lerp_(state.weights, 1 / (1 + index / 10))
        return inner.weights.sum() + outer.weights.sum()

    run_training(
        rounds,
        one_round,
        progress,
        lambda index: bool(stopping and check_due(index) and stopping.should_stop()),
    )
    if stopping:
        stopping.restore()
