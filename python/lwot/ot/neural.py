"""The optimal map between two samples, as the gradient of an input-convex network."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ..array_file import load_arrays, save_arrays
from ..errors import DivergenceError, InputError
from ..files import FilePath
from ..nn import ICNN
from ..nn.devices import Device, usable_device
from ..nn.storage import weights_of, with_weights
from ..parts import Progress
from .dual import invert, semi_dual
from .frames import Frame, fit_frames
from .schedule import follow, plan

KIND, VERSION = "lwot transport map", 1

Points = Tensor | ArrayLike
Self = TypeVar("Self", bound="NeuralTransport")


class NeuralTransport(nn.Module):
    """Learns the map that carries one distribution onto another at the least mean |x - T(x)|^2.

    Points are the rows of an array or a tensor, in their own units. Results have the type of the input.
    """

    def __init__(self, dim: int, hidden: Sequence[int] = (128, 64, 32), seed: int = 0) -> None:
        super().__init__()
        self.dim, self.hidden, self.seed = int(dim), tuple(map(int, hidden)), int(seed)
        self.psi, self.phi, _ = self._start()
        self.x_frame, self.y_frame = Frame(dim), Frame(dim)

    def fit(
        self: Self,
        x: Points,
        y: Points,
        steps: int | None = None,
        batch_size: int | tuple[int, int] | None = None,
        map_steps: int | None = None,
        potential_steps: int | None = None,
        *,
        refine_steps: int | None = None,
        rate: float | None = None,
        start: Literal["gaussian", "identity"] = "gaussian",
        device: Device | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learns the map from x's distribution onto y's, afresh from the seed. If it raises, nothing changes.

        Giving `map_steps` or `potential_steps` runs Algorithm 1 as published: in each of `steps` iterations,
        that many steps of psi (by default 4), then of phi (1). Otherwise the two swap roles, take one step
        each, and refine phi's answer by descent, which is more accurate in less time (docs/transport.md).
        Without `steps`, a few rows are held out, and training stops when it no longer helps on them.
        `batch_size` may be a pair, for x and for y. `device` is by default that of x.
        """
        if start not in ("gaussian", "identity"):
            raise InputError(f"expected start to be 'gaussian' or 'identity', got {start!r}")
        where = usable_device(device or (x.device if isinstance(x, Tensor) else "cpu"))
        x, y = self._sample("x", x, where), self._sample("y", y, where)
        schedule = plan(x, y, steps, batch_size, map_steps, potential_steps, refine_steps, rate)
        with torch.autocast(where.type, enabled=False):
            x_frame, y_frame = fit_frames(x, y, start == "gaussian")
            psi, phi, generator = self._start()
            x, y = x_frame(x), y_frame(y)
            follow(schedule, psi.to(where), phi.to(where), x, y, generator, progress)
            # A run can blow up and stay finite. No sound map lands this far past y's unit spread.
            if not psi.gradient(x[:: max(1, len(x) // 1024)]).norm(dim=1).median() < 100 * self.dim**0.5:
                raise DivergenceError("training diverged: the map throws x far from y; try a lower rate")
        self.psi, self.phi, self.x_frame, self.y_frame = psi, phi, x_frame, y_frame
        return self

    def transform(self, x: Points) -> Any:
        """T(x), the gradient of psi. It is differentiable in a tensor x."""
        return _like(x, self.y_frame.undo(self.psi.gradient(self.x_frame(self._points("x", x)))))

    forward = transform

    @torch.no_grad()
    def inverse(self, y: Points) -> Any:
        """The x that `transform` takes to y, by descent from phi's gradient. It has no derivative."""
        return _like(y, self.x_frame.undo(invert(self.psi, self.phi, self.y_frame(self._points("y", y)))))

    @torch.no_grad()
    def w2_squared(self, x: Points, y: Points) -> float:
        """The least mean |x - y|^2 between two samples, from below, by psi and its conjugate."""
        x, y = self._sample("x", x), self._sample("y", y)
        dual = sum(terms.mean() for terms in semi_dual(self.psi, self.phi, self.x_frame(x), self.y_frame(y)))
        most_overlap = dual * self.x_frame.scale * self.y_frame.scale  # of x and y about the frames' centres
        x, y, gap = (
            x - self.x_frame.centre,
            y - self.y_frame.centre,
            self.x_frame.centre - self.y_frame.centre,
        )
        shift = gap @ (gap + 2 * (x.mean(0) - y.mean(0)))
        return max(0.0, float(x.square().sum(1).mean() + y.square().sum(1).mean() - 2 * most_overlap + shift))

    def save(self, path: FilePath, *, force: bool = False) -> None:
        """Without `force`, it replaces only an earlier map."""
        settings = {"dim": self.dim, "hidden": self.hidden, "seed": self.seed}
        save_arrays(weights_of(self), settings, path, KIND, VERSION, force)

    @classmethod
    def load(cls: type[Self], path: FilePath) -> Self:
        return load_arrays(
            lambda settings, arrays: with_weights(lambda: cls(**settings), arrays), path, KIND, VERSION
        )

    def _start(self) -> tuple[ICNN, ICNN, torch.Generator]:
        generator = torch.Generator().manual_seed(self.seed)
        psi, phi = (ICNN(self.dim, self.hidden, generator=generator).requires_grad_(False) for _ in range(2))
        return psi, phi, generator

    def _points(self, name: str, points: Points, device: torch.device | None = None) -> Tensor:
        tensor = points if isinstance(points, Tensor) else torch.from_numpy(np.array(points, order="C"))
        if tensor.dim() == 1 and self.dim == 1:
            tensor = tensor[:, None]
        if tensor.dim() != 2 or tensor.shape[1] != self.dim or tensor.is_complex():
            raise InputError(
                f"expected {name} to be real with shape (n, {self.dim}), "
                f"got {tensor.dtype} {tuple(tensor.shape)}"
            )
        return tensor.to(device or self.psi.weights.device)

    def _sample(self, name: str, points: Points, device: torch.device | None = None) -> Tensor:
        tensor = self._points(name, points, device).detach()
        if not len(tensor):
            raise InputError(f"{name} has no rows")
        if not torch.stack(tensor.aminmax()).isfinite().all():
            raise InputError(
                f"row {int(tensor.isfinite().all(1).int().argmin())} of {name} holds NaN or infinity"
            )
        return tensor


def _like(original: Points, result: Tensor) -> Any:
    if isinstance(original, Tensor):
        dtype = original.dtype if original.is_floating_point() else torch.float64
        return result.reshape(original.shape).to(original.device, dtype)
    array = np.asarray(original)
    return result.cpu().numpy().reshape(array.shape).astype(array.dtype if array.dtype.kind == "f" else float)
