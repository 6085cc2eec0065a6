"""Adaptation by transport of the joint distribution."""

from typing import Any

from numpy.typing import NDArray
from sklearn.neighbors import KNeighborsRegressor
from torch import Tensor

from ..arrays import check_positive
from ..geometry import Points
from ..solver import solve
from .base import Adapter, Task


class JDOT(Adapter):
    """Transports features and labels together, and trains `estimator` on the labels that arrive (Courty et
    al., 2017).

    The cost is the features' squared distance over its mean, and `label_weight` times the labels' over
    theirs.
    `reg` is on that scale, and None for exact plans. The estimator is by default 7 nearest neighbours.
    """

    def __init__(
        self,
        estimator: Any = None,
        label_weight: float = 0.3,
        reg: float | None = 0.01,
        rounds: int = 10,
        task: Task = "auto",
    ) -> None:
        self.estimator, self.label_weight, self.reg, self.rounds, self.task = (
            estimator,
            label_weight,
            reg,
            rounds,
            task,
        )

    def _fit(self, source: Tensor, outputs: Tensor, target: Tensor) -> None:
        check_positive(rounds=self.rounds)
        of_features, spread = (
            Points(source, target).matrix(),
            2 * float(outputs.var(0, correction=0).sum()) or 1.0,
        )
        of_features /= float(of_features.mean()) or 1.0
        usual = KNeighborsRegressor(min(7, max(1, len(target) // 4)))
        costs, solved = of_features, None
        arrived: Any = None
        for _ in range(self.rounds):
            solved = solve(cost_matrix=costs, reg=self.reg, tolerance=1e-4, start=solved)
            before, arrived = arrived, len(target) * solved.plan.T @ outputs
            self.estimator_ = self._fitted(
                usual if self.estimator is None else self.estimator, target, arrived
            )
            if before is not None and (arrived - before).square().sum(1).mean() < 1e-4 * spread:
                break
            costs = of_features + self.label_weight / spread * Points(outputs, self._outputs(target)).matrix()

    def _outputs(self, x: Tensor) -> NDArray:
        return self._of_estimator(self.estimator_, x)
