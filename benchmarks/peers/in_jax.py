"""JAX, with each whole loop under jit."""

import functools
import os

import numpy as np
import torch

from . import maths

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402


def from_torch(tree):
    jax.config.update(
        "jax_default_matmul_precision", "tensorfloat32" if torch.backends.cudnn.allow_tf32 else "float32"
    )
    return jax.tree.map(
        lambda t: jax.device_put(t.detach().cpu().numpy().copy(), jax.devices(t.device.type)[0]), tree
    )


def to_torch(tree):
    return [torch.from_numpy(np.array(leaf)) for leaf in jax.tree.leaves(tree)]


def start(parameters):
    return maths.adam_start(jnp, from_torch(parameters))


def descend(state, loss, rates, betas, *arguments, convex_from=2):
    gradients = jax.grad(functools.partial(loss, jnp))(state[0], *arguments)
    return maths.adam(jnp, state, gradients, rates, betas, convex_from)


def iteration(states, x, y, rate, betas, steps):
    psi, phi = states
    rates = [rate] * len(psi[0])
    for _ in range(steps[0]):
        psi = descend(psi, maths.psi_loss, rates, betas, phi[0], x)
    image = maths.gradient(jnp, psi[0], x)
    for _ in range(steps[1]):
        phi = descend(phi, maths.phi_loss, rates, betas, image, y)
    return psi, phi


def algorithm_1(rate, betas, steps, iterations):
    """Returns (states, x, y) -> states."""

    def run(states, x, y):
        return jax.lax.scan(
            lambda s, _: (iteration(s, x, y, rate, betas, steps), None), states, length=iterations
        )[0]

    return jax.jit(run, donate_argnums=0)


def refined_iterations(refine_steps, batch):
    """Returns (states, x, y, rates, iterations) -> states."""

    def run(states, x, y, rates, iterations):
        def iteration(_, states):
            keys = jax.random.split(jax.random.key(states[0][-1].astype(int), impl="rbg"))
            batches = (
                z[jax.random.randint(key, (batch,), 0, len(z))] for z, key in zip((x, y), keys, strict=True)
            )
            return maths.refined_iteration(jnp, jax.grad, states, *batches, rates, refine_steps)

        return jax.lax.fori_loop(0, iterations, iteration, states)

    return jax.jit(run, donate_argnums=0)


def extract(parameters, x, pools, dropout, key):
    def convolve(x, filters, bias):
        return (
            jax.lax.conv_general_dilated(x, filters, (1,), "SAME", dimension_numbers=("NWC", "OIW", "NWC"))
            + bias
        )

    x = x.mT
    for block, pool in enumerate(pools):
        first, first_bias, second, second_bias, gain, shift = parameters[6 * block : 6 * block + 6]
        x = convolve(jax.nn.relu(convolve(x, first, first_bias)), second, second_bias)
        n, length, channels = x.shape
        x = x[:, : length // pool * pool].reshape(n, -1, pool, channels).max(2)
        x = jax.nn.relu(jax.nn.standardize(x, (1, 2), epsilon=1e-5) * gain + shift)
        x = x * jax.random.bernoulli(jax.random.fold_in(key, block), 1 - dropout, x.shape) / (1 - dropout)
    return x.mT.reshape(n, -1)


def extractor_gradient(pools):
    """Returns (parameters, x, upstream, dropout) -> the parameters' gradients."""

    def loss(parameters, x, upstream, dropout, key):
        return (extract(parameters, x, pools, dropout, key) * upstream).sum()

    return functools.partial(jax.jit(jax.grad(loss)), key=jax.random.key(0, impl="rbg"))


def algorithm_2(recipe):
    """Returns ((theta, psi, phi), x, labels, dropout) -> those states."""

    def step(states, x, labels, dropout):
        theta, psi, phi = states
        keys = jax.random.split(jax.random.key(theta[-1].astype(int), impl="rbg"))

        def features(theta, key):
            z = extract(theta, x, recipe.pools, dropout, key)
            return jax.nn.relu(jax.nn.relu(z @ theta[-6] + theta[-5]) @ theta[-4] + theta[-3])

        def loss(xp, theta):
            return maths.eq_10(
                xp, jax.nn.sigmoid, features(theta, keys[0]), theta[-2:], psi[0], phi[0], labels, recipe
            )

        count, n = len(theta[0]), recipe.source_batch
        theta = descend(theta, loss, [recipe.rate] * count, (0.9, 0.999), convex_from=count)
        z, steps = features(theta[0], keys[1]), (recipe.map_steps, recipe.potential_steps)
        return theta, *iteration((psi, phi), z[n:], z[:n], recipe.map_rate, (0.9, 0.999), steps)

    return jax.jit(step, donate_argnums=0)


def sinkhorn(reg, iterations, in_logarithms):
    """Returns (x, y) -> the plan."""
    start, iteration, plan = maths.sinkhorn_parts(jnp, jax.nn.logsumexp, reg, in_logarithms)

    def run(x, y):
        matrix, *factors = start(x, y)
        factors = jax.lax.fori_loop(0, iterations, lambda _, own: iteration(matrix, *own), tuple(factors))
        return plan(matrix, *factors)

    return jax.jit(run)


class Loop:
    """Calls state = function(state, *arguments), and waits for it."""

    def __init__(self, function, state):
        self.function, self.state = function, state

    def __call__(self, *arguments):
        self.state = jax.block_until_ready(self.function(self.state, *arguments))
