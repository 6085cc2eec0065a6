"""Runs a step of training as a CUDA graph, since launching its many small kernels takes longer than they do.

A step that is replayed must not wait for the GPU, nor copy from the host by itself. What the host makes anew
for each step, such as random numbers, comes through `from_host`, and the rest through `constant`. A GPU
therefore trains on the same batches as a CPU.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

Step = Callable[[int], Tensor]  # takes one step, and returns each model's loss
Draw = Callable[[], Tensor]

_STEPS_BEFORE_CAPTURE = 2  # in which libraries set themselves up, and constants reach the GPU

# A capture starts by waiting for the whole GPU, which would break another thread's capture.
_one_capture = threading.Lock()
_listener: ContextVar[Callable[[Draw, torch.device], Tensor] | None] = ContextVar("listener", default=None)


def from_host(draw: Draw, device: torch.device) -> Tensor:
    """The result of draw(), on the device. Before each replay of a step, its draws are called again."""
    return (_listener.get() or _send)(draw, device)


def constant(values: Sequence[float], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The values on the device of `like`, by default in its dtype. It is shared: never write to it."""
    return _constant(tuple(values), like.device, dtype or like.dtype)


def columns(tensor: Tensor, which: Sequence[int]) -> Tensor:
    """tensor[..., which], without sending the list to the device each time."""
    return tensor.index_select(-1, constant(which, tensor, torch.int64))


def replayed(step: Step, device: torch.device) -> Step:
    """The same step, which on a CUDA GPU becomes a graph after a few calls. It must ignore its index."""
    return _Graph(step, device) if device.type == "cuda" else step


class HostInputs:
    """The tensors that a step takes from the host, at addresses that stay the same."""

    def __init__(self) -> None:
        self._tensors: list[Tensor] = []
        self._draws: list[Draw] = []

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Around an ordinary step, whose inputs are kept."""

        def keep(draw: Draw, device: torch.device) -> Tensor:
            self._tensors.append(_send(draw, device))
            return self._tensors[-1]

        self._tensors.clear()
        with _listening(keep):
            yield

    @contextmanager
    def lending(self) -> Iterator[None]:
        """Around a step that is only being captured. It gets the kept tensors, and nothing is drawn."""

        def lend(draw: Draw, _: torch.device) -> Tensor:
            self._draws.append(draw)
            return self._tensors[len(self._draws) - 1]

        self._draws.clear()
        with _listening(lend):
            yield

    def refresh(self) -> None:
        """Draws the next step's inputs."""
        for tensor, draw in zip(self._tensors, self._draws, strict=True):
            tensor.copy_(_staged(draw(), tensor.device), non_blocking=tensor.is_cuda)


class _Graph:
    def __init__(self, step: Step, device: torch.device) -> None:
        self._step = step
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()
        self._inputs = HostInputs()
        self._calls = 0

    def __call__(self, index: int) -> Tensor:
        self._calls += 1
        if self._calls <= _STEPS_BEFORE_CAPTURE:
            with self._on_own_stream(), self._inputs.collecting():
                return self._step(index).detach()
        if self._calls == _STEPS_BEFORE_CAPTURE + 1:
            self._capture(index)
        self._inputs.refresh()
        self._graph.replay()
        return self._losses.clone()

    def _capture(self, index: int) -> None:
        # Other threads may be using the GPU too, as a cluster's workers do.
        capture = torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local")
        with _one_capture, torch.cuda.device(self._stream.device), capture, self._inputs.lending():
            self._losses = self._step(index).detach()

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        current = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current)
        # Leaving a stream selects the current device, which would otherwise open a context on GPU 0.
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            yield
        current.wait_stream(self._stream)


@contextmanager
def _listening(listener: Callable[[Draw, torch.device], Tensor]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _send(draw: Draw, device: torch.device) -> Tensor:
    return _staged(draw(), device).to(device, non_blocking=device.type == "cuda")


def _staged(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from pinned memory does not make the host wait."""
    return tensor.pin_memory() if device.type == "cuda" else tensor


@functools.cache
def _constant(values: tuple[float, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):  # or training could not use one that a prediction had made
        return torch.tensor(values, dtype=dtype, device=device)
