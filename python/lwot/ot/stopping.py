"""Stops a fit once it learns its samples rather than their distribution."""

import torch
from torch import Tensor

from ..nn import ICNN
from .dual import semi_dual

FEWEST_SAMPLES = 20
CHECKS, PATIENCE = 20, 4


def hold_out(samples: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The samples to train on, and a random tenth (at most 2,048) to check on."""
    order = torch.randperm(len(samples), generator=generator).to(samples.device)
    count = min(len(samples) // 10, 2048)
    return samples[order[count:]], samples[order[:count]]


class EarlyStopping:
    """Keeps the latest weights that the held-out semi-dual does not show to be worse than the best so far."""

    def __init__(self, psi: ICNN, phi: ICNN, x: Tensor, y: Tensor) -> None:
        self._nets, self._samples = (psi, phi), (x, y)
        self._best = semi_dual(psi, phi, x, y)
        self._rise, self._failures = 0.0, 0
        self._keep()

    def should_stop(self) -> bool:
        terms = semi_dual(*self._nets, *self._samples)
        # Row by row, so that most of the sampling noise cancels.
        changes = [now - best for now, best in zip(terms, self._best, strict=True)]
        rise = sum(float(change.mean()) for change in changes)
        standard_error = sum(float(change.var()) / len(change) for change in changes) ** 0.5
        if rise < 0:
            self._best = terms
        if rise < 2 * standard_error:
            self._keep()
        else:
            # While the rate is high the value can leap, and then takes many checks to fall back.
            self._failures = self._failures + 1 if rise >= self._rise else 0
        self._rise = max(rise, 0)
        return self._failures >= PATIENCE

    def restore(self) -> None:
        for net, weights in zip(self._nets, self._kept, strict=True):
            net.weights.copy_(weights)

    def _keep(self) -> None:
        self._kept, self._failures = [net.weights.clone() for net in self._nets], 0
