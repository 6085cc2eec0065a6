"""The arithmetic, for either library's arrays.

All of an ICNN's input matrices are one product, its map is differentiated by hand, and it does not clamp
its weights, since the projection keeps them nonnegative.
"""

import itertools
import math

import torch

import lwot_ext
from lwot_ext.icnn import SOFTNESS
from lwot_ext.invert import FIRST_LENGTH, LONGEST


def icnn_parameters(icnn):
    return joined(lwot_ext.icnn_split(icnn.weights.detach(), icnn.dim, icnn.hidden))


def joined(net):
    """[inputs, biases, *convex], copied from lwot's weights."""
    return [torch.cat(net.inputs, -1), torch.cat(net.biases, -1), *(matrix.clone() for matrix in net.convex)]


def _layers(xp, net, x):
    inputs, biases, *convex = net
    ends = list(itertools.accumulate(matrix.shape[0] for matrix in convex))
    split = torch.tensor_split if xp is torch else xp.split
    *skips, q = split(x @ inputs + biases, ends, 1)
    z, slopes = None, []
    for layer, skip in enumerate(skips):
        u = skip + z @ convex[layer - 1] if layer else skip
        root = xp.sqrt(u * u + SOFTNESS)
        z = (u + root) / 2
        slopes.append(z / root)
    return q, z, slopes


def value(xp, net, x):
    q, z, _ = _layers(xp, net, x)
    return (q * q).sum(1) / 2 + (z @ net[-1])[:, 0]


def gradient(xp, net, x):
    q, _, slopes = _layers(xp, net, x)
    deltas = [net[-1].T * slopes[-1], q]
    for matrix, slope in zip(net[-2:1:-1], slopes[-2::-1], strict=True):
        deltas.insert(0, deltas[0] @ matrix.T * slope)
    return xp.concatenate(deltas, axis=1) @ net[0].T


def psi_loss(xp, psi, phi, x):
    image = gradient(xp, psi, x)
    return (value(xp, phi, image) - (x * image).sum(1)).mean()


def phi_loss(xp, phi, image, y):
    values = value(xp, phi, xp.concatenate([image, y]))
    return values[len(image) :].mean() - values[: len(image)].mean()


def adam(xp, state, gradients, rates, betas, convex_from):
    """state is (parameters, means, squares, step). Parameters from `convex_from` on are projected."""
    parameters, means, squares, step = state
    step = step + 1
    means = [betas[0] * m + (1 - betas[0]) * g for m, g in zip(means, gradients, strict=True)]
    squares = [betas[1] * s + (1 - betas[1]) * g * g for s, g in zip(squares, gradients, strict=True)]
    first, second = (1 / -xp.expm1(step * math.log(beta)) for beta in betas)
    moved = [
        p - rate * first * m / (xp.sqrt(s * second) + 1e-8)
        for p, rate, m, s in zip(parameters, rates, means, squares, strict=True)
    ]
    return moved[:convex_from] + [xp.clip(p, min=0) for p in moved[convex_from:]], means, squares, step


def adam_start(xp, parameters):
    zeros = [[xp.zeros_like(p) for p in parameters] for _ in range(2)]
    return parameters, *zeros, xp.zeros_like(parameters[0].sum())


def eq_10(xp, sigmoid, z, dense, psi, phi, labels, recipe):
    """Algorithm 2's loss from the features of a batch, the source's records first."""
    n = recipe.source_batch
    zs, zt = z[:n], z[n:]
    image = gradient(xp, psi, zt)
    errors = (sigmoid(xp.clip(xp.concatenate([zs, image]), min=0) @ dense[0] + dense[1]) - labels) ** 2
    w2 = -phi_loss(xp, phi, image, zs) + (zt * (zt / 2 - image)).sum(1).mean() + (zs * zs).sum(1).mean() / 2
    return errors[:n].mean() + errors[n:].mean() + recipe.transport_weight * w2


def descend_once(xp, net, target, x, residual, length):
    """One step of lwot_ext.icnn_invert_."""
    trial = x - length * residual
    trial_residual = gradient(xp, net, trial) - target
    drop = residual - trial_residual
    overlap, square, drop_square = (
        (a * b).sum(1)[:, None] for a, b in ((residual, drop), (residual, residual), (drop, drop))
    )
    kept = overlap <= 2 * square
    next_length = xp.where(overlap > 0, xp.clip(length * overlap / drop_square, max=LONGEST), length)
    return (
        xp.where(kept, trial, x),
        xp.where(kept, trial_residual, residual),
        xp.where(kept, next_length, length * square / overlap),
    )


def refined_iteration(xp, grad, states, x, y, rates, refine_steps):
    """An iteration of NeuralTransport's defaults. The inner player comes first, and x is its batch."""
    inner, outer = states
    inner = adam(xp, inner, grad(lambda net: psi_loss(xp, net, outer[0], x))(inner[0]), rates, (0.5, 0.99), 2)
    image = gradient(xp, inner[0], x)
    descent = image, gradient(xp, outer[0], image) - x, xp.full_like(x[:, :1], FIRST_LENGTH)
    for _ in range(refine_steps):
        descent = descend_once(xp, outer[0], x, *descent)
    return inner, adam(
        xp, outer, grad(lambda net: phi_loss(xp, net, descent[0], y))(outer[0]), rates, (0.5, 0.99), 2
    )


def squared_distances(x, y):
    return (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T


def sinkhorn_parts(xp, logsumexp, reg, in_logarithms):
    """For equal weights: start(x, y) -> (matrix, u, v), iteration(matrix, u, v) -> (u, v), and the plan."""

    def start(x, y):
        exponents = squared_distances(x, y) / -reg
        zeros = xp.zeros_like(x[:, 0]), xp.zeros_like(y[:, 0])
        return (exponents, *zeros) if in_logarithms else (xp.exp(exponents), zeros[0] + 1, zeros[1] + 1)

    def iteration(matrix, u, v):
        if in_logarithms:
            u = -math.log(len(u)) - logsumexp(matrix + v, 1)
            return u, -math.log(len(v)) - logsumexp(matrix + u[:, None], 0)
        u = 1 / len(u) / (matrix @ v)
        return u, 1 / len(v) / (u @ matrix)

    def plan(matrix, u, v):
        return xp.exp(matrix + u[:, None] + v) if in_logarithms else u[:, None] * matrix * v

    return start, iteration, plan
