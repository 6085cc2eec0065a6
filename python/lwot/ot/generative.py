"""Generators that are trained against a Wasserstein critic."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..nn import Adam, Perceptron, minimise, run_training, stack
from .arrays import Array, as_points, as_tensor, check_fitted, check_positive, like_input
from .critic import Critic, Lipschitz


class WGAN:
    """Learns to draw rows like those given (Arjovsky et al., 2017; Gulrajani et al., 2017)."""

    def __init__(
        self,
        lipschitz: Lipschitz = "penalty",
        hidden: Sequence[int] = (64, 64),
        noise: int = 4,
        steps: int = 1200,
        batch_size: int = 256,
        seed: int = 0,
    ) -> None:
        check_positive(noise=noise, steps=steps, batch_size=batch_size)
        self.lipschitz, self.hidden, self.noise, self.steps, self.batch_size, self.seed = (
            lipschitz,
            hidden,
            noise,
            steps,
            batch_size,
            seed,
        )

    @torch.enable_grad()
    def fit(self, x: Array) -> "WGAN":
        rows, self._generator, self._like = (
            as_points("x", x).detach(),
            torch.Generator().manual_seed(self.seed),
            x if isinstance(x, Tensor) else None,
        )
        self._centre, self._scale = rows.mean(0), float(rows.var(0, correction=0).mean().sqrt()) or 1.0
        real = ((rows - self._centre) / self._scale).float()
        self._network = stack(
            [
                Perceptron(
                    self.noise, *self.hidden, rows.shape[1], generator=self._generator, activation=nn.ReLU
                )
            ]
        ).to(rows.device)
        critic = Critic(real[None], self._generator, self.lipschitz, sharp=True)
        optimiser = Adam(self._network.parameters(), 2e-3, steps=self.steps, betas=(0.5, 0.9))

        def step(_: int) -> Tensor:
            some = real[torch.randint(len(real), (1, self.batch_size), generator=self._generator)]
            return minimise(critic.distance(some, self._drawn(self.batch_size)), optimiser)

        self.losses = run_training(self.steps, step)[:, 0].cpu().numpy()
        return self

    @torch.no_grad()
    def sample(self, count: int) -> Any:
        check_fitted(self, "losses")
        return like_input(self._like, self._drawn(count)[0] * self._scale + self._centre)

    def _drawn(self, count: int) -> Tensor:
        return self._network(
            torch.randn(1, count, self.noise, generator=self._generator).to(self._centre.device)
        )


@torch.enable_grad()
def train_denoiser(
    network: nn.Module,
    noisy: Array,
    clean: Array,
    features: Callable[[Tensor], Tensor],
    *,
    feature_weight: float = 100.0,
    steps: int = 400,
    batch_size: int = 32,
    rate: float = 3e-3,
    seed: int = 0,
) -> nn.Module:
    """Trains `network` in place, after Yang et al. (2018), and returns it.

    Its outputs should be distributed as `clean` is, and have the `features` of their own clean record. Both
    sets are (count, ...), as the network takes them. `features` is not trained.
    """
    check_positive(steps=steps, batch_size=batch_size, rate=rate, feature_weight=feature_weight)
    like = next(network.parameters())
    inputs, aims = (as_tensor(name, own, like).detach() for name, own in (("noisy", noisy), ("clean", clean)))
    if inputs.shape != aims.shape or inputs.dim() < 2 or not inputs.numel():
        raise InputError(
            f"expected noisy and clean to have one shape (count, ...), got {tuple(inputs.shape)} and "
            f"{tuple(aims.shape)}"
        )
    generator, size = (
        torch.Generator().manual_seed(seed),
        float(aims.flatten(1).var(0).sum().sqrt().nan_to_num()) or 1.0,
    )
    critic, optimiser = Critic(aims.flatten(1)[None], generator), torch.optim.Adam(network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)

    def step(_: int) -> Tensor:
        some = torch.randint(len(inputs), (batch_size,), generator=generator)
        made, wanted = network(inputs[some]), features(aims[some]).detach()
        distance = critic.distance(*(own.flatten(1)[None].float() / size for own in (aims[some], made)))[0]
        loss = distance + feature_weight * (features(made) - wanted).square().mean() / (wanted.var() + 1e-30)
        optimiser.zero_grad()
        loss.backward(inputs=[own for own in network.parameters() if own.requires_grad])
        optimiser.step()
        schedule.step()
        return loss

    network.train()
    run_training(steps, step)
    return network.eval()
