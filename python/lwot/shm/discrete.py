"""OTDA, JDOT, DeepJDOT and WDGRL as methods, on each batch's features. The target's labels count where
known."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..nn import minimise
from ..nn.replay import Step
from ..ot.alignment import joint_plan, moving_cost
from ..ot.critic import Critic
from .batches import Batches
from .network import Adaptable
from .recipes import Recipe

_BORROWED = 0.1  # the weight of a loss on labels or features that came by transport


class _Batch(NamedTuple):
    zs: Tensor
    zt: Tensor
    ys: Tensor
    yt: Tensor
    xt: Tensor

    @classmethod
    def drawn(cls, net: Adaptable, batches: Batches, frozen: bool) -> "_Batch":
        x, y = batches.sample()
        with torch.set_grad_enabled(not frozen):
            z = net.f(x, batches.fresh_keys(), y)
        return cls._make([*batches.split(z), *batches.split(y), batches.split(x)[1]])

    def labelled_loss(self, net: Adaptable, recipe: Recipe) -> Tensor:
        return recipe.source_weight * net.loss(self.zs, self.ys) + recipe.target_weight * net.loss(
            self.zt, self.yt
        )

    def by_record(self) -> tuple[Tensor, Tensor]:
        """The features, with one row for each record."""
        source, target = (
            z.unflatten(1, (y.shape[1], -1)).mean(2) for z, y in ((self.zs, self.ys), (self.zt, self.yt))
        )
        return source, target


def otda(net: Adaptable, batches: Batches, recipe: Recipe) -> Step:
    """g learns the source's labels where a plan carries its features."""
    optimiser = net.optimiser(recipe)

    def step(_: int) -> Tensor:
        batch = _Batch.drawn(net, batches, frozen=True)
        source, target = batch.by_record()
        shifts = source.shape[1] * joint_plan(source, target) @ target - source
        moved = batch.zs + shifts.repeat_interleave(batch.zs.shape[1] // source.shape[1], 1)
        return minimise(batch._replace(zs=moved).labelled_loss(net, recipe), optimiser)

    return step


def jdot(net: Adaptable, batches: Batches, recipe: Recipe, frozen: bool = True) -> Step:
    """The target also learns the labels that a plan on features and labels brings it."""
    optimiser = net.optimiser(recipe)

    def step(_: int) -> Tensor:
        batch = _Batch.drawn(net, batches, frozen)
        (source, target), known, ys = batch.by_record(), batch.yt.isfinite(), batch.ys.nan_to_num(0.5)
        plan = joint_plan(
            source, target, ys, torch.where(known, batch.yt, net.guess(batch.zt, target.shape[1]))
        )
        brought = torch.where(known, batch.yt, target.shape[1] * plan.mT @ ys)
        with torch.set_grad_enabled(not frozen):
            again = batch.zt if known.all() else net.f(batch.xt, batches.fresh_keys(), brought)
        loss = batch.labelled_loss(net, recipe) + _BORROWED * net.loss(again, brought)
        return minimise(loss + 10 * recipe.transport_weight * moving_cost(plan, source, target), optimiser)

    return step


def deep_jdot(net: Adaptable, batches: Batches, recipe: Recipe) -> Step:
    return jdot(net, batches, recipe, frozen=False)


def wdgrl(net: Adaptable, batches: Batches, recipe: Recipe) -> Step:
    optimiser, critics = net.optimiser(recipe), list[Critic]()

    def step(_: int) -> Tensor:
        batch = _Batch.drawn(net, batches, frozen=False)
        source, target = batch.by_record()
        if not critics:
            critics.append(Critic(source, batches.generators[0]))
        distance = critics[0].distance(source, target)
        return minimise(batch.labelled_loss(net, recipe) + 10 * recipe.transport_weight * distance, optimiser)

    return step
