"""Batches and dropout keys for a stack of models. Each model draws from its own generator alone."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..nn.replay import from_host


class Examples(NamedTuple):
    inputs: Tensor  # (records, ...)
    labels: Tensor  # (records, labels), in [0, 1]; NaN where unknown


class Batches:
    """A batch is the model's source records followed by its target records; either part may be absent."""

    def __init__(
        self,
        examples: Sequence[Sequence[Examples]],
        sizes: Sequence[int],
        generators: Sequence[torch.Generator],
        device: torch.device,
    ) -> None:
        """examples[model][part] gives sizes[part] records of each batch."""
        self.sizes, self.generators, self.device = list(sizes), generators, device
        every = list({id(part): part for parts in examples for part in parts}.values())
        self._table = Examples(*(torch.cat(column).to(device) for column in zip(*every, strict=True)))
        rows = torch.arange(len(self._table.labels)).split([len(part.labels) for part in every])
        rows_of = dict(zip(map(id, every), rows, strict=True))
        self._rows = [[rows_of[id(part)] for part in parts] for parts in examples]
        self._keys = torch.stack([torch.randint(2**55, (), generator=g) for g in generators]).to(device)
        whole = all(len(own) == size for parts in self._rows for own, size in zip(parts, sizes, strict=True))
        self._only_batch = None
        if whole:
            self._only_batch = self._gather(
                torch.stack([torch.cat(parts) for parts in self._rows]).to(device)
            )

    def sample(self) -> Examples:
        """(models, records, ...), without replacement."""
        return self._only_batch or self._gather(from_host(self._draw_rows, self.device))

    def _draw_rows(self) -> Tensor:
        chosen = []
        for parts, generator in zip(self._rows, self.generators, strict=True):
            drawn = zip(parts, self.sizes, strict=True)
            chosen.append(
                torch.cat([own[torch.randperm(len(own), generator=generator)[:size]] for own, size in drawn])
            )
        return torch.stack(chosen)

    def fresh_keys(self) -> Tensor:
        # In place, so that the replay of a graph advances them; and a copy, since autograd may keep it.
        return self._keys.add_(1).clone()

    def split(self, tensor: Tensor) -> Sequence[Tensor]:
        """The parts of anything that has as many rows for each record of a batch."""
        return tensor.split([size * tensor.shape[1] // sum(self.sizes) for size in self.sizes], 1)

    def _gather(self, index: Tensor) -> Examples:
        return Examples(
            *(column.index_select(0, index.flatten()).unflatten(0, index.shape) for column in self._table)
        )
