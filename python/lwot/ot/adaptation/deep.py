"""Adaptation of a network's own features."""

from collections.abc import Sequence

import torch
from numpy.typing import NDArray
from torch import Tensor

from ...nn import Adam, Perceptron, minimise, run_training, stack
from ..alignment import joint_plan, moving_cost
from ..arrays import check_positive
from ..critic import Critic
from .base import Adapter, Task


class DeepAdapter(Adapter):
    """A perceptron that learns the source's labels, and `_alignment`."""

    def __init__(
        self,
        hidden: Sequence[int] = (128, 32),
        weight: float = 1.0,
        steps: int = 400,
        batch_size: int = 128,
        rate: float = 1e-2,
        seed: int = 0,
        task: Task = "auto",
    ) -> None:
        self.hidden, self.weight, self.steps, self.batch_size, self.rate, self.seed, self.task = (
            hidden,
            weight,
            steps,
            batch_size,
            rate,
            seed,
            task,
        )

    @torch.enable_grad()
    def _fit(self, source: Tensor, outputs: Tensor, target: Tensor) -> None:
        check_positive(steps=self.steps, batch_size=self.batch_size, rate=self.rate)
        self._generator = torch.Generator().manual_seed(self.seed)
        # Each domain has its own centre and scale, since those need no learning.
        of_source, self._inputs = (
            (own.mean(0), float(own.var(0, correction=0).mean().sqrt()) or 1.0) for own in (source, target)
        )
        self._labels = (
            (0, 1) if self._has_classes else (outputs.mean(0), outputs.std(0, correction=0) + 1e-30)
        )
        sizes = (source.shape[1], *self.hidden), (self.hidden[-1], outputs.shape[1])
        self.extractor_, self.head_ = (
            stack([Perceptron(*own, generator=self._generator)]).to(source.device) for own in sizes
        )
        self.extractor_[0].weight.data *= (
            max(1, self.hidden[0] / source.shape[1]) ** 0.5
        )  # few inputs need sharp folds
        optimiser = Adam(
            [*self.extractor_.parameters(), *self.head_.parameters()], self.rate, steps=self.steps
        )
        xs, xt, ys = (
            ((source - of_source[0]) / of_source[1]).float(),
            self._standard(target),
            ((outputs - self._labels[0]) / self._labels[1]).float(),
        )
        self._start(xs.new_zeros(1, 1, self.hidden[-1]))

        def step(_: int) -> Tensor:
            rows, others = (
                torch.randint(len(own), (1, self.batch_size), generator=self._generator) for own in (xs, xt)
            )
            inputs, labels = (xs[rows], xt[others]), ys[rows]
            zs, zt = self.extractor_(torch.cat(inputs, 1)).chunk(2, 1)
            return minimise(
                self._loss(zs, labels) + self.weight * self._alignment(zs, zt, labels, *inputs), optimiser
            )

        self.losses_ = run_training(self.steps, step)[:, 0].cpu().numpy()

    def _standard(self, x: Tensor) -> Tensor:
        return ((x.to(self._inputs[0]) - self._inputs[0]) / self._inputs[1]).float()

    def _guess(self, z: Tensor) -> Tensor:
        return self.head_(z).softmax(2) if self._has_classes else self.head_(z)

    def _loss(self, z: Tensor, labels: Tensor) -> Tensor:
        if self._has_classes:
            return -(labels * self.head_(z).log_softmax(2)).sum(2).mean(1)
        return (self.head_(z) - labels).square().mean((1, 2))

    @torch.no_grad()
    def _outputs(self, x: Tensor) -> NDArray:
        return (
            (self._guess(self.extractor_(self._standard(x)[None]))[0] * self._labels[1] + self._labels[0])
            .cpu()
            .numpy()
        )

    def _start(self, like: Tensor) -> None:
        pass

    def _alignment(self, zs: Tensor, zt: Tensor, ys: Tensor, xs: Tensor, xt: Tensor) -> Tensor:
        raise NotImplementedError


class DeepJDOT(DeepAdapter):
    """JDOT on a network's own features, a batch at a time (Damodaran et al., 2018)."""

    def _alignment(self, zs: Tensor, zt: Tensor, ys: Tensor, xs: Tensor, xt: Tensor) -> Tensor:
        # The inputs count too, or the plan would only confirm the mistakes of the features that it trains.
        share = (0.3 * xs.var(1).sum() / zs.var(1).sum().clamp(min=1e-12)).sqrt()
        plan = joint_plan(
            torch.cat([xs, share * zs], 2), torch.cat([xt, share * zt], 2), ys, self._guess(zt), 0.1
        )
        return self._loss(zt, zt.shape[1] * plan.mT @ ys) + 0.1 * moving_cost(plan, zs, zt)


class WDGRL(DeepAdapter):
    """Learns features between whose domains a critic finds no Wasserstein distance (Shen et al., 2018)."""

    def _start(self, like: Tensor) -> None:
        self._critic = Critic(like, self._generator)

    def _alignment(self, zs: Tensor, zt: Tensor, ys: Tensor, xs: Tensor, xt: Tensor) -> Tensor:
        spread = (torch.cat([zs, zt], 1).var(1, keepdim=True).sum(2, keepdim=True) + 1e-12).sqrt()
        return 3 * self._critic.distance(zs / spread, zt / spread)
