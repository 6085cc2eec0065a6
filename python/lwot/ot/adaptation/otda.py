"""Adaptation by carrying the source onto the target."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from torch import Tensor

from ...errors import InputError
from ..arrays import check_positive
from ..geometry import Points
from ..regularisers import concave_group_plan, conditional_gradient, group_lasso, laplacian
from ..solver import solve
from .base import Adapter, Task


class OTDA(Adapter):
    """Carries the source's rows onto the target's, and trains `estimator` there (Courty et al., 2016).

    `reg` is absolute, and None for an exact plan; "auto" is a fiftieth of the mean cost. `penalty` keeps a
    class together, with `strength`: by default, one that suits the costs. For regression, its groups are
    clusters of the labels. `features` maps rows first, such as by a trained network.
    """

    def __init__(
        self,
        estimator: Any = None,
        reg: float | Literal["auto"] | None = "auto",
        penalty: Literal["group-lasso", "concave", "laplacian"] | None = None,
        strength: float | None = None,
        features: Callable | None = None,
        task: Task = "auto",
    ) -> None:
        self.estimator, self.reg, self.penalty, self.strength, self.features, self.task = (
            estimator,
            reg,
            penalty,
            strength,
            features,
            task,
        )

    def _features(self, X: Any) -> Any:
        if isinstance(self.features, torch.nn.Module):
            with torch.no_grad():
                return (
                    self.features(torch.as_tensor(X).to(next(self.features.parameters(), torch.zeros(()))))
                    .flatten(1)
                    .cpu()
                )
        return self.features(X) if self.features else X

    def _fit(self, source: Tensor, outputs: Tensor, target: Tensor, sources: ArrayLike | None = None) -> None:
        """`sources` says which source each row is from. Each is carried alone, and their predictions are
        pooled."""
        which = np.zeros(len(source)) if sources is None else np.asarray(sources)
        if which.shape != (len(source),):
            raise InputError(
                f"expected sources to name one for each of X's {len(source)} rows, got {which.shape}"
            )
        self.transported_, self.estimators_, centre = np.empty(source.shape), [], target.mean(0)
        for own in np.unique(which):
            rows = torch.from_numpy(which == own)
            moved = (
                int(rows.sum()) * self._carried(source[rows], outputs[rows], target, target - centre) + centre
            )
            usual = (KNeighborsClassifier if self._has_classes else KNeighborsRegressor)(min(3, len(moved)))
            self.estimators_.append(
                self._fitted(usual if self.estimator is None else self.estimator, moved, outputs[rows])
            )
            self.transported_[which == own] = moved.cpu().numpy()

    def _carried(self, x: Tensor, outputs: Tensor, y: Tensor, values: Tensor) -> Tensor:
        """plan @ values."""
        usual = (
            float(
                (x.mean(0) - y.mean(0)).square().sum()
                + x.var(0, correction=0).sum()
                + y.var(0, correction=0).sum()
            )
            / 50
            or 1.0
        )
        reg = usual if self.reg == "auto" else self.reg
        if self.penalty is None:
            return solve(x, y, reg=reg, tolerance=1e-5).apply(values)
        check_positive(strength=self.strength)
        costs, groups = Points(x, y).matrix(), self._groups(outputs)
        if self.penalty == "group-lasso":
            return (
                conditional_gradient(
                    costs, group_lasso(groups, self.strength or 50 * usual), reg, steps=10, tolerance=1e-4
                )
                @ values
            )
        if self.penalty == "concave":
            return (
                concave_group_plan(
                    costs, groups, reg or usual, self.strength or 10 * usual / len(y) ** 0.5, 0.1 / len(y)
                )
                @ values
            )
        if self.penalty == "laplacian":
            within = _neighbours(x) * (groups[:, None] == groups)
            return (
                conditional_gradient(
                    costs,
                    laplacian(within, y, self.strength or len(x), _neighbours(y), x),
                    reg,
                    steps=20,
                    tolerance=1e-4,
                )
                @ values
            )
        raise InputError(
            f"expected the penalty group-lasso, concave, laplacian or None, got {self.penalty!r}"
        )

    def _groups(self, outputs: Tensor) -> Tensor:
        if self._has_classes:
            return outputs.argmax(1)
        from sklearn.cluster import KMeans

        count = min(len(outputs.unique(dim=0)), max(2, round(len(outputs) ** 0.5 / 2)))
        standard = (outputs / (outputs.std(0, correction=0) + 1e-30)).cpu().numpy()
        return torch.from_numpy(KMeans(count, random_state=0).fit_predict(standard)).to(
            outputs.device, torch.int64
        )

    def _outputs(self, x: Tensor) -> NDArray:
        return np.mean([self._of_estimator(own, x) for own in self.estimators_], 0)


def _neighbours(x: Tensor, count: int = 3) -> Tensor:
    """1 between mutual neighbours, and a half where only one has the other among its nearest."""
    closest = (
        Points(x, x).matrix().fill_diagonal_(torch.inf).topk(min(count, len(x) - 1), largest=False).indices
    )
    graph = x.new_zeros(len(x), len(x)).scatter_(1, closest, 0.5)
    return graph + graph.T
