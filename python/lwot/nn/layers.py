"""Layers whose parameters may have a leading dimension over models."""

import itertools

import torch
from torch import Tensor, nn

import lwot_ext


def _glorot(*shape: int, generator: torch.Generator | None) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape), generator=generator))


class Dense(nn.Module):
    """x @ weight + bias."""

    def __init__(self, inputs: int, outputs: int, *, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.weight = _glorot(inputs, outputs, generator=generator)
        self.bias = nn.Parameter(torch.zeros(1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return (torch.baddbmm if self.weight.dim() == 3 else torch.addmm)(self.bias, x, self.weight)


class ConvBlock(nn.Module):
    """The parameters of `lwot_ext.conv1d_block`."""

    def __init__(
        self, inputs: int, outputs: int, taps: int, pool: int, *, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        self.pool = pool
        self.first = _glorot(outputs, inputs, taps, generator=generator)
        self.first_bias = nn.Parameter(torch.zeros(outputs))
        self.second = _glorot(outputs, outputs, taps, generator=generator)
        self.second_bias = nn.Parameter(torch.zeros(outputs))
        self.gain = nn.Parameter(torch.ones(outputs))
        self.shift = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, dropout: float, keys: Tensor | None) -> Tensor:
        weights = self.first, self.first_bias, self.second, self.second_bias, self.gain, self.shift
        return lwot_ext.conv1d_block(x, *weights, self.pool, dropout, keys)


class Perceptron(nn.Sequential):
    """Dense layers of these sizes, with an activation between them."""

    def __init__(
        self, *sizes: int, generator: torch.Generator | None = None, activation: type[nn.Module] = nn.SiLU
    ) -> None:
        layers = [
            own
            for pair in itertools.pairwise(sizes)
            for own in (Dense(*pair, generator=generator), activation())
        ]
        super().__init__(*layers[:-1])
