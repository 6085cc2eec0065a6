"""The paper's convolutional network."""

import torch
from torch import Tensor

from ...nn import ICNN, Dense, Extractor
from ..network import Adaptable
from ..recipes import Recipe


class Network(Adaptable):
    def __init__(
        self,
        recipe: Recipe,
        length: int,
        labels: int,
        adapted: bool,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.extractor = Extractor(
            1, recipe.filters, recipe.taps, recipe.pools, recipe.dropout, generator=generator
        )
        self.first = Dense(self.extractor.output_size(length), recipe.features, generator=generator)
        self.second = Dense(recipe.features, recipe.features, generator=generator)
        self.output = Dense(recipe.features, labels, generator=generator)
        # Last, so that with one seed every method starts from the same f and g.
        self.psi = ICNN(recipe.features, recipe.hidden, generator=generator) if adapted else None

    def f(self, x: Tensor, keys: Tensor | None = None, y: Tensor | None = None) -> Tensor:
        return self.second(self.first(self.extractor(x, keys)).relu()).relu()

    def g(self, z: Tensor) -> Tensor:
        return self.output(z.relu()).sigmoid()

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        return (self.g(z) - y).square().mean((-2, -1))

    def guess(self, z: Tensor, records: int) -> Tensor:
        return self.g(z)

    def freeze_extractor(self) -> None:
        self.extractor.requires_grad_(False)

    def forward(self, x: Tensor, on_source: bool = False) -> Tensor:
        z = self.f(x)
        return self.g(z if on_source or self.psi is None else self.psi.gradient(z))
