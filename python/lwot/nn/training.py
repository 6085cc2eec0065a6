"""The one training loop, and the optimiser of the losses that alternate in it."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

import lwot_ext

from ..errors import DivergenceError
from ..parts import Progress
from .replay import from_host

_CHECK_EVERY = 20  # a check makes the host wait for a GPU
_WARM_UP = 0.1


def run_training(
    rounds: int,
    one_round: Callable[[int], Tensor],
    progress: Progress | None = None,
    stop_after: Callable[[int], bool] = lambda index: False,
) -> Tensor:
    """Calls one_round(0), one_round(1), ..., which steps its players in turn and returns their losses.

    Returns the losses of all the rounds, and raises once one is not finite.
    """
    losses: list[Tensor] = []
    for index in range(rounds):
        losses.append(one_round(index).detach())
        last = stop_after(index) or index + 1 == rounds
        if last or (index + 1) % _CHECK_EVERY == 0:
            check_finite(
                [torch.stack(losses[-_CHECK_EVERY:])], f"{(index + 1) / rounds:.0%} of the way through"
            )
        if progress:
            progress(1.0 if last else (index + 1) / rounds)
        if last:
            break
    return torch.stack(losses) if losses else torch.empty(0)


def check_finite(tensors: Iterable[Tensor], when: str) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise DivergenceError(f"training diverged to NaN or infinity {when}; try a lower learning rate")


class Adam:
    """Adam over a stack's parameters, which it moves into one buffer for a single fused step.

    With `steps`, the rate warms up and then falls to zero over that many. `decay` is AdamW's.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        rate: float,
        convex_start: int | None = None,
        *,
        steps: int = 0,
        decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        self.parameters, self._convex_start = list(parameters), convex_start
        self._betas = betas
        self._rate, self._steps, self._decay, self._taken = rate, steps, decay, 0
        weights = torch.cat([parameter.detach().flatten(1) for parameter in self.parameters], 1)
        pieces = weights.split([parameter[0].numel() for parameter in self.parameters], 1)
        for parameter, piece in zip(self.parameters, pieces, strict=True):
            parameter.data = piece.view(parameter.shape)
        self._state = lwot_ext.AdamState.start(weights)
        self._steady_factors = self._factors(rate).to(weights.device)

    def step(self, gradients: Iterable[Tensor]) -> None:
        gradient = torch.cat([piece.flatten(1) for piece in gradients], 1)
        rates, kept = from_host(self._next_factors, gradient.device) if self._steps else self._steady_factors
        if self._decay:
            self._state.weights.mul_(kept[:, None])
        lwot_ext.adam_step_(self._state, gradient, rates, betas=self._betas, convex_start=self._convex_start)

    def _next_factors(self) -> Tensor:
        self._taken += 1
        done = self._taken / (self._steps + 1)
        return self._factors(self._rate * (min(1, done / _WARM_UP) * math.cos(math.pi / 2 * done) ** 2))

    def _factors(self, rate: float) -> Tensor:
        """(2, models): the rate, and the share of a weight that its decay keeps."""
        weights = self._state.weights
        return torch.tensor([[rate], [1 - rate * self._decay]], dtype=weights.dtype).repeat(1, len(weights))


def minimise(losses: Tensor, *optimisers: Adam) -> Tensor:
    """One step of each optimiser down `losses`, one for each model, which it returns."""
    parameters = [parameter for optimiser in optimisers for parameter in optimiser.parameters]
    gradients = iter(torch.autograd.grad(losses.sum(), parameters, materialize_grads=True))
    for optimiser in optimisers:
        optimiser.step([next(gradients) for _ in optimiser.parameters])
    return losses
