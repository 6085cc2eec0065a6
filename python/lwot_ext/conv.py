"""One block of the convolutional extractor. csrc/conv/conv.h has the equations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ._backend import native
from ._checks import check_at_least, check_axes, check_fraction, check_like
from ._ops import below_autograd, define, define_composite, dense_empty
from ._random import random_bits

NORM_EPSILON = 1e-5


def conv1d_block(
    x: Tensor,
    first: Tensor,
    first_bias: Tensor,
    second: Tensor,
    second_bias: Tensor,
    gain: Tensor,
    shift: Tensor,
    pool: int = 1,
    dropout: float = 0.0,
    keys: Tensor | None = None,
) -> Tensor:
    """Convolution, ReLU, convolution, max pool, normalisation of each record, ReLU and dropout.

    x is ([models,] n, channels, length). Filters are ([models,] outputs, inputs, taps), with "same" padding.
    The result is ([models,] n, outputs, length // pool), with the channels fastest in memory.
    `keys` (int64, one for each model) selects the entries that dropout removes, and by default comes from
    torch's generator.
    """
    if dropout and keys is None:
        keys = torch.randint(2**62, x.shape[:-3], device=x.device)
    return _block(x, first, first_bias, second, second_bias, gain, shift, pool, dropout, keys)


class Block(NamedTuple):
    x: Tensor
    first: Tensor
    first_bias: Tensor
    second: Tensor
    second_bias: Tensor
    gain: Tensor
    shift: Tensor
    pool: int
    dropout: float
    keys: Tensor | None
    keep_hidden: bool  # for the backward pass, which otherwise computes it again


_DIFFERENTIABLE = 7  # of Block's fields


def reference(b: Block) -> tuple[Tensor, ...]:
    """The result, then what the backward kernel needs. All have the channels last."""
    models, n = b.x.shape[:-3], b.x.shape[-3]
    channels, windows = b.second.shape[-3], b.x.shape[-1] // b.pool

    def convolve(signal: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
        taps = filters.shape[-1]
        padded = F.pad(signal, ((taps - 1) // 2, taps // 2))
        if not models:
            return F.conv1d(padded, filters, bias)
        if not models[0]:  # conv1d needs a group
            return padded[:, :, :1, taps - 1 :] * (filters.sum((-2, -1)) + bias)[:, None, :, None]
        side_by_side = padded.transpose(0, 1).flatten(1, 2)
        out = F.conv1d(side_by_side, filters.flatten(0, 1), bias.flatten(), groups=models[0])
        return out.unflatten(1, bias.shape).transpose(0, 1)

    hidden = convolve(b.x, b.first, b.first_bias).relu()
    convolved = convolve(hidden, b.second, b.second_bias)
    pooled, winners = convolved[..., : windows * b.pool].unflatten(-1, (windows, b.pool)).max(-1)
    pooled = pooled.mT.contiguous()
    centred = pooled - pooled.mean((-2, -1), keepdim=True)
    inverse_spread = (centred.square().mean((-2, -1)) + NORM_EPSILON).rsqrt()
    normalised = centred * inverse_spread[..., None, None]
    y = (normalised * b.gain[..., None, None, :] + b.shift[..., None, None, :]).relu()
    if b.dropout and b.keys is not None:
        bits = random_bits(b.keys[..., None], torch.arange(n, device=y.device), windows * channels)
        y = y * (bits.view(y.shape) >= int(b.dropout * 2**32)) / (1 - b.dropout)
    kept = hidden.detach().mT.contiguous() if b.keep_hidden else y.new_empty(0)
    return y, normalised.detach(), winners.mT.int().contiguous(), inverse_spread.detach(), kept


def _check(b: Block) -> None:
    check_axes("x", b.x, "n", "channels", "length")
    models, channels = b.x.shape[:-3], b.x.shape[-2]
    for name, filters, bias in (("first", b.first, b.first_bias), ("second", b.second, b.second_bias)):
        check_axes(name, filters, "outputs", "inputs", "taps")
        outputs, _, taps = filters.shape[-3:]
        check_like(name, filters, (*models, outputs, channels, taps), b.x)
        check_like(f"{name}_bias", bias, (*models, outputs), b.x)
        if not (outputs and channels and taps):
            raise ValueError(
                f"expected {name} to have an output, an input and a tap, got {tuple(filters.shape)}"
            )
        channels = outputs
    check_like("gain", b.gain, (*models, channels), b.x)
    check_like("shift", b.shift, (*models, channels), b.x)
    check_at_least("pool", b.pool, 1)
    check_at_least("the length of x", b.x.shape[-1], b.pool)
    check_fraction("dropout", b.dropout)
    if b.keys is not None:
        check_like("keys", b.keys, models, b.x, torch.int64)
    elif b.dropout:
        raise ValueError(f"expected keys for a dropout of {b.dropout}, got None")


def _output_shape(b: Block) -> tuple[int, ...]:
    return *b.x.shape[:-2], b.x.shape[-1] // b.pool, b.second.shape[-3]


def _fake(b: Block) -> tuple[Tensor, ...]:
    shape, empty = _output_shape(b), b.x.new_empty
    hidden = empty((*shape[:-2], b.x.shape[-1], b.first.shape[-3]) if b.keep_hidden else (0,))
    return empty(shape), empty(shape), empty(shape, dtype=torch.int32), empty(shape[:-2]), hidden


def _native_arguments(b: Block, outputs: Sequence[Tensor]) -> tuple[Any, ...]:
    *_, records, inputs, length = b.x.shape
    *models, channels, hidden, second_taps = b.second.shape
    channels_first = inputs > 1 and length > 1 and b.x.is_contiguous()
    filters = hidden, channels, b.first.shape[-1], second_taps
    sizes = models[0] if models else 1, records, length, b.pool, inputs, *filters, channels_first
    weights = [
        tensor.contiguous() for tensor in (b.first, b.first_bias, b.second, b.second_bias, b.gain, b.shift)
    ]
    x = b.x if channels_first else b.x.mT.contiguous()
    return torch.get_num_threads(), sizes, x, weights, (*outputs[:-1], outputs[-1] if b.keep_hidden else None)


def _kernel(b: Block) -> tuple[Tensor, ...]:
    outputs = _fake(b)
    if b.x.numel():
        keys = None if b.keys is None else b.keys.contiguous()
        native.conv_forward(*_native_arguments(b, outputs), b.dropout, keys)
    return outputs


class _Backward(NamedTuple):
    block: Block
    saved: tuple[Tensor, ...]  # the forward op's outputs
    dL_dy: Tensor
    for_x: bool


def _name(args: tuple[Any, ...]) -> _Backward:
    return _Backward(Block(*args[:-7]), args[-7:-2], *args[-2:])


def _check_backward(a: _Backward) -> None:
    _check(a.block)
    check_like("dL_dy", a.dL_dy, _output_shape(a.block), a.block.x)


def _fake_backward(a: _Backward) -> tuple[Tensor, ...]:
    weights: tuple[Any, ...] = a.block[1:_DIFFERENTIABLE]
    return dense_empty(a.block.x.mT, a.for_x), *map(dense_empty, weights)


def _kernel_backward(a: _Backward) -> tuple[Tensor, ...]:
    b, gradients = a.block, _fake_backward(a)
    if not b.x.numel():
        return tuple(gradient.zero_() for gradient in gradients)
    saved = [tensor.contiguous() for tensor in a.saved]
    dL_dx = gradients[0] if a.for_x else None
    native.conv_backward(*_native_arguments(b, saved), b.dropout, a.dL_dy.contiguous(), dL_dx, gradients[1:])
    return gradients


def _reference_backward(a: _Backward) -> tuple[Tensor, ...]:
    def result(*tensors: Any) -> Tensor:
        return reference(Block._make((*tensors, *a.block[_DIFFERENTIABLE:])))[0]

    dL_dx, *dL_dweights = torch.func.vjp(result, *a.block[:_DIFFERENTIABLE])[1](a.dL_dy)
    return dL_dx.mT.contiguous() if a.for_x else dense_empty(dL_dx, False), *dL_dweights


class _Conv1dBlock(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *block: Any) -> tuple[Tensor, ...]:
        b, outputs = Block(*block), below_autograd(_forward, *block)
        ctx.save_for_backward(*block[:_DIFFERENTIABLE], b.keys, *outputs)
        ctx.options, ctx.keep_hidden = (b.pool, b.dropout), b.keep_hidden
        ctx.mark_non_differentiable(*outputs[1:])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, dL_dy: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if dL_dy is None:
            return (None,) * len(Block._fields)
        tensors, for_x = ctx.saved_tensors, ctx.needs_input_grad[0]
        keys, *saved = tensors[_DIFFERENTIABLE:]
        dL_dx, *dL_dweights = _backward(
            *tensors[:_DIFFERENTIABLE], *ctx.options, keys, ctx.keep_hidden, *saved, dL_dy, for_x
        )
        return dL_dx.mT if for_x else None, *dL_dweights, None, None, None, None


_BLOCK = (
    "Tensor x, Tensor first, Tensor first_bias, Tensor second, Tensor second_bias, Tensor gain, Tensor shift,"
    " int pool, float dropout, Tensor? keys"
)

_forward = define(
    f"conv1d_block_forward({_BLOCK}, bool keep_hidden) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    check=lambda *block: _check(Block(*block)),
    fake=lambda *block: _fake(Block(*block)),
    kernel=lambda *block: _kernel(Block(*block)),
    reference=lambda *block: reference(Block(*block)),
    autograd=_Conv1dBlock,
)

_backward = define(
    f"conv1d_block_backward({_BLOCK}, bool keep_hidden, Tensor y, Tensor normalised, Tensor winners,"
    " Tensor inverse_spread, Tensor hidden, Tensor dL_dy, bool for_x)"
    f" -> ({', '.join(['Tensor'] * _DIFFERENTIABLE)})",
    check=lambda *args: _check_backward(_name(args)),
    fake=lambda *args: _fake_backward(_name(args)),
    kernel=lambda *args: _kernel_backward(_name(args)),
    reference=lambda *args: _reference_backward(_name(args)),
)


def _block(x: Tensor, first: Tensor, *rest: Any) -> Tensor:
    # Under 32 multiply-adds, an entry of the hidden signal is cheaper for a CPU to compute again than to
    # store. A GPU stores it in any case.
    costly = x.is_cuda or (first.dim() >= 2 and bool(first.shape[-2] * first.shape[-1] >= 32))
    return _forward(x, first, *rest, costly and first.requires_grad and torch.is_grad_enabled())[0].mT


define_composite(f"conv1d_block({_BLOCK}) -> Tensor", _block)
