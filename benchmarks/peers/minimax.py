"""Stand-ins for lwot_ext.minimax_, so that NeuralTransport's own schedule can drive a peer."""

import functools

import torch

import lwot_ext

from . import in_torch, maths


class PeerMinimax:
    """Keeps its own Adam states, and copies the weights back after each call."""

    def __init__(self, library, dim, refine_steps, batch):
        self._dim, self._states = dim, None
        if library == "JAX":
            from . import in_jax

            self._import, self._export, self._xp = in_jax.from_torch, in_jax.to_torch, in_jax.jnp
            self._run = in_jax.refined_iterations(refine_steps, batch)
            return
        self._import, self._export, self._xp = list, list, torch
        step = in_torch.compiled(functools.partial(maths.refined_iteration, torch, torch.func.grad))

        def run(states, x, y, rates, iterations):
            for _ in range(iterations):
                batches = (samples[torch.randint(len(samples), (batch,))] for samples in (x, y))
                states = step(states, *batches, rates, refine_steps)
            return states

        self._run = run

    def restart(self):
        self._states = None

    def __call__(self, inner, outer, x, y, hidden, rates, keys, *, iterations, **_):
        nets = [lwot_ext.icnn_split(state.weights, self._dim, hidden) for state in (inner, outer)]
        if self._states is None:
            self._states = tuple(maths.adam_start(self._xp, self._import(maths.joined(net))) for net in nets)
            self._samples = self._import([x, y])
        quadratic, free, convex = rates[0]
        columns = torch.cat([free.expand(sum(hidden)), quadratic.expand(self._dim)])
        self._states = self._run(
            self._states,
            *self._samples,
            self._import([columns, columns] + [convex] * len(hidden)),
            iterations,
        )
        for net, state in zip(nets, self._states, strict=True):
            inputs, biases, *matrices = self._export(state[0])
            pieces = [piece for joined in (inputs, biases) for piece in joined.split([*hidden, self._dim], 1)]
            torch._foreach_copy_([*net.inputs, *net.biases, *net.convex], pieces + matrices)
