"""A network that reads whole residuals, reflections and all. It needs the thousands of cases of a twin."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ...nn import Dense
from ...nn.replay import columns
from ..detect.envelopes import USUAL_GATE
from ..recipes import Recipe
from .locator import FLOOR, Design, Locator, apart, known_mean, normalised, regression_loss
from .scene import Fact


class Patterns(Locator):
    def __init__(self, design: Design, recipe: Recipe, generator: torch.Generator) -> None:
        super().__init__(design, generator)
        inputs, labels = design.pairs * (4 * ((design.count + 1) // 2) + 2) + 1, len(design.scale.names)
        width = min(320, max(96, 2**21 // inputs))
        self.first = Dense(inputs, width, generator=generator)
        self.second = Dense(width, 160, generator=generator)
        self.code = Dense(161, recipe.features + labels, generator=generator)
        # A guess that starts at random takes most of a short training to unlearn.
        self.code.weight.data[:, [recipe.features + label for label in design.others]] = 0
        self.map = (
            Dense(recipe.features + labels, math.prod(design.cells), generator=generator)
            if design.cells
            else None
        )
        self.size, self.label_cost = recipe.features + labels, recipe.label_cost

    def f(self, x: Tensor, keys: Tensor | None = None, y: Tensor | None = None) -> Tensor:
        """A code, and then a guess at the labels, so that transport pays for changing them."""
        waves, facts = self.disturbed(*apart(x)) if self.training else apart(x)
        waves, power, known, level = normalised(waves, facts)
        waves, power, known = waves[:, :, :, ::2], power[..., ::2], known[..., ::2]
        phases = waves * (power + 0.01).rsqrt().sqrt()[..., None]
        parts = (
            (0.5 * (power + FLOOR**2).log() + 0.7) * known,
            (2 * power.sqrt() - 1.6) * known,
            phases.flatten(3),
        )
        gaps = torch.stack([1 - facts[..., Fact.USABLE], facts[..., Fact.START] / USUAL_GATE], 3)
        inputs = torch.cat([torch.cat([*parts, gaps], 3).flatten(2), level[:, :, 0]], 2)
        hidden = functional.silu(self.second(functional.silu(self.first(inputs))))
        # The level says most of the severity, and would be lost among the other inputs.
        code, guess = self.code(torch.cat([hidden, 3 * level[:, :, 0]], 2)).tensor_split(
            [-len(self.design.scale.names)], 2
        )
        return torch.cat([functional.silu(code), self._label_weight * (guess.sigmoid() - 0.5)], 2)

    @property
    def _label_weight(self) -> float:
        return max(self.label_cost, 0.01) * math.sqrt(self.size)

    def _guess(self, z: Tensor) -> Tensor:
        return z[..., -len(self.design.scale.names) :] / self._label_weight + 0.5

    def g(self, z: Tensor) -> Tensor:
        if self.map is None:
            return z.new_zeros(*z.shape[:2], 1)
        return self.map(torch.cat([z[..., : -len(self.design.scale.names)], 4 * self._guess(z) - 2], 2))

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        design, guess = self.design, self._guess(z)
        loss = regression_loss(columns(guess, design.others), columns(y, design.others))
        if not design.cells:
            return loss
        position = columns(y, design.scale.position)
        along_x, along_y = (
            (
                -0.5
                * (
                    torch.arange(count, device=y.device) + 0.5 - count * place[..., None].nan_to_num()
                ).square()
            ).softmax(2)
            for count, place in zip(design.cells, position.unbind(2), strict=True)
        )
        entropy = -(self.g(z).log_softmax(2) * (along_y[..., None] * along_x[..., None, :]).flatten(2)).sum(2)
        return (
            loss
            + known_mean(entropy, position.isfinite().all(2))
            + 0.2 * regression_loss(columns(guess, design.scale.position), position)
        )

    def guess(self, z: Tensor, records: int) -> Tensor:
        return self._guess(z)

    def freeze_extractor(self) -> None:
        self.first.requires_grad_(False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z = self.moved(self.f(x.expand(len(self.first.weight), *x.shape[-3:])))
        return self.g(z), self._guess(z)[:, :, None, self.design.others]
