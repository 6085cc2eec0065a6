"""Turns a kernel and its reference into a torch op.

A kernel gives values and one reverse-mode derivative. Whatever else is asked (higher derivatives, forward
mode, torch.func, other dtypes and devices) runs the reference, where autograd sees every step.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._backend import allow_reference, has_kernel

_library = torch.library.Library("lwot", "DEF")

Function = Callable[..., Any]

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_computations: dict[Function, Function] = {}  # what the dispatcher ends at, for each op


def define(
    schema: str,
    *,
    check: Function,
    fake: Function,
    kernel: Function,
    reference: Function,
    autograd: type[torch.autograd.Function] | None = None,
) -> Function:
    """An op that leaves its arguments alone. Its first decides whether there is a kernel."""
    name, op = _declare(schema, check, fake)

    def by_reference(*args: Any) -> Any:
        check(*args)
        allow_reference(name)
        return reference(*args)

    def compute(*args: Any) -> Any:
        if not has_kernel(args[0]):
            return by_reference(*args)
        check(*args)
        return kernel(*args)

    def differentiate(*args: Any) -> Any:
        if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            return by_reference(*args)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            return autograd.apply(*args) if autograd and has_kernel(args[0]) else by_reference(*args)
        return below_autograd(op, *args)

    _computations[op] = compute
    _library.impl(name, compute, "CompositeExplicitAutograd")
    _library.impl(name, differentiate, "Autograd")
    _library.impl(name, by_reference, "FuncTorchBatchedDecomposition")
    for device in ("cpu", "cuda"):
        torch.library.register_autocast(op, device, torch.float32, lib=_library)
    return op


def define_composite(schema: str, function: Function) -> None:
    """An op made of other ops."""
    name = _library.define(schema)
    for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
        _library.impl(name, function, key)


def define_update(
    schema: str,
    *,
    check: Function,
    kernel: Function,
    reference: Function,
    dtypes: tuple[torch.dtype, ...] = (torch.float32,),
) -> Function:
    """An op that writes to its first arguments outside autograd, as an optimiser does."""
    name, op = _declare(schema, check, lambda *args: None)
    written = schema.count("!")

    def compute(*args: Any) -> None:
        check(*args)
        if not has_kernel(args[0], dtypes):
            allow_reference(name)
            reference(*args)
            return
        dense = [tensor.contiguous() for tensor in args[:written]]
        if args[0].numel():
            kernel(*dense, *args[written:])
        for tensor, result in zip(args, dense, strict=False):
            if result is not tensor:
                tensor.copy_(result)

    def outside_autograd(*args: Any) -> None:
        for tensor in args[:written]:
            if torch.is_grad_enabled() and not (tensor if tensor._base is None else tensor._base).is_leaf:
                raise RuntimeError(f"{name} has no derivative: pass a leaf tensor, or use torch.no_grad()")
        with torch.no_grad():
            below_autograd(op, *args)
        # So that a graph which saved the old values raises, rather than use the new ones.
        torch.autograd.graph.increment_version(args[:written])

    _computations[op] = compute
    _library.impl(name, compute, "CompositeExplicitAutograd")
    _library.impl(name, outside_autograd, "Autograd")
    return op


def are_plain(*args: Any) -> bool:
    """Nothing below autograd in the dispatcher would act on a call with these."""
    if torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
        return False
    for arg in args:
        if isinstance(arg, Tensor) and (type(arg) not in _PLAIN_TYPES or arg.is_neg() or arg.is_meta):
            return False
    return True


def below_autograd(op: Function, *args: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        # A second trip through the dispatcher takes longer than a small kernel.
        return (_computations[op] if are_plain(*args) else op)(*args)


def dense_empty(like: Tensor, wanted: bool = True) -> Tensor:
    """Room for a gradient, or a tensor with no entries where none is wanted."""
    return like.new_empty(like.shape if wanted else (0,))


def _declare(schema: str, check: Function, fake: Function) -> tuple[str, Any]:
    def checked_fake(*args: Any) -> Any:
        check(*args)
        return fake(*args)

    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.register_fake(f"lwot::{name}", checked_fake, lib=_library)
    return name, getattr(torch.ops.lwot, name).default
