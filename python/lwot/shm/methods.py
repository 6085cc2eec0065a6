"""The ways to train a network for a target structure. Each runs a stack of models at once."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

import lwot_ext

from ..nn import ICNN, Adam, minimise, stack
from ..ot import w2_loss
from .batches import Batches
from .network import Network
from .recipes import Recipe

Step = Callable[[int], Tensor]  # takes one step, and returns each model's loss


def mse(predicted: Tensor, labels: Tensor) -> Tensor:
    return (predicted - labels).square().mean((-2, -1))


def labelled_loss(net: Network, zs: Tensor, image: Tensor, ys: Tensor, yt: Tensor, recipe: Recipe) -> Tensor:
    """The first two terms of Eq. 10. `image` is the target's features after the map."""
    return recipe.source_weight * mse(net.g(zs), ys) + recipe.target_weight * mse(net.g(image), yt)


def algorithm_2(net: Network, batches: Batches, recipe: Recipe) -> Step:
    """Deep transfer learning with Kantorovich potentials. The numbers are the paper's lines."""
    assert net.psi
    psi, theta = net.psi.requires_grad_(False), Adam(net.theta(), recipe.rate)  # 1, 2
    phi, algorithm_1 = opponent_of(psi, batches, recipe)

    def step(_: int) -> Tensor:  # 3
        x, y = batches.sample()  # 4
        (zs, zt), (ys, yt) = batches.split(net.f(x, batches.fresh_keys())), batches.split(y)
        image = psi.gradient(zt)
        w2 = w2_loss(psi, phi, zt, zs, image=image) / 2
        loss = minimise(
            labelled_loss(net, zs, image, ys, yt, recipe) + recipe.transport_weight * w2, theta
        )  # 5
        with torch.no_grad():
            zs, zt = batches.split(net.f(x, batches.fresh_keys()))  # 6, 7
        algorithm_1(zt, zs)  # 8
        return loss

    return step


def opponent_of(psi: ICNN, batches: Batches, recipe: Recipe) -> tuple[ICNN, Callable[[Tensor, Tensor], None]]:
    """A new phi, and a function that trains it and psi on whole batches of target and source features."""
    phi = stack([ICNN(psi.dim, psi.hidden, generator=generator) for generator in batches.generators])
    phi.requires_grad_(False).to(psi.weights.device)
    states = lwot_ext.AdamState.start(psi.weights), lwot_ext.AdamState.start(phi.weights)
    rates = psi.weights.new_tensor([[[recipe.map_rate] * 3, [recipe.potential_rate] * 3]] * len(psi.weights))
    keys = batches.fresh_keys()

    def algorithm_1(zt: Tensor, zs: Tensor) -> None:
        lwot_ext.minimax_(
            *states,
            zt,
            zs,
            psi.hidden,
            rates,
            keys,
            iterations=recipe.transport_iterations,
            batch_size=(zt.shape[1], zs.shape[1]),
            map_steps=recipe.map_steps,
            potential_steps=recipe.potential_steps,
            betas=(0.9, 0.999),
        )

    return phi, algorithm_1


def adapter_on_labels(net: Network, batches: Batches, recipe: Recipe) -> Step:
    """Algorithm 2's network with no transport: psi learns from the target's labels."""
    assert net.psi
    psi = net.psi
    optimisers = Adam(net.theta(), recipe.rate), Adam(psi.parameters(), recipe.map_rate, psi.convex_start)

    def step(_: int) -> Tensor:
        x, y = batches.sample()
        (zs, zt), (ys, yt) = batches.split(net.f(x, batches.fresh_keys())), batches.split(y)
        return minimise(labelled_loss(net, zs, psi.gradient(zt), ys, yt, recipe), *optimisers)

    return step


def supervised(net: Network, batches: Batches, recipe: Recipe) -> Step:
    """Plain regression, in which every record of a batch counts the same."""
    optimiser = Adam([parameter for parameter in net.theta() if parameter.requires_grad], recipe.rate)

    def step(_: int) -> Tensor:
        x, y = batches.sample()
        return minimise(mse(net.g(net.f(x, batches.fresh_keys())), y), optimiser)

    return step


def dense_layers_only(net: Network, batches: Batches, recipe: Recipe) -> Step:
    net.extractor.requires_grad_(False)
    return supervised(net, batches, recipe)


@dataclass(frozen=True)
class Method:
    title: str
    domains: tuple[str, ...]  # whose labelled records make up a batch
    prepare: Callable[[Network, Batches, Recipe], Step]
    adapted: bool = False  # target records pass through the gradient of psi
    starts_from: str | None = None  # the method whose trained network it takes over

    @property
    def needs(self) -> set[str]:
        return {*self.domains, *(METHODS[self.starts_from].needs if self.starts_from else ())}


METHODS = {
    "source-only": Method("Source only", ("source",), supervised),
    "target-only": Method("Target only", ("target",), supervised),
    "mixed": Method("Mixed data", ("source", "target"), supervised),
    "fine-tuning": Method("Fine-tuning", ("target",), dense_layers_only, starts_from="source-only"),
    "adapter": Method("Adapter, labels alone", ("source", "target"), adapter_on_labels, adapted=True),
    "transport": Method("Transport", ("source", "target"), algorithm_2, adapted=True),
}
