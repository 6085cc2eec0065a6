"""Delay-and-sum that has learnt what to look for, so that a few dozen cases from any layout teach it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...nn import Dense
from ...nn.replay import columns, constant
from ..detect.envelopes import PER_CYCLE
from ..recipes import Recipe
from .locator import FLOOR, Design, Locator, apart, known_mean, normalised, regression_loss
from .scene import Fact

BLUR = 0.1  # of the labelled place in training, in wavelengths of the first arrival


class Imaging(Locator):
    """For each place and pair, it reads the residual where waves scattered there would arrive."""

    PLACES = 32  # in training: the true one, and others at random
    GROUP = 6  # pairs that it reads at once
    FIRST = (-1.0, 0.0, 0.7, 1.4, 2.1, 2.8, 3.5, 4.5, 6.0, 8.0)  # cycles after the first arrival
    IN_PHASE = slice(3, 6)  # those of them at which its phase is read too
    SLOWER = (1.7, 4.0)  # SH0 and A0 against S0, to start from
    size = 48

    def __init__(self, design: Design, recipe: Recipe, generator: torch.Generator) -> None:
        super().__init__(design, generator)
        self.first = Dense(len(self.FIRST) + 3 * len(self.SLOWER) + 6 + 8, self.size, generator=generator)
        self.second = Dense(self.size, self.size, generator=generator)
        self.output = Dense(self.size, 1 + len(design.others), generator=generator)
        # For the source and the target: corrections to the slowness, its skew, the phase, and the slower
        # modes.
        self.corrections = nn.Parameter(torch.zeros(2, 3 + len(self.SLOWER)))

    def f(self, x: Tensor, keys: Tensor | None = None, y: Tensor | None = None) -> Tensor:
        """A row for each record and place. Outside training, the one place is the labelled one."""
        assert y is not None
        waves, facts = apart(x)
        position = columns(y, self.design.scale.position)
        places = self.random(x, *x.shape[:2], self.PLACES if self.training else 1, 2)
        blur = BLUR / facts[:, :, :1, Fact.SLOWNESS] / self._span(x) * self.training
        places[:, :, 0] = torch.where(
            position.isfinite(),
            position + blur * self.random(x, *position.shape, normal=True),
            places[:, :, 0],
        )
        if self.training:
            if x.shape[2] > self.GROUP:
                order = (self.random(x, *x.shape[:3]) - facts[..., Fact.USABLE]).argsort(2)[..., : self.GROUP]
                waves, facts = apart(x.take_along_dim(order[..., None], 2))
            # Weaker echoes, and other interference, at the same place.
            speckle = functional.avg_pool1d(
                self.random(x, waves[..., 0, 0].numel(), 1, waves.shape[3] + 5, normal=True), 6, 1
            )
            waves = waves * (1 + 0.6 * speckle.view(*waves.shape[:4], 1))
            gains = torch.where(self._weakened(y), 0.2 + 0.8 * self.random(x, *x.shape[:2]), 1.0)
            waves, facts = self.disturbed(waves, facts, gains[..., None])
        self._places = places
        return self._features(waves, facts, places).flatten(1, 2)

    @torch.no_grad()
    def sample(self, x: Tensor, rows: int) -> Tensor:
        x = x[:: -(-len(x) * 16 // rows), : self.GROUP].to(self.first.weight)[None]
        return self._features(*apart(x), self.random(x, 1, x.shape[1], rows // x.shape[1], 2)).flatten(0, 2)

    def g(self, z: Tensor) -> Tensor:
        return self.output(functional.silu(self.second(z)))

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        out, placed = (
            self.g(z).unflatten(1, (y.shape[1], -1)),
            columns(y, self.design.scale.position).isfinite().all(2),
        )
        entropy = known_mean(-(3 * out[..., 0]).log_softmax(2)[..., 0], placed)
        counts = (placed & ~self._weakened(y))[..., None]
        return entropy + regression_loss(out[:, :, 0, 1:].sigmoid(), columns(y, self.design.others), counts)

    def guess(self, z: Tensor, records: int) -> Tensor:
        out, design = self.g(z).unflatten(1, (records, -1)), self.design
        weights, guess = (3 * out[..., :1]).softmax(2), z.new_empty(len(z), records, len(design.scale.names))
        guess[..., design.scale.position] = (weights * self._places[:, -records:]).sum(2)
        guess[..., design.others] = (weights * out[..., 1:].sigmoid()).sum(2)
        return guess

    def freeze_extractor(self) -> None:
        self.first.requires_grad_(False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x.expand(len(self.first.weight), *x.shape[-3:])
        places, groups = self.design.grid(x).expand(*x.shape[:2], -1, 2), -(-x.shape[2] // self.GROUP)
        outs, weights = [], []
        for group in torch.randperm(x.shape[2], generator=torch.Generator().manual_seed(0)).tensor_split(
            groups
        ):
            waves, facts = apart(x[:, :, group])
            outs.append(
                self.g(self.moved(self._features(waves, facts, places).flatten(1, 2))).unflatten(
                    1, places.shape[1:3]
                )
            )
            weights.append(facts[..., Fact.USABLE].mean(2)[..., None, None] + 1e-6)
        out = (torch.stack(outs) * torch.stack(weights)).sum(0) / sum(weights)
        return 3 * math.sqrt(groups) * out[..., 0], out[..., 1:].sigmoid()

    @staticmethod
    def _weakened(y: Tensor) -> Tensor:
        """Every other record of a batch, whose parts are even in size. Their severity no longer holds."""
        return (torch.arange(y.shape[1], device=y.device) % 2 == 0).expand(y.shape[:2])

    def _span(self, like: Tensor) -> Tensor:
        scale = self.design.scale
        return constant(
            [max(scale.high[column] - scale.low[column], 1e-6) for column in scale.position], like
        )

    def _features(self, waves: Tensor, facts: Tensor, places: Tensor) -> Tensor:
        """(models, records, places, size)."""
        waves, power, known, level = normalised(waves, facts)
        scale, is_target = self.design.scale, facts[:, :, :1, Fact.IS_TARGET, None]
        corrections = 0.1 * torch.lerp(
            self.corrections[:, None, :1], self.corrections[:, None, 1:], is_target
        )
        places = places * self._span(places) + constant(
            [scale.low[column] for column in scale.position], places
        )
        # From each end of each pair to each place: (end, models, records, pairs, places).
        dx, dy = (
            places[:, :, None, :, axis] - facts[..., Fact.ENDS + axis :: 2].movedim(3, 0)[..., None]
            for axis in range(2)
        )
        squares = dx.square() + dy.square() + 1e-4
        skew = facts[..., Fact.SKEW, None] + corrections[..., 1:2]
        flights = (
            squares.sqrt()
            * facts[..., Fact.SLOWNESS, None]
            * (1 + corrections[..., :1] + skew * (dx.square() - dy.square()) / squares)
        )
        near, far = torch.minimum(*flights).clamp(min=0.05), torch.maximum(*flights).clamp(min=0.05)
        flight, slower = near + far, constant(self.SLOWER, waves) * (1 + 3 * corrections[:, :, :, None, 3:])

        def read(series: Tensor, times: Tensor) -> Tensor:
            samples = (PER_CYCLE * times).clamp(0, series.shape[3] - 1.001).flatten(3)
            before = samples.detach().nan_to_num().long()  # a run that diverges must reach its check
            return torch.lerp(
                series.gather(3, before), series.gather(3, before + 1), samples - before
            ).view_as(times)

        first = flight[..., None] + constant(self.FIRST, waves)
        later = torch.cat(
            [
                near[..., None] * slower + far[..., None],
                near[..., None] + far[..., None] * slower,
                flight[..., None] * slower,
            ],
            4,
        )
        smooth = functional.avg_pool1d(power.flatten(0, 1), 5, 1, 2).view_as(power)
        real, imaginary = (read(part, first[..., self.IN_PHASE]) for part in waves.unbind(4))
        angle, size = (
            2 * math.pi * (flight + 10 * corrections[..., 2:3])[..., None],
            (real.square() + imaginary.square() + 0.01).rsqrt(),
        )
        cosine, sine = angle.cos() * size, angle.sin() * size
        geometry = (
            near.log(),
            far.log() - 1,
            flight / 5 - 1,
            (dx[0] * dx[1] + dy[0] * dy[1]) * squares.prod(0).rsqrt(),
        )
        of_pair = level, (power.sum(3, keepdim=True) / known.sum(3, keepdim=True).clamp(min=1) + 0.01).log()
        hidden = (
            (facts[..., Fact.START, None] - flight - 1).clamp(0, 3) / 3,
            (flight + 3 - facts[..., Fact.END, None]).clamp(0, 3) / 3,
        )
        inputs = torch.cat(
            [
                read((0.5 * (power + FLOOR**2).log() + 0.7) * known, first),
                read((0.5 * (smooth + FLOOR**2).log() + 0.3) * known, later + 2.5),
                real * cosine - imaginary * sine,
                real * sine + imaginary * cosine,
                torch.stack(torch.broadcast_tensors(*geometry, *of_pair, *hidden), 4),
            ],
            4,
        )
        usable = facts[..., Fact.USABLE, None, None]
        each = functional.silu(self.first(inputs.flatten(1, 3))).view(*inputs.shape[:4], -1)
        return (each * (1.7 * usable / usable.sum(2, keepdim=True).clamp(min=1))).sum(2)
