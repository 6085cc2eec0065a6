"""A map between large sets, after Seguy et al. (2018): a stochastic dual, and then a network on its plan."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..nn import Adam, Perceptron, minimise, run_training, stack
from .arrays import check_positive
from .geometry import CostMatrix
from .maps import Map


class StochasticMap(Map):
    """Its time and memory do not grow with the sets. `reg` is by default a twentieth of their total
    variance."""

    def __init__(
        self,
        reg: float | None = None,
        hidden: Sequence[int] = (64, 64),
        steps: int = 500,
        batch_size: int = 256,
        seed: int = 0,
    ) -> None:
        check_positive(reg=reg, steps=steps, batch_size=batch_size)
        self.reg, self.hidden, self.steps, self.batch_size, self.seed = (
            reg,
            tuple(hidden),
            steps,
            batch_size,
            seed,
        )

    @torch.enable_grad()
    def _fit(self, x: Tensor, y: Tensor) -> None:
        # Each side is standardised by a shift and one scalar, which changes the plan only through `reg`.
        self._frames = [(own.mean(0), float(own.var(0, correction=0).mean().sqrt()) or 1.0) for own in (x, y)]
        (_, of_x), (_, of_y), dim = *self._frames, x.shape[1]
        reg = self.reg / (of_x * of_y) if self.reg else 0.05 * dim
        generator = torch.Generator().manual_seed(self.seed)
        potential, self._network = (
            stack([Perceptron(dim, *self.hidden, size, generator=generator)]).to(x.device)
            for size in (1, dim)
        )

        def batch() -> tuple[Tensor, Tensor, CostMatrix]:
            one, other = (
                (
                    (own[torch.randint(len(own), (1, self.batch_size), generator=generator)] - centre) / scale
                ).float()
                for own, (centre, scale) in zip((x, y), self._frames, strict=True)
            )
            return one, other, CostMatrix(torch.cdist(one, other).square())

        def dual_step(_: int) -> Tensor:
            _, other, costs = batch()  # type: ignore[assignment]
            g = dim**0.5 * potential(other)[..., 0]
            return minimise(-(g.mean(1) + costs.softmin(g, reg).mean(1)), of_dual)

        def map_step(_: int) -> Tensor:
            one, other, costs = batch()
            with torch.no_grad():
                centres = ((dim**0.5 * potential(other).mT - costs.matrix()) / reg).softmax(2) @ other
            return minimise((one + self._network(one) - centres).square().mean((1, 2)), of_map)

        of_dual, of_map = (
            Adam(own.parameters(), 1e-2, steps=self.steps) for own in (potential, self._network)
        )
        run_training(self.steps, dual_step)
        run_training(self.steps, map_step)

    def _transform(self, x: Tensor) -> Tensor:
        (centre, scale), (end, size) = self._frames
        standard = ((x - centre) / scale).float()
        return torch.cat([own + self._network(own[None])[0] for own in standard.split(2**16)]) * size + end
