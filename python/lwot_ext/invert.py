"""The inverse of an ICNN's gradient, by descent. csrc/icnn/invert.h has the method."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._backend import native
from ._checks import check_at_least, check_like
from ._ops import define_update
from .icnn import check_network, gradient_reference

FIRST_LENGTH, LONGEST = 0.5, 10.0


def icnn_invert_(x: Tensor, y: Tensor, weights: Tensor, hidden: Sequence[int], steps: int) -> Tensor:
    """Moves each row of x towards the point where `icnn_gradient` is y, outside autograd, and returns x.

    That point also attains the convex conjugate, f*(y) = <x, y> - f(x).
    """
    _invert(x, y, weights, hidden, steps)
    return x


def reference(x: Tensor, y: Tensor, weights: Tensor, hidden: Sequence[int], steps: int) -> None:
    residual = gradient_reference(x, weights, hidden) - y
    length = torch.full_like(x[..., :1], FIRST_LENGTH)
    for _ in range(steps):
        trial = x - length * residual
        trial_residual = gradient_reference(trial, weights, hidden) - y
        drop = residual - trial_residual
        overlap, square = (residual * drop).sum(-1, True), residual.square().sum(-1, True)
        kept = overlap <= 2 * square
        next_length = (length * overlap / drop.square().sum(-1, True)).clamp(max=LONGEST)
        length = torch.where(kept, torch.where(overlap > 0, next_length, length), length * square / overlap)
        x.copy_(torch.where(kept, trial, x))
        residual = torch.where(kept, trial_residual, residual)


def _check(x: Tensor, y: Tensor, weights: Tensor, hidden: Sequence[int], steps: int) -> None:
    check_network(x, weights, hidden)
    check_like("y", y, x.shape, x)
    check_at_least("steps", steps, 0)


def _kernel(x: Tensor, y: Tensor, weights: Tensor, hidden: Sequence[int], steps: int) -> None:
    sizes = x.shape[:-2].numel(), *x.shape[-2:]
    native.invert(torch.get_num_threads(), x, y.contiguous(), weights.contiguous(), *sizes, hidden, steps)


_invert = define_update(
    "icnn_invert_(Tensor(a!) x, Tensor y, Tensor weights, int[] hidden, int steps) -> ()",
    check=_check,
    kernel=_kernel,
    reference=reference,
)
