"""Where mass can go, and at what cost. Each geometry has one differentiable soft minimum."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

import lwot_ext

from ..errors import InputError
from .arrays import Array, as_points, as_tensor

_ENTRIES_AT_ONCE, _LIFT = 2**22, 340.0
# Of a block of costs. A CPU's stays in its cache, and a GPU's must outlast its launches.
_BLOCK_ENTRIES, _BLOCK_ENTRIES_ON_GPU = 2**18, 2**24


class Geometry:
    shape: tuple[int, ...]  # (..., n, m)
    like: Tensor  # of the dtype and on the device of the costs

    def softmin(self, h: Tensor, reg: float, over_rows: bool = False) -> Tensor:
        """-reg log sum_j exp((h_j - cost_ij) / reg) for each row i; or the same over the rows, for each
        column."""
        costs = self.matrix()
        return -reg * ((h[..., None, :] - (costs.mT if over_rows else costs)) / reg).logsumexp(-1)

    def matrix(self) -> Tensor:
        raise NotImplementedError

    def mean_costs(self, h: Tensor, reg: float) -> Tensor:
        """Of each row, under the weights of its soft minimum."""
        raise NotImplementedError

    def largest_cost(self) -> float:
        """Or a bound on it."""
        raise NotImplementedError


class CostMatrix(Geometry):
    def __init__(self, costs: Array) -> None:
        self.like = as_tensor("cost_matrix", costs)
        self.shape = tuple(self.like.shape)
        if len(self.shape) < 2 or not self.like.numel():
            raise InputError(f"expected cost_matrix to have shape (..., n, m), not empty; got {self.shape}")

    def softmin(self, h: Tensor, reg: float, over_rows: bool = False) -> Tensor:
        if len(self.shape) > 2 or h.dim() < 2:
            return super().softmin(h, reg, over_rows)
        costs = self.like.to(h) - (least := self.like.detach().min())
        return least - reg * _log_product(h / reg, (costs if over_rows else costs.T) / -reg)

    def matrix(self) -> Tensor:
        return self.like

    def largest_cost(self) -> float:
        return float(self.like.detach().max())


class Points(Geometry):
    """The cost |x_i - y_j|^2."""

    def __init__(self, x: Array, y: Array) -> None:
        self.like = x = as_points(
            "x",
            x,
            as_tensor("y", y).new_empty(0) if isinstance(y, Tensor) and not isinstance(x, Tensor) else None,
            batched=True,
        )
        y = as_points("y", y, x, batched=True)
        if x.shape[:-2] != y.shape[:-2] and not _broadcast(x.shape[:-2], y.shape[:-2]):
            raise InputError(
                f"the batches of x, {tuple(x.shape[:-2])}, and of y, {tuple(y.shape[:-2])}, differ"
            )
        batch = (
            x.shape[:-2]
            if x.shape[:-2] == y.shape[:-2]
            else torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        )
        self.shape = (*batch, x.shape[-2], y.shape[-2])
        # In float64 and about a centre, since the squares of large coordinates would cancel.
        self._centre = x.detach().mean(-2, keepdim=True, dtype=torch.float64)
        self.x, self.y = x - self._centre, y - self._centre

    def matrix(self) -> Tensor:
        blocks = list(self.row_blocks())
        return blocks[0] if len(blocks) == 1 else torch.cat(blocks, -2)

    def row_blocks(self) -> Iterator[Tensor]:
        squares = self.y.square().sum(-1)[..., None, :]
        entries = _BLOCK_ENTRIES_ON_GPU if self.like.is_cuda else _BLOCK_ENTRIES
        for x in self.x.split(max(1, entries * self.shape[-2] // math.prod(self.shape)), -2):
            yield (
                ((-2 * x) @ self.y.mT)
                .add_(squares)
                .add_(x.square().sum(-1, keepdim=True))
                .to(self.like.dtype)
                .clamp_min(0)
            )

    def softmin(self, h: Tensor, reg: float, over_rows: bool = False) -> Tensor:
        if len(self.shape) > 2 or h.dim() > 1:
            return super().softmin(h, reg, over_rows)
        return self._both(h, reg, over_rows)[0]

    def mean_costs(self, h: Tensor, reg: float) -> Tensor:
        return self._both(h, reg, False)[1]

    def largest_cost(self) -> float:
        return float(sum(own.detach().norm(dim=-1).max() for own in (self.x, self.y)) ** 2)

    def _both(self, h: Tensor, reg: float, over_rows: bool) -> Tensor:
        x, y = (self.y, self.x) if over_rows else (self.x, self.y)
        dtype = self.like.dtype if math.prod(self.shape) <= _ENTRIES_AT_ONCE else torch.float32
        shift = h.detach().max()
        least, mean = lwot_ext.softmin_points(x.to(dtype), y.to(dtype), (h - shift).to(dtype), reg).to(
            h.dtype
        )
        return torch.stack([least - shift, mean])


class Grid(Geometry):
    """The cost |x - y|^2 between the nodes of a grid, flattened row by row. It is a sum over the axes."""

    def __init__(self, *axes: Array) -> None:
        """Each axis is its nodes' coordinates."""
        nodes = [as_points(f"axis {number}", axis)[:, 0] for number, axis in enumerate(axes)]
        if not nodes:
            raise InputError("expected at least one axis")
        self.like, self.sizes = nodes[0], tuple(map(len, nodes))
        self.axes, self._gibbs = nodes, dict[float, list[Tensor]]()
        self.costs = [(own[:, None] - own).square().to(self.like) for own in nodes]
        self.shape = (math.prod(self.sizes),) * 2

    def softmin(self, h: Tensor, reg: float, over_rows: bool = False) -> Tensor:
        exponents = (h / reg).unflatten(-1, self.sizes)
        if (quick := self._without_logarithms(exponents, reg)) is not None:
            return -reg * quick
        for cost in reversed(self.costs):
            exponents = _log_product(exponents, -cost.to(h) / reg).movedim(-1, -len(self.sizes))
        return -reg * exponents.flatten(-len(self.sizes))

    def nodes(self) -> Tensor:
        """(nodes, axes), in the order of the costs."""
        return torch.stack(torch.meshgrid(*self.axes, indexing="ij"), -1).flatten(0, -2)

    def _without_logarithms(self, exponents: Tensor, reg: float) -> Tensor | None:
        """All the axes between one exponential and one logarithm, or None if that would underflow."""
        if exponents.dtype != torch.float64:
            return None
        # Both factors lie within exp(±_LIFT), so products use all of float64's range and none is subnormal.
        if reg not in self._gibbs:
            self._gibbs = {
                reg: [
                    (cost.to(exponents) / -reg).add_(_LIFT).clamp_(min=-_LIFT).exp_() for cost in self.costs
                ]
            }
        axes = tuple(range(-len(self.sizes), 0))
        shift = exponents.detach().amax(axes, keepdim=True) - _LIFT
        *others, last = self._gibbs[reg]
        sums = (exponents - shift).clamp(min=-_LIFT).exp() @ last
        for gibbs in reversed(others):
            sums = (sums.movedim(-1, axes[0]) * math.exp(-_LIFT)).clamp(min=math.exp(-_LIFT)) @ gibbs
        if sums.min().item() < 1e20:  # what was clamped is then too large a part
            return None
        return (sums.movedim(-1, axes[0]).log() + (shift - _LIFT)).flatten(axes[0])

    def matrix(self) -> Tensor:
        total = self.costs[0]
        for cost in self.costs[1:]:
            total = (total[:, None, :, None] + cost[:, None]).flatten(2).flatten(0, 1)
        return total

    def mean_costs(self, h: Tensor, reg: float) -> Tensor:
        """The slope of the soft minimum as the costs are scaled."""
        step = 1e-5
        above, below = (self.softmin(h / scale, reg / scale) * scale for scale in (1 + step, 1 - step))
        return (above - below) / (2 * step)

    def largest_cost(self) -> float:
        return sum(float(cost.detach().max()) for cost in self.costs)


def _log_product(exponents: Tensor, log_matrix: Tensor) -> Tensor:
    """log(exp(exponents) @ exp(log_matrix)): a product of matrices, but where that would underflow."""
    info = torch.finfo(exponents.dtype)
    # A line with no mass at all stays finite, so that it has a derivative.
    exponents = exponents.clamp(min=info.min / 16)
    top = exponents.detach().amax(-1, keepdim=True)
    floor = math.log(info.tiny) / 2 + 1  # so that no product is subnormal, which is slow
    sums = (exponents - top).clamp(min=floor).exp() @ log_matrix.clamp(min=floor).exp()
    result, unsafe = sums.log() + top, (sums < math.exp(floor) / info.eps).any(-1)
    if unsafe.any():
        lines = exponents[unsafe].split(max(1, _ENTRIES_AT_ONCE // log_matrix.numel()))
        result = (
            result.index_put(
                (unsafe,), torch.cat([(own[..., None] + log_matrix).logsumexp(-2) for own in lines])
            )
            if result.dim() > 1
            else (exponents[:, None] + log_matrix).logsumexp(0)
        )
    return result


def _broadcast(one: Sequence[int], other: Sequence[int]) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(reversed(one), reversed(other), strict=False))
