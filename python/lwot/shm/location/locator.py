"""What the two networks share. Each gives every place on the panel a score, and regresses the other
labels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...nn import ICNN, Dense
from ...nn.replay import from_host
from ..detect.envelopes import PER_CYCLE, USUAL_GATE
from ..labels import LabelScale
from ..network import Adaptable
from ..recipes import Recipe
from .scene import FACTS, Fact

FLOOR = 0.03  # of the logarithm of an envelope, over the record's RMS
_REGRESSION_WEIGHT = 25.0
_LOST_TRANSDUCER, _CROSSTALK, _NOISIER = 0.06, 0.06, 0.12  # how often training imitates each


@dataclass(frozen=True)
class Design:
    """What fixes a network's shape."""

    kind: str  # "imaging" or "patterns"
    scale: LabelScale
    cells: tuple[int, ...]  # of the map, along x and y; empty if there are no such labels
    pairs: int
    count: int  # of times
    noise: float  # RMS, in the target's residuals

    @property
    def others(self) -> list[int]:
        return [column for column in range(len(self.scale.names)) if column not in self.scale.position]

    def grid(self, like: Tensor) -> Tensor:
        """(cells, 2): their centres, in [0, 1], with x the faster."""
        x, y = ((torch.arange(count, device=like.device) + 0.5) / count for count in self.cells)
        return torch.cartesian_prod(y, x).flip(1)


class Locator(Adaptable):
    size: int  # of a row of features
    first: Dense

    def __init__(self, design: Design, generator: torch.Generator) -> None:
        super().__init__()
        self.design, self.psi, self.generator = design, None, generator

    def adapted(self, recipe: Recipe) -> "Locator":
        self.psi = ICNN(self.size, recipe.hidden, generator=self.generator).to(next(self.parameters()).device)
        # The centre and then the scale of the target's features, and of the source's.
        frames = torch.eye(self.size + 1)[-1].repeat(2, 1, 1)
        self.frames = nn.Parameter(frames.to(self.psi.weights.device), requires_grad=False)
        return self

    @torch.no_grad()
    def sample(self, x: Tensor, rows: int) -> Tensor:
        """About so many rows of features at most, of a stack of one, whatever the records' labels."""
        x = x[:: -(-len(x) // rows)].to(self.first.weight)
        return self.eval().f(x[None])[0]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For the target's records: each cell's logit, and the other labels (models, records, 1 or cells,
        labels)."""
        raise NotImplementedError

    def moved(self, z: Tensor) -> Tensor:
        if self.psi is None:
            return z
        start, end = self.frames.unbind(1)
        return self.psi.gradient((z - start[..., :-1]) / start[..., -1:]) * end[..., -1:] + end[..., :-1]

    def random(self, like: Tensor, *shape: int, normal: bool = False) -> Tensor:
        draw = torch.randn if normal else torch.rand
        return from_host(lambda: draw(shape, generator=self.generator), like.device).to(like)

    def disturbed(self, waves: Tensor, facts: Tensor, gains: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """As the target's records may be: as noisy or more, with crosstalk, or less a transducer."""
        records, facts = waves.shape[:2], facts.clone()
        if gains is not None:
            waves = waves * gains[..., None, None]
            facts[..., Fact.NOISE] *= gains
        level, chance, leak, loss, which = self.random(waves, 5, *records, 1)
        wanted = max(self.design.noise, 0.002) * (0.75 + 0.5 * level) + (chance < _NOISIER) * 0.02 * level
        added = (wanted**2 - facts[..., Fact.NOISE] ** 2).clamp(min=0).sqrt()
        waves = waves + added[..., None, None] * band_noise(waves, self.generator)

        facts[..., Fact.START] = torch.where(leak < _CROSSTALK, USUAL_GATE, facts[..., Fact.START])
        ends = facts[..., Fact.ENDS :].unflatten(-1, (2, 2))
        pick = (which * 2 * ends.shape[2]).long()[..., None].expand(-1, -1, 1, 2)
        touched = (ends == ends.flatten(2, 3).gather(2, pick)[:, :, None]).all(-1).any(-1)
        left = facts[..., Fact.USABLE] * ~touched
        facts[..., Fact.USABLE] = torch.where(
            (loss < _LOST_TRANSDUCER) & left.bool().any(2, keepdim=True), left, facts[..., Fact.USABLE]
        )
        return waves, facts


def band_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """Of unit power, as white noise is after the band's filter. `like` is (..., times, 2)."""
    # Stretches of one stock, since drawing every value would take longer than the network.
    *shape, times, _ = like.shape
    stock = from_host(lambda: torch.randn(times + 4098, 2, generator=generator), like.device).to(like)
    stock = (0.42 * (stock[2:] + stock[:-2]) + 0.8 * stock[1:-1]) / math.sqrt(2)
    firsts = from_host(lambda: torch.randint(4096, shape, generator=generator), like.device)
    return stock.flatten().unfold(0, 2 * times, 2)[firsts].view_as(like)


def with_noise(x: Tensor, level: float, generator: torch.Generator) -> Tensor:
    """Packed records, made as noisy as `level` where they are less so."""
    waves, facts = apart(x)
    added = (level**2 - facts[..., Fact.NOISE] ** 2).clamp(min=0).sqrt()
    return torch.cat([(waves + added[..., None, None] * band_noise(waves, generator)).flatten(-2), facts], -1)


def apart(x: Tensor) -> tuple[Tensor, Tensor]:
    return x[..., :-FACTS].unflatten(-1, (-1, 2)), x[..., -FACTS:]


def normalised(waves: Tensor, facts: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The waves over the record's RMS, their power, where they are known, and the logarithm of that RMS."""
    times = torch.arange(waves.shape[3], device=waves.device) / PER_CYCLE
    known = facts[..., Fact.USABLE, None] * (
        (times >= facts[..., Fact.START, None]) & (times <= facts[..., Fact.END, None])
    )
    power = (waves[..., 0].square() + waves[..., 1].square()) * known
    level = (power.sum((2, 3), keepdim=True) / known.sum((2, 3), keepdim=True).clamp(min=1)).clamp(min=1e-12)
    return (
        waves * (known * level.rsqrt())[..., None],
        power / level,
        known,
        (0.5 * level.log() + 2.3).clamp(min=-6),
    )


def known_mean(values: Tensor, known: Tensor) -> Tensor:
    return (values * known).flatten(1).sum(1) / known.flatten(1).sum(1).clamp(min=1)


def regression_loss(predicted: Tensor, labels: Tensor, counts: Tensor | bool = True) -> Tensor:
    return _REGRESSION_WEIGHT * known_mean(
        (predicted - labels.nan_to_num()).square(), labels.isfinite() & counts
    )
