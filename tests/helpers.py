import numpy as np
import torch

import lwot
import lwot_ext


def assert_near(actual, expected, tolerance=2e-5, least_scale=0.0):
    """Relative to the largest entry, since float32 sums cancel."""
    assert actual.shape == expected.shape
    scale = float(expected.detach().abs().max()) if expected.numel() else 0.0
    torch.testing.assert_close(
        actual.double().cpu(), expected.double().cpu(), rtol=0, atol=tolerance * max(scale, least_scale)
    )


def random_weights(dim, hidden, models=()):
    """With convex weights of both signs, and some at exactly zero."""
    weights = torch.randn(*models, lwot_ext.icnn_size(dim, hidden))
    net = lwot_ext.icnn_split(weights, dim, hidden)
    for matrix in net.inputs:
        matrix /= dim**0.5
    for matrix in net.convex:
        matrix *= (torch.rand_like(matrix) > 0.1) * 2 / matrix.shape[-2]
    return weights


def random_block(inputs, hidden, outputs, first_taps, second_taps, models=()):
    first = torch.randn(*models, hidden, inputs, first_taps) / (inputs * first_taps) ** 0.5
    second = torch.randn(*models, outputs, hidden, second_taps) / (hidden * second_taps) ** 0.5
    first_bias, second_bias, gain, shift = (torch.randn(*models, size) for size in (hidden, *[outputs] * 3))
    return first, first_bias / 4, second, second_bias / 4, gain, shift / 4


def assert_matches_reference(op, tensors, device, second_order=True):
    """Compares the kernel with the float64 reference, in value and in two orders of derivative."""

    def derivatives(device, dtype, create_graph):
        inputs = [tensor.to(device, dtype).detach().requires_grad_() for tensor in tensors]
        random = torch.Generator().manual_seed(1)
        result = op(*inputs)
        upstream = torch.randn(result.shape, generator=random).to(result)
        first = torch.autograd.grad(result, inputs, upstream, create_graph=create_graph)
        if not create_graph:
            return result, *first
        along = sum((g * torch.randn(g.shape, generator=random).to(g)).sum() for g in first)
        return torch.autograd.grad(along, inputs, materialize_grads=True)

    with lwot_ext.kernels_only():
        actual = derivatives(device, torch.float32, False)
    expected = derivatives("cpu", torch.float64, False)
    if second_order:
        with torch.backends.cudnn.flags(allow_tf32=False):
            actual += derivatives(device, torch.float32, True)
        expected += derivatives("cpu", torch.float64, True)
    for got, want in zip(actual, expected, strict=True):
        assert_near(got, want, 2e-4, least_scale=0.5)  # some derivatives are zero by symmetry


TINY = lwot.Recipe(filters=(8, 8), taps=(5, 3), pools=(4, 4), features=8, hidden=(16, 8), steps=30, rate=3e-3)


def toy_panel(records=30, seed=0, delay=0.0, samples=80, **fields):
    """Three paths whose echo arrives later with x and grows with severity. `delay` makes another panel."""
    labels = np.random.default_rng(seed).uniform((0.1, 0.2), (0.5, 1.0), (records, 2))
    time = np.linspace(0, 1, samples) - np.array([[0], [0.05], [0.1]]) - delay

    def burst(centre):
        return np.exp(-(((time - centre) / 0.06) ** 2))

    echoes = labels[:, 1, None, None] * burst(0.2 + labels[:, 0, None, None])
    defaults = {
        "signals": burst(0.1) + echoes,
        "baselines": burst(0.1)[None],
        "paths": [[0, 1], [0, 2], [1, 2]],
        "sampling_rate": 1e6,
        "frequency": 1e5,
        "labels": labels,
        "label_names": ["x", "severity"],
        "label_ranges": [[0.1, 0.5], [0.2, 1.0]],
    }
    return lwot.Dataset(**defaults | fields)


def changed(data, **fields):
    return lwot.Dataset(**vars(data) | fields)


class GaussianPair:
    """Correlated and unequally scaled. The map is symmetric and positive definite, hence optimal."""

    def __init__(self, dim=4):
        random = np.random.default_rng(3)
        self.mixing = (np.eye(dim) + 0.4 * random.normal(size=(dim, dim))) * np.geomspace(0.5, 2, dim)
        rotation = np.linalg.qr(random.normal(size=(dim, dim)))[0]
        self.matrix = rotation * np.geomspace(0.4, 2.5, dim) @ rotation.T
        self.shift, self.random = random.normal(size=dim), random

    def source(self, n):
        return self.random.normal(size=(n, len(self.shift))) @ self.mixing

    def true_map(self, x):
        return x @ self.matrix + self.shift

    def target(self, n):
        return self.true_map(self.source(n))

    def w2_squared(self):
        return np.square(self.mixing @ self.matrix - self.mixing).sum() + np.square(self.shift).sum()

    def l2_uvp(self, transform):
        x = self.source(8192)
        y = self.true_map(x)
        return 100 * np.square(transform(x) - y).sum(1).mean() / y.var(0).sum()
