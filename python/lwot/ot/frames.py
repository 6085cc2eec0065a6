"""Coordinates in which a transport problem is easy, and has the same answer.

For the cost |x - y|^2, the optimal plan maximises the mean of <x, y>. A shift of either side changes that
by a constant, and a positive scalar by a factor. x -> x P with y -> y P^-T leaves it as it is. Scaling the
features of one side alone would change the plan, so it is never done.
"""

import torch
from torch import Tensor, nn


class Frame(nn.Module):
    """points -> (points - centre) @ matrix / scale. The shift is in float64, where it cannot cancel."""

    centre: Tensor
    scale: Tensor
    matrix: Tensor
    inverse_matrix: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(dim, dtype=torch.float64))
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))
        for name in ("matrix", "inverse_matrix"):
            self.register_buffer(name, torch.zeros(dim, dim).fill_diagonal_(1))

    def standardise(self, points: Tensor) -> Tensor:
        return (points - self.centre).div_(self.scale).float()

    def forward(self, points: Tensor) -> Tensor:
        return self.standardise(points) @ self.matrix

    def undo(self, points: Tensor) -> Tensor:
        return (points @ self.inverse_matrix).double() * self.scale + self.centre


def fit_frames(x: Tensor, y: Tensor, gaussian: bool) -> tuple[Frame, Frame]:
    """Frames with zero mean and a mean variance of 1.

    With `gaussian` both sides also get one covariance, so that the identity between the frames is the
    optimal map between Gaussians fitted to x and y.
    """
    frames = Frame(x.shape[1]).to(x.device), Frame(x.shape[1]).to(x.device)
    covariances = []
    for frame, points in zip(frames, (x, y), strict=True):
        variance, frame.centre = torch.var_mean(points.double(), 0, correction=0)
        if variance.any():
            frame.scale = variance.mean().sqrt()
        if gaussian:
            covariances.append(_covariance(frame.standardise(points).double()))
    if gaussian:
        a, b = covariances
        root, inverse_root = _powers(a, 0.5, -0.5)
        gaussian_map = inverse_root @ _powers(root @ b @ root, 0.5)[0] @ inverse_root
        half, inverse_half = _powers(gaussian_map, 0.5, -0.5)
        spread = (gaussian_map * a).sum(1).mean().sqrt()
        for frame, (forwards, back) in zip(frames, ((half, inverse_half), (inverse_half, half)), strict=True):
            frame.matrix, frame.inverse_matrix, frame.scale = (
                forwards.float(),
                back.float(),
                frame.scale * spread,
            )
    return frames


def _covariance(centred: Tensor) -> Tensor:
    """Shrunk towards its diagonal, so that few samples do not leave directions that look empty."""
    count, dim = centred.shape
    covariance = centred.T @ centred / count
    return covariance.lerp(covariance.diag().diag(), dim / (dim + count)) + 1e-7 * torch.eye(dim).to(centred)


def _powers(symmetric: Tensor, *exponents: float) -> list[Tensor]:
    values, vectors = torch.linalg.eigh(symmetric)
    return [vectors * values.clamp(min=1e-15) ** exponent @ vectors.T for exponent in exponents]
