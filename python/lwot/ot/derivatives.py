"""Derivatives of a solved transport problem. They are exact to first order, and a second one raises."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class WithGradients(torch.autograd.Function):
    """A value for each problem, and pairs of an input and the value's gradient in it."""

    @staticmethod
    def forward(context: Any, value: Tensor, *pairs: Tensor) -> Tensor:
        context.save_for_backward(*pairs)
        return value.clone()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple:
        if torch.is_grad_enabled():
            raise RuntimeError("a transport's value has no second derivative")
        gradients = (upstream.view(-1, *[1] * (own.dim() - 1)) * own for own in context.saved_tensors[1::2])
        return None, *(entry for own in gradients for entry in (own, None))


class EntropicPlan(torch.autograd.Function):
    """The plan, as a function of the costs and weights, by the implicit function theorem."""

    @staticmethod
    def forward(
        context: Any, plan: Tensor, costs: Tensor, a: Tensor, b: Tensor, f: Tensor, g: Tensor, reg: float
    ) -> Tensor:
        context.save_for_backward(plan, costs, a, b, f, g)
        context.reg = reg
        return plan.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple:
        plan, costs, a, b, f, g = (own.double() for own in context.saved_tensors)
        # Rows and columns over their own weights, which have a limit where a weight is zero.
        exponents = (f[..., None] + g[:, None] - costs) / context.reg
        rows, columns = (exponents + b.log()[:, None]).softmax(2), (exponents + a.log()[..., None]).softmax(1)
        on_f, on_g = _multipliers(rows, columns, (rows * upstream).sum(2), (columns * upstream).sum(1), b)
        on_costs = plan * (on_f[..., None] + on_g[:, None] - upstream) / context.reg
        return None, *(own.to(upstream.dtype) for own in (on_costs, on_f, on_g)), None, None, None


def _multipliers(
    rows: Tensor, columns: Tensor, of_rows: Tensor, of_columns: Tensor, b: Tensor
) -> tuple[Tensor, Tensor]:
    """Solves p + rows q = of_rows and columns^T p + q = of_columns, eliminating the longer of p and q."""
    if rows.shape[1] < rows.shape[2]:
        return _multipliers(columns.mT, rows.mT, of_columns, of_rows, (columns * b[:, None]).sum(2))[::-1]
    # A constant may move between p and q. The last two terms fix that, also where the plan falls into blocks.
    identity = torch.eye(rows.shape[2], dtype=rows.dtype, device=rows.device)
    system = identity - columns.mT @ rows + (b / b.sum(1, keepdim=True))[:, None] + 1e-12 * identity
    q = torch.linalg.solve(system, of_columns - (of_rows[:, None] @ columns)[:, 0])
    return of_rows - (rows @ q[..., None])[..., 0], q
