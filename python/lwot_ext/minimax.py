"""Many iterations of Algorithm 1 (Postorino et al., 2023) in one call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._backend import native
from ._checks import check_at_least, check_axes, check_like
from ._ops import define_update
from ._random import random_bits
from .icnn import check_network, forward_reference, gradient_reference, icnn_convex_start
from .invert import reference as invert_reference
from .optim import AdamState, adam_reference, check_adam


def minimax_(
    psi: AdamState,
    phi: AdamState,
    x: Tensor,
    y: Tensor,
    hidden: Sequence[int],
    rates: Tensor,
    keys: Tensor,
    *,
    iterations: int,
    batch_size: tuple[int, int],
    map_steps: int = 4,
    potential_steps: int = 1,
    refine_steps: int = 0,
    betas: tuple[float, float] = (0.5, 0.99),
    eps: float = 1e-8,
) -> None:
    """Trains two ICNNs in place, so that the gradient of psi carries x's distribution onto y's.

    An iteration is `map_steps` projected Adam steps in which psi lowers

        J = mean(phi(grad psi(x)) - <x, grad psi(x)>) - mean(phi(y)),

    then `potential_steps` in which phi raises it. Between the two, `refine_steps` of `icnn_invert_` take
    grad psi(x) nearer to J's true minimum, so that phi cannot profit from psi's errors. The published
    algorithm has none.

    x and y are ([models,] n, dim), each with its own n. A batch of n or more is the whole set; a smaller
    one is drawn with replacement, from `keys` (int64, one for each model) and the count of steps.
    `rates` is ([models,] 2, 3): for psi and for phi, the learning rates of the quadratic term, of the other
    free weights, and of the convex weights.
    """
    counts = iterations, map_steps, potential_steps, refine_steps, *batch_size
    _minimax(*psi, *phi, x, y, rates, keys, hidden, *counts, *betas, eps)


class _Arguments(NamedTuple):
    psi: AdamState
    phi: AdamState
    x: Tensor
    y: Tensor
    rates: Tensor
    keys: Tensor
    hidden: Sequence[int]
    iterations: int
    map_steps: int
    potential_steps: int
    refine_steps: int
    x_batch: int
    y_batch: int
    beta1: float
    beta2: float
    eps: float


def _name(args: tuple[Any, ...]) -> _Arguments:
    return _Arguments(AdamState(*args[:3]), AdamState(*args[3:6]), *args[6:])


def reference(a: _Arguments) -> None:
    dim, size = a.x.shape[-1], a.psi.weights.shape[-1]
    convex = icnn_convex_start(dim, a.hidden)
    index = torch.arange(size, device=a.x.device)
    group = torch.where(index >= convex, 2, torch.where(index >= convex - (dim + 1) * dim, 0, 1))

    def draw(samples: Tensor, batch: int, counter: Tensor) -> Tensor:
        if batch >= samples.shape[-2]:
            return samples
        rows = random_bits(a.keys, counter, batch) * samples.shape[-2] >> 32
        return samples.take_along_dim(rows[..., None], -2)

    def psi_loss(weights: Tensor, x: Tensor) -> Tensor:
        image = gradient_reference(x, weights, a.hidden)
        return (forward_reference(image, a.phi.weights, a.hidden) - (x * image).sum(-1)).mean(-1).sum()

    def phi_loss(weights: Tensor, image: Tensor, y: Tensor) -> Tensor:
        on_y, on_image = (forward_reference(points, weights, a.hidden).mean(-1) for points in (y, image))
        return (on_y - on_image).sum()

    def descend(state: AdamState, which: int, loss: Any, *data: Tensor) -> None:
        gradient = torch.func.grad(loss)(state.weights, *data)
        adam_reference(state, gradient, a.rates[..., which, group], a.beta1, a.beta2, a.eps, convex)

    for _ in range(a.iterations):
        for _ in range(a.map_steps):
            x = draw(a.x, a.x_batch, 2 * a.psi.steps)
            descend(a.psi, 0, psi_loss, x)
        image = gradient_reference(x, a.psi.weights, a.hidden)
        invert_reference(image, x, a.phi.weights, a.hidden, a.refine_steps)
        for _ in range(a.potential_steps):
            descend(a.phi, 1, phi_loss, image, draw(a.y, a.y_batch, 2 * a.phi.steps + 1))


def _check(a: _Arguments) -> None:
    for name, state in (("psi", a.psi), ("phi", a.phi)):
        check_network(a.x, state.weights, a.hidden, f"the weights of {name}")
        check_adam(state, a.beta1, a.beta2, a.eps)
    models = a.x.shape[:-2]
    check_axes("y", a.y, "n", "dim")
    check_like("y", a.y, (*models, a.y.shape[-2], a.x.shape[-1]), a.x)
    check_like("rates", a.rates, (*models, 2, 3), a.x)
    check_like("keys", a.keys, models, a.x, torch.int64)
    check_at_least("iterations", a.iterations, 0)
    check_at_least("map_steps", a.map_steps, 1)
    check_at_least("potential_steps", a.potential_steps, 1)
    check_at_least("refine_steps", a.refine_steps, 0)
    for name, samples, batch in (("x", a.x, a.x_batch), ("y", a.y, a.y_batch)):
        check_at_least(f"the number of samples in {name}", samples.shape[-2], 1)
        check_at_least(f"the batch size of {name}", batch, 1)


def _kernel(a: _Arguments) -> None:
    def potential(state: AdamState, samples: Tensor, batch: int, steps: int) -> tuple[Any, ...]:
        count = samples.shape[-2]
        return *state, samples.contiguous(), count, min(batch, count), steps

    psi = potential(a.psi, a.x, a.x_batch, a.map_steps)
    phi = potential(a.phi, a.y, a.y_batch, a.potential_steps)
    sizes = a.keys.numel(), a.x.shape[-1], a.hidden, a.iterations, a.refine_steps
    threads = torch.get_num_threads()
    native.minimax(
        threads, psi, phi, a.rates.contiguous(), a.keys.contiguous(), *sizes, a.beta1, a.beta2, a.eps
    )


_minimax = define_update(
    "minimax_(Tensor(a!) psi, Tensor(b!) psi_moments, Tensor(c!) psi_steps,"
    " Tensor(d!) phi, Tensor(e!) phi_moments, Tensor(f!) phi_steps,"
    " Tensor x, Tensor y, Tensor rates, Tensor keys, int[] hidden, int iterations, int map_steps,"
    " int potential_steps, int refine_steps, SymInt x_batch, SymInt y_batch,"
    " float beta1, float beta2, float eps) -> ()",
    check=lambda *args: _check(_name(args)),
    kernel=lambda *args: _kernel(_name(args)),
    reference=lambda *args: reference(_name(args)),
)
