import torch

import lwot_ext


def assert_near(actual, expected, tolerance=2e-5, least_scale=0.0):
    """Relative to the largest entry, since float32 sums cancel."""
    assert actual.shape == expected.shape
    scale = float(expected.detach().abs().max()) if expected.numel() else 0.0
    torch.testing.assert_close(actual.double().cpu(), expected.double().cpu(), rtol=0, atol=tolerance * max(scale, least_scale))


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
