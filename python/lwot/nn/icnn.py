"""The input-convex network as a module."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

import lwot_ext


class ICNN(nn.Module):
    """A smooth function that is convex in its input, whatever its weights, and whose gradient starts as x.

    Its one parameter, `weights`, is the vector that `lwot_ext.icnn_split` takes apart.
    """

    def __init__(
        self, dim: int, hidden: Sequence[int] = (256, 64, 64, 64), *, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        self.dim, self.hidden = dim, tuple(hidden)
        self.weights = nn.Parameter(torch.zeros(lwot_ext.icnn_size(dim, self.hidden)))
        if self.weights.is_meta:  # as when loading, where drawing numbers would import torch's compiler
            return
        net = lwot_ext.icnn_split(self.weights.detach(), dim, self.hidden)
        for matrix in net.inputs[:-1]:
            # Few dimensions want sharp folds to start from, and many want nearly flat ones.
            matrix.normal_(0, 6 / dim**1.2, generator=generator)
        net.inputs[-1].diagonal().fill_(1)
        for matrix in net.convex[:-1]:
            matrix.uniform_(0, 2 / len(matrix), generator=generator)

    def forward(self, x: Tensor) -> Tensor:
        """(..., dim) to (...)."""
        return self._run(lwot_ext.icnn_forward, x)

    def gradient(self, x: Tensor) -> Tensor:
        """(..., dim) to (..., dim), differentiable in x and in the weights."""
        return self._run(lwot_ext.icnn_gradient, x)

    @property
    def convex_start(self) -> int:
        """Where in `weights` those begin that are read as nonnegative."""
        return lwot_ext.icnn_convex_start(self.dim, self.hidden)

    def project_(self) -> None:
        """Zeroes negative convex weights. The function stays the same, but they can learn again."""
        lwot_ext.project_nonnegative_(self.weights.detach()[..., self.convex_start :])

    def extra_repr(self) -> str:
        return f"dim={self.dim}, hidden={self.hidden}"

    def _run(self, op: Callable[[Tensor, Tensor, Sequence[int]], Tensor], x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.dim,):
            raise ValueError(f"expected x to have shape (n, {self.dim}), got {tuple(x.shape)}")
        weights = self.weights
        if x.dim() == 2 or weights.dim() == 2:
            return op(x, weights, self.hidden)
        result = op(x.reshape(-1, self.dim), weights, self.hidden)
        return result.reshape(x.shape[:-1] + result.shape[1:])
