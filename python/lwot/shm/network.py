"""The paper's Eq. 1, which every recipe follows: g(f(x)) on the source, and g(grad psi(f(x))) on the
target."""

from torch import Tensor, nn

from ..nn import ICNN, Adam
from .recipes import Recipe


class Adaptable(nn.Module):
    """What a method needs of a network. Tensors have a leading dimension over a stack of models."""

    psi: ICNN | None

    def f(self, x: Tensor, keys: Tensor | None = None, y: Tensor | None = None) -> Tensor:
        """The features, in as many rows for each record. Keys and labels are given in training."""
        raise NotImplementedError

    def g(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        """Of g(z) against the labels, for each model."""
        raise NotImplementedError

    def guess(self, z: Tensor, records: int) -> Tensor:
        """(models, records, labels), from the features that `f` last gave, or the last of them."""
        raise NotImplementedError

    def freeze_extractor(self) -> None:
        raise NotImplementedError

    def theta(self) -> list[nn.Parameter]:
        """The weights of f and g that are being trained."""
        return [
            own
            for name, own in self.named_parameters()
            if own.requires_grad and name not in ("psi.weights", "frames")
        ]

    def optimiser(self, recipe: Recipe) -> Adam:
        return Adam(self.theta(), recipe.rate, steps=recipe.steps * recipe.anneal, decay=recipe.decay)
