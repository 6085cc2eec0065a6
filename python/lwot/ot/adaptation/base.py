"""What the adapters share: scikit-learn's conventions, for classes and for rows of numbers."""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ...errors import InputError
from ..arrays import as_points

Task = Literal["auto", "classification", "regression"]


class Adapter(BaseEstimator):
    """Labels are classes if the estimator is a classifier, or with none, if they are not floating point."""

    task: Task

    def fit(self, X: ArrayLike, y: ArrayLike, X_target: ArrayLike, **options: Any) -> "Adapter":
        source, labels, estimator = (
            as_points("X", self._features(X)).detach(),
            np.asarray(y),
            getattr(self, "estimator", None),
        )
        target = as_points("X_target", self._features(X_target), source).detach()
        if labels.shape[:1] != source.shape[:1] or labels.ndim > 2:
            raise InputError(
                f"expected y to have a label, or a row of them, for each of X's {len(source)} rows; got "
                f"{labels.shape}"
            )
        if self.task not in ("auto", "classification", "regression"):
            raise InputError(f"expected the task auto, classification or regression, got {self.task!r}")
        by_dtype = labels.dtype.kind != "f" and labels.ndim == 1
        by_estimator = (
            by_dtype
            if estimator is None
            else is_classifier(estimator) or (by_dtype and not is_regressor(estimator))
        )
        self.n_features_in_, self._label_shape = source.shape[1], labels.shape[1:]
        self.__dict__.pop("classes_", None)
        if self.task == "classification" or (self.task == "auto" and by_estimator):
            self.classes_, numbers = np.unique(labels, return_inverse=True)
            outputs = torch.from_numpy(np.eye(len(self.classes_))[numbers.ravel()]).to(source)
        else:
            outputs = as_points("y", labels).to(source)
        self._fit(source, outputs, target, **options)
        return self

    def predict(self, X: ArrayLike) -> NDArray:
        outputs = self._outputs_for(X)
        return (
            self.classes_[outputs.argmax(1)] if self._has_classes else outputs.reshape(-1, *self._label_shape)
        )

    def predict_proba(self, X: ArrayLike) -> NDArray:
        if not self._has_classes:
            raise InputError("only a fitted model of classes has probabilities")
        shares = self._outputs_for(X).clip(1e-12)
        return shares / shares.sum(1, keepdims=True)

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        return float((accuracy_score if self._has_classes else r2_score)(y, self.predict(X)))

    @property
    def _has_classes(self) -> bool:
        return hasattr(self, "classes_")

    def _features(self, X: Any) -> Any:
        return X

    def _outputs_for(self, X: ArrayLike) -> NDArray:
        check_is_fitted(self, "n_features_in_")
        return self._outputs(
            as_points(
                "X", self._features(X), torch.empty(0, self.n_features_in_, dtype=torch.float64)
            ).detach()
        )

    def _fit(self, source: Tensor, outputs: Tensor, target: Tensor) -> None:
        """`outputs` are the labels as rows of numbers: one-hot, for classes."""
        raise NotImplementedError

    def _outputs(self, x: Tensor) -> NDArray:
        raise NotImplementedError

    def _fitted(self, estimator: Any, x: Tensor, outputs: Tensor) -> Any:
        values = outputs.cpu().numpy()
        values = (
            values.argmax(1) if is_classifier(estimator) else values[:, 0] if values.shape[1] == 1 else values
        )
        return clone(estimator).fit(x.cpu().numpy(), values)

    def _of_estimator(self, estimator: Any, x: Tensor) -> NDArray:
        rows = x.cpu().numpy()
        if not is_classifier(estimator):
            return estimator.predict(rows).reshape(len(rows), -1)
        one_hot = np.eye(len(self.classes_))
        return (
            estimator.predict_proba(rows) @ one_hot[estimator.classes_]
            if hasattr(estimator, "predict_proba")
            else one_hot[estimator.predict(rows)]
        )
