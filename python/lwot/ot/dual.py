"""The dual of the transport problem, in two potentials or in one and its conjugate."""

import torch
from torch import Tensor

import lwot_ext

from ..nn import ICNN


def w2_loss(psi: ICNN, phi: ICNN, x: Tensor, y: Tensor, *, image: Tensor | None = None) -> Tensor:
    """W2^2 between the rows of x and of y, for the cost |x - y|^2, as two potentials estimate it:

        2 mean(phi(T x) - <x, T x>) - 2 mean(phi(y)) + mean |x|^2 + mean |y|^2,   T = grad psi

    psi should minimise it and phi maximise it. It is differentiable in x, y and both potentials, also
    through T. Pass `image` if T x is at hand. Eq. 10 of Postorino et al. (2023) uses half of it.
    """
    image = psi.gradient(x) if image is None else image
    on_x = 2 * phi(image) + (x * (x - 2 * image)).sum(-1)
    on_y = y.square().sum(-1) - 2 * phi(y)
    return on_x.mean(-1) + on_y.mean(-1)


def invert(psi: ICNN, phi: ICNN, y: Tensor) -> Tensor:
    """The x at which the gradient of psi is y, by at most 240 steps of descent from the gradient of phi."""
    x, unsolved = phi.gradient(y), torch.arange(len(y), device=y.device)
    for steps in (16, 32, 64, 128):
        aim = y[unsolved]
        x[unsolved] = found = lwot_ext.icnn_invert_(x[unsolved], aim, psi.weights, psi.hidden, steps)
        unsolved = unsolved[(psi.gradient(found) - aim).square().mean(1) > 1e-8]
    return x


def semi_dual(psi: ICNN, phi: ICNN, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """psi(x), and its conjugate at y, for each row.

    The sum of their means is least for the optimal psi, and is then the greatest mean <x, y> of any plan.
    """
    best = invert(psi, phi, y)
    return psi(x).double(), ((best * y).sum(1) - psi(best)).double()
