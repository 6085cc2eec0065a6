"""Eager PyTorch uses the fused Adam. Compiled, a whole step with its Adam is one graph."""

import functools

import torch
import torch.nn.functional as F

from . import maths


def compiled(function, enabled=True):
    return torch.compile(function, fullgraph=True, dynamic=False) if enabled else function


class Player:
    """Parameters, and their descent of loss(parameters, *arguments)."""

    def __init__(self, parameters, loss, rate, betas, compile_step, convex_from=2):
        self.parameters, self._loss, self._convex_from = parameters, loss, convex_from
        if compile_step:
            self._state, self._options = (
                maths.adam_start(torch, parameters),
                ([rate] * len(parameters), betas),
            )
            self.step = compiled(self._whole_step)
        else:
            self._adam = torch.optim.Adam(
                parameters, rate, betas, fused=True, capturable=parameters[0].is_cuda
            )

    def step(self, *arguments):
        leaves = [parameter.detach().requires_grad_() for parameter in self.parameters]
        gradients = torch.autograd.grad(self._loss(leaves, *arguments), leaves)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        self._adam.step()
        if convex := self.parameters[self._convex_from :]:
            torch._foreach_clamp_min_(convex, 0)

    def _whole_step(self, *arguments):
        gradients = torch.func.grad(self._loss)(self.parameters, *arguments)
        *new, step = maths.adam(torch, self._state, gradients, *self._options, self._convex_from)
        for olds, news in zip(self._state, new, strict=False):
            for old, tensor in zip(olds, news, strict=True):
                old.copy_(tensor)
        self._state[-1].copy_(step)


def algorithm_1(psi, phi, rate, betas, steps, compile_steps):
    """Returns iteration(x, y), which trains the two lists of parameters in place."""
    players = [
        Player(parameters, functools.partial(loss, torch), rate, betas, compile_steps)
        for parameters, loss in ((psi, maths.psi_loss), (phi, maths.phi_loss))
    ]
    gradient = compiled(functools.partial(maths.gradient, torch), compile_steps)

    def iteration(x, y):
        for _ in range(steps[0]):
            players[0].step(phi, x)
        image = gradient(psi, x)
        for _ in range(steps[1]):
            players[1].step(image, y)

    return iteration


def extract(parameters, x, pools, dropout, channels_last):
    """`parameters` has six for each block, in the order of lwot's."""
    x = x[:, :, None].contiguous(
        memory_format=torch.channels_last if channels_last else torch.contiguous_format
    )

    def convolve(x, filters, bias):
        # Too much padding on the left, and a view that drops it, saves a padded copy.
        taps = filters.shape[-1]
        return F.conv2d(x, filters[:, :, None], bias, padding=(0, taps // 2))[..., 1 - taps % 2 :]

    for block, pool in enumerate(pools):
        first, first_bias, second, second_bias, gain, shift = parameters[6 * block : 6 * block + 6]
        x = F.max_pool2d(convolve(convolve(x, first, first_bias).relu(), second, second_bias), (1, pool))
        x = F.group_norm(x, 1, gain, shift).relu()
        x = x * (torch.rand_like(x) >= dropout) / (1 - dropout)
    return x.flatten(1)


def algorithm_2(theta, psi, phi, recipe, channels_last, compile_steps):
    """Returns step(x, labels, dropout), which trains the three lists of parameters in place."""

    def features(theta, x, dropout):
        z = extract(theta, x, recipe.pools, dropout, channels_last)
        return torch.addmm(theta[-3], torch.addmm(theta[-5], z, theta[-6]).relu(), theta[-4]).relu()

    def loss(theta, x, labels, dropout):
        return maths.eq_10(
            torch, torch.sigmoid, features(theta, x, dropout), theta[-2:], psi, phi, labels, recipe
        )

    player = Player(theta, loss, recipe.rate, (0.9, 0.999), compile_steps, len(theta))
    steps = recipe.map_steps, recipe.potential_steps
    iteration = algorithm_1(psi, phi, recipe.map_rate, (0.9, 0.999), steps, compile_steps)
    features_again = compiled(features, compile_steps)

    def step(x, labels, dropout):
        player.step(x, labels, dropout)
        z = features_again(theta, x, dropout)
        iteration(z[recipe.source_batch :], z[: recipe.source_batch])

    return step


def sinkhorn(reg, iterations, in_logarithms, compile_steps):
    """Returns (x, y) -> the plan."""
    parts = maths.sinkhorn_parts(torch, torch.logsumexp, reg, in_logarithms)
    start, iteration, plan = (compiled(part, compile_steps) for part in parts)

    def run(x, y):
        matrix, *factors = start(x, y)
        for _ in range(iterations):
            factors = iteration(matrix, *factors)
        return plan(matrix, *factors)

    return run
