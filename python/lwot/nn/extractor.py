"""The convolutional part of the network."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .layers import ConvBlock


class Extractor(nn.Module):
    """Blocks of two convolutions, a max pool, a normalisation and dropout; an entry of each list a block.

    Records are normalised apart, so a record's features do not depend on its batch.
    """

    def __init__(
        self,
        channels: int = 1,
        filters: Sequence[int] = (8, 16, 32, 64),
        taps: Sequence[int] = (10, 10, 5, 5),
        pools: Sequence[int] = (10, 4, 4, 4),
        dropout: float = 0.05,
        *,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        if not (len(filters) == len(taps) == len(pools) > 0 and min(channels, *filters, *taps, *pools) > 0):
            raise ValueError(
                "expected positive channels, and a positive entry for each block in filters, taps and pools, "
                f"got {channels}, {tuple(filters)}, {tuple(taps)} and {tuple(pools)}"
            )
        self.dropout, self.outputs, self.stride = dropout, filters[-1], math.prod(pools)
        sizes = zip((channels, *filters[:-1]), filters, taps, pools, strict=True)
        self.blocks = nn.ModuleList(ConvBlock(*size, generator=generator) for size in sizes)

    @classmethod
    def paper(cls) -> "Extractor":
        """The convolutions of Postorino et al. (2023): (n, 1, 6024) to (n, 576)."""
        return cls()

    def output_size(self, length: int) -> int:
        return self.outputs * (length // self.stride)

    def forward(self, x: Tensor, keys: Tensor | None = None) -> Tensor:
        """(n, channels, length) to (n, output_size(length)).

        `keys` (int64, one for each model) fixes the dropout, which otherwise follows torch's generator.
        """
        if x.dim() >= 3 and x.shape[-1] < self.stride:
            raise ValueError(
                f"expected at least {self.stride} samples, the product of the pools, got {x.shape[-1]}"
            )
        dropout = self.dropout if self.training else 0.0
        if dropout and keys is None:
            keys = torch.randint(2**62, x.shape[:-3], device=x.device)
        for index, block in enumerate(self.blocks):
            x = block(x, dropout, keys + (index << 56) if index and keys is not None else keys)
        return x.flatten(-2)
