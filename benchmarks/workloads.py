"""The work that is timed. Each workload is a function of (contender, device) that sets a Run up."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch

import lwot
import lwot_ext
from lwot.nn import ICNN, Extractor, stack, unstack
from lwot.shm.batches import Batches, Examples
from lwot.shm.methods import METHODS
from lwot.shm.paper.network import Network
from lwot_ext.invert import reference as invert_reference
from lwot_ext.overlap import reference as overlap_reference
from lwot_ext.softmin import _of_rows as softmin_of_rows
from lwot_ext.softmin import reference as softmin_reference

from .peers import in_torch, maths

HIDDEN = (256, 64, 64, 64)
RATE, BETAS, STEPS = 1e-4, (0.5, 0.99), (4, 1)


class Run(NamedTuple):
    timed: Callable  # does `repeats` of the work
    checked: Callable  # called first: does it once with no dropout, and returns tensors to compare
    repeats: int = 1
    multiply_adds: float | None = None  # the fewest that one repeat needs
    captured: bool = True  # whether the harness may make a CUDA graph of it


def trained_icnn(dim, hidden, device):
    """With every layer in use, which is not so at the identity."""
    icnn = ICNN(dim, hidden)
    icnn.weights.data[-hidden[-1] :].uniform_(0, 2 / hidden[-1])
    return icnn.to(device)


def changes(step, read):
    """The `checked` of a training step: how it moves the parameters."""

    def checked():
        before = [tensor.detach().cpu().clone() for tensor in read()]
        step()
        return [after.detach().cpu() - start for after, start in zip(read(), before, strict=True)]

    return checked


def icnn_op(contender, device, *, gradient, backward, dim=64, hidden=HIDDEN, batch=256):
    icnn, x = (
        trained_icnn(dim, hidden, device),
        torch.randn(batch, dim, device=device).requires_grad_(backward),
    )
    upstream = torch.randn_like(x if gradient else x[:, 0])
    if contender == "lwot":
        parameters, function = [icnn.weights], icnn.gradient if gradient else icnn
    else:
        parameters = [tensor.requires_grad_() for tensor in maths.icnn_parameters(icnn)]
        function = functools.partial(maths.gradient if gradient else maths.value, torch, parameters)

    def run():
        with torch.set_grad_enabled(backward):
            result = function(x)
        return torch.autograd.grad(result, [x, *parameters], upstream)[:1] if backward else [result]

    return Run(run, run)


def projection(contender, device, *, hidden=HIDDEN):
    """Of a network's convex weights, once one in 200 is negative. Repeats find none."""
    icnn = trained_icnn(64, hidden, device)
    icnn.weights.data[icnn.convex_start :: 200] = -1
    if contender == "lwot":
        matrices = [icnn.weights.detach()[icnn.convex_start :]]
        step = functools.partial(lwot_ext.project_nonnegative_, *matrices)
    else:
        matrices = maths.icnn_parameters(icnn)[2:]
        step = functools.partial(torch._foreach_clamp_min_, matrices, 0)
    return Run(step, changes(step, lambda: matrices))


def adam_step(contender, device, size=57856):
    weights, gradient = torch.randn(2, size, device=device)
    if contender == "lwot":
        state, rate = lwot_ext.AdamState.start(weights), torch.tensor(RATE, device=device)
        step = functools.partial(lwot_ext.adam_step_, state, gradient, rate, convex_start=size // 2)
    else:
        weights.grad = gradient
        optimiser = torch.optim.Adam([weights], RATE, fused=True)

        def step():
            optimiser.step()
            weights[size // 2 :].clamp_(min=0)

    return Run(step, changes(step, lambda: [weights]))


def inversion(contender, device):
    """Seven steps on 256 rows. The peer is the op's own reference."""
    icnn, y = trained_icnn(64, HIDDEN, device).requires_grad_(False), torch.randn(256, 64, device=device)

    def run():
        x = y.clone()
        (lwot_ext.icnn_invert_ if contender == "lwot" else invert_reference)(x, y, icnn.weights, HIDDEN, 7)
        return [x - y]

    return Run(run, run)


def algorithm_1_work(dim, hidden, batch, steps):
    """Passes over the input matrices and over the convex ones, for each row."""
    inputs, convex = dim * (sum(hidden) + dim), sum(a * b for a, b in itertools.pairwise(hidden))
    psi_step = batch[0] * (7 * inputs + 8 * convex)
    phi_step = sum(batch) * (2 * inputs + 3 * convex)
    return steps[0] * psi_step + batch[0] * 2 * (inputs + convex) + steps[1] * phi_step


def algorithm_1(contender, device, *, batch, dim=64, hidden=HIDDEN, models=1):
    """Every contender takes the same whole batch at each step, so that their numbers can be compared."""
    nets = [trained_icnn(dim, hidden, device) for _ in range(2)]
    x, y = (scale * torch.randn(n, dim, device=device) for n, scale in zip(batch, (1, 2), strict=True))
    work = models * algorithm_1_work(dim, hidden, batch, STEPS)
    repeats = max(1, min(20, int(2e9 / work)))
    if contender == "lwot":
        nets = [stack([net] * models) for net in nets]
        states = [lwot_ext.AdamState.start(net.weights.detach()) for net in nets]
        rates, keys = torch.full((models, 2, 3), RATE, device=device), torch.arange(models, device=device)
        arguments = *states, x.repeat(models, 1, 1), y.repeat(models, 1, 1), hidden, rates, keys
        run = functools.partial(
            lwot_ext.minimax_, *arguments, iterations=repeats, batch_size=batch, betas=BETAS
        )

        def read():
            return [tensor for net in nets for tensor in maths.icnn_parameters(unstack(net)[-1])]

    elif contender == "JAX":
        from .peers import in_jax

        states = tuple(in_jax.start(maths.icnn_parameters(net)) for net in nets)
        loop = in_jax.Loop(in_jax.algorithm_1(RATE, BETAS, STEPS, repeats), states)
        run = functools.partial(loop, *in_jax.from_torch([x, y]))

        def read():
            return in_jax.to_torch([state[0] for state in loop.state])

    else:
        psi, phi = map(maths.icnn_parameters, nets)
        iteration = in_torch.algorithm_1(psi, phi, RATE, BETAS, STEPS, "compiled" in contender)

        def run():
            for _ in range(repeats):
                iteration(x, y)

        def read():
            return psi + phi

    return Run(run, changes(run, read), repeats, work)


def own_loop(contender, device, *, batch):
    """An iteration of Algorithm 1 as a user would write it, with autograd and torch's fused AdamW."""
    nets = [trained_icnn(64, HIDDEN, device) for _ in range(2)]
    x, y = (scale * torch.randn(n, 64, device=device) for n, scale in zip(batch, (1, 2), strict=True))
    if contender == "lwot":
        parameters, psi_gradient, phi = [[net.weights] for net in nets], nets[0].gradient, nets[1]
        projections = [net.project_ for net in nets]
    else:
        parameters = [[tensor.requires_grad_() for tensor in maths.icnn_parameters(net)] for net in nets]
        psi_gradient = functools.partial(maths.gradient, torch, parameters[0])
        phi = functools.partial(maths.value, torch, parameters[1])
        convex = [[tensor.detach() for tensor in own[2:]] for own in parameters]
        projections = [functools.partial(torch._foreach_clamp_min_, own, 0) for own in convex]
    optimisers = [torch.optim.AdamW(own, RATE, BETAS, fused=True) for own in parameters]

    def psi_loss():
        image = psi_gradient(x)
        return (phi(image) - (x * image).sum(1)).mean()

    def phi_loss():
        with torch.no_grad():
            image = psi_gradient(x)
        return phi(y).mean() - phi(image).mean()

    losses = [in_torch.compiled(loss, "compiled" in contender) for loss in (psi_loss, phi_loss)]

    def run():
        for player in (0, 0, 0, 0, 1):
            optimisers[player].zero_grad()
            losses[player]().backward()
            optimisers[player].step()
            projections[player]()

    def read():
        return sum(map(maths.icnn_parameters, nets) if contender == "lwot" else parameters, [])

    return Run(run, changes(run, read), 1, algorithm_1_work(64, HIDDEN, batch, STEPS), False)


def extractor_work(extractor, batch, length, forward_passes=1):
    """The backward pass of a second convolution needs only the winners of the pool."""
    total = 0
    for index, block in enumerate(extractor.blocks):
        first, second = block.first.numel() * length, block.second.numel() * length
        total += forward_passes * (first + second) + first * (2 if index else 1) + 2 * second / block.pool
        length //= block.pool
    return batch * total


def extractor(contender, device, *, batch=100, channels=1, length=6024):
    """Forward and backward."""
    pools = (10, 4, 4, 4) if length >= 640 else (2, 2, 2, 2)
    module, x = (
        Extractor(channels, pools=pools).to(device),
        torch.randn(batch, channels, length, device=device),
    )
    parameters, upstream = (
        list(module.parameters()),
        torch.randn(batch, module.output_size(length), device=device),
    )
    dropouts, work = torch.tensor([0.05, 0], device=device), extractor_work(module, batch, length)
    if contender == "JAX":
        from .peers import in_jax

        gradients = functools.partial(
            in_jax.extractor_gradient(pools), *in_jax.from_torch([parameters, x, upstream])
        )
        return Run(
            lambda: in_jax.jax.block_until_ready(gradients(0.05)),
            lambda: in_jax.to_torch(gradients(0.0)),
            1,
            work,
        )

    peer = in_torch.compiled(in_torch.extract, "compiled" in contender)

    def run(checked=False):
        if contender == "lwot":
            features = module.eval()(x) if checked else module(x)
            module.training = True
        else:
            features = peer(parameters, x, pools, dropouts[int(checked)], "channels last" in contender)
        return torch.autograd.grad(features, parameters, upstream)

    return Run(run, functools.partial(run, True), 1, work)


def algorithm_2(contender, device):
    """One step of the paper's recipe."""
    recipe = lwot.Recipe()
    net, generator = Network(recipe, 6024, 3, adapted=True).to(device), torch.Generator().manual_seed(1)
    x, labels = torch.randn(100, 1, 6024, device=device), torch.rand(100, 3, device=device)
    work = extractor_work(net.extractor, 100, 6024, 2) + algorithm_1_work(64, HIDDEN, (20, 80), (1, 4))
    theta, psi = [parameter.detach() for parameter in net.theta()], maths.icnn_parameters(net.psi)
    phi = maths.icnn_parameters(ICNN(64, HIDDEN, generator=generator.clone_state()).to(device))
    if contender == "lwot":
        net, parts = stack([net]), [Examples(x[:80], labels[:80]), Examples(x[80:], labels[80:])]
        batches = Batches([parts], (80, 20), [generator.clone_state()], torch.device(device))
        batches.generators = [generator]
        step = METHODS["transport"].step(net, batches, recipe)

        def run(dropout):
            net.extractor.dropout = dropout
            step(0)

        def read():
            return [*(parameter[0] for parameter in net.theta()), *maths.icnn_parameters(unstack(net.psi)[0])]

    elif contender == "JAX":
        from .peers import in_jax

        loop = in_jax.Loop(in_jax.algorithm_2(recipe), tuple(map(in_jax.start, (theta, psi, phi))))
        run = functools.partial(loop, *in_jax.from_torch([x, labels]))

        def read():
            return in_jax.to_torch([state[0] for state in loop.state[:2]])

    else:
        step = in_torch.algorithm_2(
            theta, psi, phi, recipe, "channels last" in contender, "compiled" in contender
        )
        dropouts = {dropout: torch.tensor(dropout, device=device) for dropout in (0.0, 0.05)}

        def run(dropout):
            step(x, labels, dropouts[dropout])

        def read():
            return theta + psi

    checked = changes(functools.partial(run, 0.0), read)
    return Run(
        functools.partial(run, 0.05), checked, 1, work, contender != "lwot"
    )  # lwot makes its own graph


def sinkhorn(contender, device, *, points, in_logarithms=True, through_solve=False):
    """100 iterations, from points of dimension 64 to their plan. `in_logarithms` is the peers' form."""
    reg, iterations = 10.0, 100
    x, y = torch.randn(points, 64, device=device), 1.3 * torch.randn(points, 64, device=device) + 0.5
    if contender == "JAX":
        from .peers import in_jax

        run = functools.partial(in_jax.sinkhorn(reg, iterations, in_logarithms), *in_jax.from_torch([x, y]))
        return Run(lambda: run().block_until_ready(), lambda: in_jax.to_torch(run()))

    if through_solve:

        def run():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that it has not converged
                return lwot.ot.solve(x, y, reg=reg, tolerance=-1, iterations=iterations).plan

    elif contender == "lwot":
        weights = torch.full((1, points), 1 / points, device=device)
        course = torch.tensor([dataclasses.astuple(lwot_ext.Course(reg))], dtype=torch.float64, device=device)
        options = lwot_ext.SinkhornOptions(reg, -1, -1, iterations)

        def run():
            f, g = course.new_zeros(2, 1, points)
            costs = maths.squared_distances(x, y)[None]
            return lwot_ext.sinkhorn_(f, g, course.clone(), costs, weights, weights, options, iterations)

    else:
        run = functools.partial(
            in_torch.sinkhorn(reg, iterations, in_logarithms, "compiled" in contender), x, y
        )
    return Run(run, lambda: [run()], captured=not through_solve)


def softmin(contender, device, *, points, dim):
    """The peer is the op's own reference. On a GPU it takes all the rows at once, which is faster there."""
    x, y = torch.randn(2, points, dim, device=device)
    peer = softmin_of_rows if device == "cuda" else softmin_reference
    function = lwot_ext.softmin_points if contender == "lwot" else peer
    run = functools.partial(function, x, y, torch.randn(points, device=device), dim / 8)
    return Run(run, lambda: [run()])


def overlap(contender, device):
    """Of the fields of 4 transducers at 64 frequencies, on 256 damages. The peer is the op's reference."""
    spectra, section = torch.randn(4, 5000, 5, 2, 64, device=device), torch.rand(25, device=device) + 1
    places, areas = (
        torch.randint(5000, (256, 9, 6, 6), device=device),
        torch.rand(256, 9, 6, 6, device=device),
    )
    pairs = torch.combinations(torch.arange(4, device=device))
    function = lwot_ext.shell_overlap if contender == "lwot" else overlap_reference
    run = functools.partial(function, spectra, section, places, areas, pairs, False)
    return Run(run, lambda: [run()])
