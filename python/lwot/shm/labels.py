"""Labels between their own units and the [0, 1] that a network predicts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..data import Dataset
from ..errors import InputError

# Kept for the other columns of a file of predictions.
RESERVED = ("record", "time", "damaged", "score", "threshold", "note")


@dataclass(frozen=True)
class LabelScale:
    names: tuple[str, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def covering(cls, *datasets: Dataset) -> "LabelScale":
        """Spans the declared ranges of labelled data sets, or their labels where none are declared."""
        names = datasets[0].label_names or ()
        if taken := [name for name in names if name.casefold() in RESERVED]:
            raise InputError(f"a label cannot be named '{taken[0]}', which is kept for another column")
        spans = np.concatenate(
            [
                _in_order(names, data, data.labels if data.label_ranges is None else data.label_ranges.T)
                for data in datasets
            ]
        )
        return cls(names, tuple(np.nanmin(spans, 0).tolist()), tuple(np.nanmax(spans, 0).tolist()))

    def labels_of(self, data: Dataset) -> NDArray[np.float64]:
        """In their own units, and in the order of `names`."""
        return _in_order(self.names, data, data.labels)

    def to_unit(self, labels: NDArray) -> NDArray[np.float64]:
        """A label that never varies goes to the middle."""
        low, high = np.array(self.low), np.array(self.high)
        return (labels - (low + high) / 2) / np.where(high > low, high - low, 1) + 0.5

    def from_unit(self, scaled: NDArray) -> NDArray[np.float64]:
        return self.low + scaled * np.subtract(self.high, self.low)


def _in_order(names: tuple[str, ...], data: Dataset, columns: NDArray | None) -> NDArray[np.float64]:
    wanted, given = [name.casefold() for name in names], [name.casefold() for name in data.label_names or ()]
    if columns is None or sorted(wanted) != sorted(given):
        raise InputError(f"the labels differ: expected {list(names)}, got {list(data.label_names or ())}")
    return columns[:, [given.index(name) for name in wanted]]
