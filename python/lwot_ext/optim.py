"""The projection onto nonnegative weights, alone and fused with Adam."""

from typing import NamedTuple

import torch
from torch import Tensor

from ._backend import has_kernel, native
from ._checks import check_at_least, check_axes, check_floating, check_fraction, check_like
from ._ops import are_plain, define_update


class AdamState(NamedTuple):
    """Everything that a step of Adam changes. It is all in tensors, so a CUDA graph's replay advances it."""

    weights: Tensor  # ([models,] size)
    moments: Tensor  # ([models,] 2, size)
    steps: Tensor  # ([models]), int64

    @classmethod
    def start(cls, weights: Tensor) -> "AdamState":
        """Steps will write to `weights` itself."""
        *models, size = weights.shape
        return cls(weights, weights.new_zeros(*models, 2, size), weights.new_zeros(models, dtype=torch.int64))


def project_nonnegative_(weights: Tensor) -> Tensor:
    """Sets negative entries to zero, in place and outside autograd, and returns `weights`."""
    # The dispatcher would take longer than the kernel, so a plain tensor goes round it.
    if (
        not torch.compiler.is_compiling()
        and are_plain(weights)
        and weights.is_leaf
        and weights.is_contiguous()
        and has_kernel(weights)
    ):
        _project_kernel(weights)
        torch._C._increment_version((weights,))
    else:
        _project(weights)
    return weights


def adam_step_(
    state: AdamState,
    gradient: Tensor,
    rate: Tensor | float,
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    convex_start: int | None = None,
) -> None:
    """One step of Adam, after which the weights from `convex_start` on are projected.

    `rate` is a number, or a tensor with one for each model.
    """
    weights = state.weights
    rates = rate if isinstance(rate, Tensor) else weights.new_full(weights.shape[:-1], rate)
    _adam(*state, gradient, rates, *betas, eps, weights.shape[-1] if convex_start is None else convex_start)


def check_adam(state: AdamState, beta1: float, beta2: float, eps: float) -> None:
    weights, moments, steps = state
    check_axes("weights", weights, "size")
    check_like("moments", moments, (*weights.shape[:-1], 2, weights.shape[-1]), weights)
    check_like("steps", steps, weights.shape[:-1], weights, torch.int64)
    check_fraction("beta1", beta1)
    check_fraction("beta2", beta2)
    check_at_least("eps", eps, 0)


def adam_reference(
    state: AdamState,
    gradient: Tensor,
    rates: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
    convex_start: int,
) -> None:
    """`rates` broadcasts against the weights."""
    weights, moments, steps = state
    step = steps.add_(1)[..., None].to(weights.dtype)
    mean = moments[..., 0, :].lerp_(gradient, 1 - beta1) / (1 - beta1**step)
    square = moments[..., 1, :].lerp_(gradient.square(), 1 - beta2) / (1 - beta2**step)
    weights.sub_(rates * mean / (square.sqrt() + eps))[..., convex_start:].clamp_(min=0)


def _check_step(
    weights: Tensor,
    moments: Tensor,
    steps: Tensor,
    gradient: Tensor,
    rates: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
    convex_start: int,
) -> None:
    check_adam(AdamState(weights, moments, steps), beta1, beta2, eps)
    check_like("gradient", gradient, weights.shape, weights)
    check_like("rate", rates, weights.shape[:-1], weights)
    if not 0 <= convex_start <= weights.shape[-1]:
        raise ValueError(f"expected convex_start to be 0 to {weights.shape[-1]}, got {convex_start}")


def _step_kernel(
    weights: Tensor, moments: Tensor, steps: Tensor, gradient: Tensor, rates: Tensor, *options: float
) -> None:
    tensors = weights, moments, steps, gradient.contiguous(), rates.contiguous()
    native.adam(torch.get_num_threads(), *tensors, steps.numel(), weights.shape[-1], *options)


def _project_kernel(weights: Tensor) -> None:
    native.project(torch.get_num_threads(), weights, weights.numel())


_project = define_update(
    "project_nonnegative_(Tensor(a!) weights) -> ()",
    check=lambda weights: check_floating("weights", weights),
    kernel=_project_kernel,
    reference=lambda weights: weights.clamp_(min=0),
)

_adam = define_update(
    "adam_step_(Tensor(a!) weights, Tensor(b!) moments, Tensor(c!) steps, Tensor gradient, Tensor rates,"
    " float beta1, float beta2, float eps, SymInt convex_start) -> ()",
    check=_check_step,
    kernel=_step_kernel,
    reference=lambda weights, moments, steps, gradient, rates, *options: adam_reference(
        AdamState(weights, moments, steps), gradient, rates[..., None], *options
    ),
)
