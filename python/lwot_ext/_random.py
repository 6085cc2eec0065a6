"""The counter-based generator of csrc/common/random.h, in wrapping int64 arithmetic."""

import torch
from torch import Tensor

_LOW_WORD = 0xFFFFFFFF


def random_bits(key: Tensor, counter: Tensor, count: int) -> Tensor:
    """The first `count` 32-bit draws of each stream (key, counter), along a new last axis."""
    state = _scramble(_scramble(key) + counter * _signed(0x9E3779B97F4A7C15))[..., None]
    index = torch.arange(count, device=key.device)
    return _mix(_mix((index + state) & _LOW_WORD) ^ _shift(state, 32))


def _signed(constant: int) -> int:
    return constant - 2**64


def _shift(z: Tensor, bits: int) -> Tensor:
    return (z >> bits) & (2 ** (64 - bits) - 1)


def _scramble(z: Tensor) -> Tensor:
    z = (z ^ _shift(z, 30)) * _signed(0xBF58476D1CE4E5B9)
    z = (z ^ _shift(z, 27)) * _signed(0x94D049BB133111EB)
    return z ^ _shift(z, 31)


def _mix(z: Tensor) -> Tensor:
    z = ((z ^ (z >> 16)) * 0x21F0AAAD) & _LOW_WORD
    z = ((z ^ (z >> 15)) * 0x735A2D97) & _LOW_WORD
    return z ^ (z >> 15)
