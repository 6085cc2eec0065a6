"""The input-convex network and its gradient. csrc/icnn/icnn.h has the equations."""

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._backend import native
from ._checks import check_axes, check_like
from ._ops import Function, below_autograd, define, dense_empty

MOST_LAYERS, MOST_WIDTH, MOST_WEIGHTS = 16, 2**20, 2**30
SOFTNESS = 1 / 16


def icnn_forward(x: Tensor, weights: Tensor, hidden: Sequence[int]) -> Tensor:
    """f(x), convex in x whatever the weights.

    x is ([models,] n, dim), weights is ([models,] icnn_size(dim, hidden)), and the result ([models,] n).
    """
    return _forward(x, weights, hidden)


def icnn_gradient(x: Tensor, weights: Tensor, hidden: Sequence[int]) -> Tensor:
    """The gradient of `icnn_forward` in x, shaped like x, and itself differentiable."""
    return _gradient(x, weights, hidden)


class IcnnWeights(NamedTuple):
    """Views of a weight vector. Matrices are (inputs, outputs), and biases are one row."""

    inputs: list[Tensor]  # from x to each hidden layer, then to the quadratic term
    biases: list[Tensor]  # likewise
    convex: list[Tensor]  # from each hidden layer to the next, then to the output; these end the vector


def icnn_size(dim: int, hidden: Sequence[int]) -> int:
    """The length of a network's weight vector."""
    if not 1 <= len(hidden) <= MOST_LAYERS:
        raise ValueError(f"expected 1 to {MOST_LAYERS} hidden layers, got {len(hidden)}")
    if not (1 <= dim <= MOST_WIDTH and min(hidden) >= 1 and max(hidden) <= MOST_WIDTH):
        raise ValueError(
            f"expected a dimension and widths of 1 to {MOST_WIDTH}, got {dim} and {tuple(hidden)}"
        )
    size = icnn_convex_start(dim, hidden) + sum([below * above for below, above in pairwise([*hidden, 1])])
    if size > MOST_WEIGHTS:
        raise ValueError(f"expected at most 2^30 weights, got {size} for {dim} and {tuple(hidden)}")
    return size


def icnn_convex_start(dim: int, hidden: Sequence[int]) -> int:
    """Where the convex weights begin. They run to the end of the vector."""
    return (dim + 1) * (sum(hidden) + dim)


def icnn_split(weights: Tensor, dim: int, hidden: Sequence[int]) -> IcnnWeights:
    """The matrices in a weight vector, as views."""
    check_like("weights", weights, (*weights.shape[:-1], icnn_size(dim, hidden)), weights)
    shapes = [(rows, width) for width in (*hidden, dim) for rows in (dim, 1)] + list(pairwise([*hidden, 1]))
    pieces = weights.split([rows * columns for rows, columns in shapes], -1)
    matrices = [piece.unflatten(-1, shape) for piece, shape in zip(pieces, shapes, strict=True)]
    free = 2 * (len(hidden) + 1)
    return IcnnWeights(matrices[0:free:2], matrices[1:free:2], matrices[free:])


def forward_reference(x: Tensor, weights: Tensor, hidden: Sequence[int]) -> Tensor:
    net = _read(weights, x.shape[-1], hidden)
    z, _ = _hidden_layers(x, net)
    q = x @ net.inputs[-1] + net.biases[-1]
    return q.square().sum(-1) / 2 + (z @ net.convex[-1]).squeeze(-1)


def gradient_reference(x: Tensor, weights: Tensor, hidden: Sequence[int]) -> Tensor:
    net = _read(weights, x.shape[-1], hidden)
    _, slopes = _hidden_layers(x, net)
    gradient = (x @ net.inputs[-1] + net.biases[-1]) @ net.inputs[-1].mT
    delta = x.new_ones(*x.shape[:-1], 1)
    for layer in reversed(range(len(hidden))):
        delta = delta @ net.convex[layer].mT * slopes[layer]
        gradient = gradient + delta @ net.inputs[layer].mT
    return gradient


def _read(weights: Tensor, dim: int, hidden: Sequence[int]) -> IcnnWeights:
    net = icnn_split(weights, dim, hidden)
    # Not clamp, whose gradient at zero is not the same in every release of torch.
    return net._replace(convex=[torch.where(matrix < 0, 0, matrix) for matrix in net.convex])


def _hidden_layers(x: Tensor, net: IcnnWeights) -> tuple[Tensor, list[Tensor]]:
    """The last hidden layer, and the slope of squareplus in each."""
    z, slopes = x, []
    for layer in range(len(net.convex)):
        u = x @ net.inputs[layer] + net.biases[layer]
        if layer:
            u = u + z @ net.convex[layer - 1]
        root = (u.square() + SOFTNESS).sqrt()
        z = (u + root) / 2
        slopes.append(z / root)
    return z, slopes


def check_network(x: Tensor, weights: Tensor, hidden: Sequence[int], name: str = "weights") -> None:
    check_axes("x", x, "n", "dim")
    dim = x.shape[-1]
    shape = (*x.shape[:-2], icnn_size(dim, hidden))
    if weights.shape != shape:
        name = f"{name} (for x of shape {tuple(x.shape)} and hidden widths {tuple(hidden)})"
    check_like(name, weights, shape, x)


def _run(
    x: Tensor, weights: Tensor, hidden: Sequence[int], of_gradient: bool, *tensors: Tensor | None
) -> None:
    models, (rows, dim) = x.shape[:-2].numel(), x.shape[-2:]
    if models and rows:
        threads = torch.get_num_threads()
        native.icnn(
            threads, x.contiguous(), weights.contiguous(), models, rows, dim, hidden, of_gradient, *tensors
        )


def _define_pass(name: str, of_gradient: bool, reference: Function) -> Function:
    def result_shape(x: Tensor) -> torch.Size:
        return x.shape if of_gradient else x.shape[:-1]

    def fake(x: Tensor, weights: Tensor, hidden: Sequence[int]) -> Tensor:
        return x.new_empty(result_shape(x))

    def kernel(x: Tensor, weights: Tensor, hidden: Sequence[int]) -> Tensor:
        result = fake(x, weights, hidden)
        _run(x, weights, hidden, of_gradient, None, result, None)
        return result

    def check_backward(x: Tensor, weights: Tensor, hidden: Sequence[int], upstream: Tensor, *_: bool) -> None:
        check_network(x, weights, hidden)
        check_like("upstream", upstream, result_shape(x), x)

    def fake_backward(
        x: Tensor, weights: Tensor, hidden: Sequence[int], upstream: Tensor, for_x: bool, for_weights: bool
    ) -> tuple[Tensor, Tensor]:
        return dense_empty(x, for_x), dense_empty(weights, for_weights)

    def kernel_backward(
        x: Tensor, weights: Tensor, hidden: Sequence[int], upstream: Tensor, for_x: bool, for_weights: bool
    ) -> tuple[Tensor, Tensor]:
        dL_dx, dL_dweights = fake_backward(x, weights, hidden, upstream, for_x, for_weights)
        outputs = dL_dx if for_x else None, dL_dweights if for_weights else None
        _run(x, weights, hidden, of_gradient, upstream.contiguous(), *outputs)
        return dL_dx, dL_dweights if x.numel() else dL_dweights.zero_()

    def reference_backward(
        x: Tensor, weights: Tensor, hidden: Sequence[int], upstream: Tensor, *wanted: bool
    ) -> tuple[Tensor, ...]:
        gradients = torch.func.vjp(functools.partial(reference, hidden=hidden), x, weights)[1](upstream)
        return tuple(g if want else dense_empty(g, False) for g, want in zip(gradients, wanted, strict=True))

    backward_op = define(
        f"{name}_backward(Tensor x, Tensor weights, int[] hidden, Tensor upstream,"
        " bool for_x, bool for_weights) -> (Tensor, Tensor)",
        check=check_backward,
        fake=fake_backward,
        kernel=kernel_backward,
        reference=reference_backward,
    )

    class Icnn(torch.autograd.Function):
        """Saves only its inputs: running the forward pass again in cache costs less than storing it."""

        @staticmethod
        def forward(ctx: Any, x: Tensor, weights: Tensor, hidden: Sequence[int]) -> Tensor:
            ctx.save_for_backward(x, weights)
            ctx.hidden = hidden
            return below_autograd(op, x, weights, hidden)

        @staticmethod
        def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
            for_x, for_weights, _ = ctx.needs_input_grad
            dL_dx, dL_dweights = backward_op(*ctx.saved_tensors, ctx.hidden, upstream, for_x, for_weights)
            return dL_dx if for_x else None, dL_dweights if for_weights else None, None

    op = define(
        f"{name}(Tensor x, Tensor weights, int[] hidden) -> Tensor",
        check=check_network,
        fake=fake,
        kernel=kernel,
        reference=reference,
        autograd=Icnn,
    )
    return op


_forward = _define_pass("icnn_forward", False, forward_reference)
_gradient = _define_pass("icnn_gradient", True, gradient_reference)
