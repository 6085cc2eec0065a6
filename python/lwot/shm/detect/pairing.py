"""What a data set means by giving each record a baseline: coupons, a chain of visits, or neither."""

import numpy as np
from numpy.typing import NDArray

from ...data import Dataset
from .pool import id_of


class Pairing:
    """An import gives every record a baseline: the nearest healthy one, if it names none. So only the choices
    of *leaves* say anything, the records that are neither marked healthy nor another's baseline."""

    def __init__(self, data: Dataset) -> None:
        has_many = data.baselines is not None and len(data.baselines) > 1
        self._data = data
        self._baselines = np.array(
            [id_of(record) for record in data.required_baselines()] if has_many else [], str
        )
        self._records = np.array([id_of(record) for record in data.signals] if has_many else [], str)
        self._is_marked = np.zeros(len(self._records), bool)
        if has_many and data.healthy is not None:
            self._is_marked = data.healthy
        self._is_own = self._records == self._baselines
        self._is_leaf = ~self._is_marked & ~np.isin(self._records, self._baselines[~self._is_own])

    def of_coupons(self) -> NDArray[np.str_]:
        """The ids of the baselines that may be a coupon's own: no other record, or one that one leaf has."""
        chosen, uses = np.unique(self._baselines[self._is_leaf], return_counts=True)
        is_apart = self._is_own | ~np.isin(self._baselines, self._records)
        return np.union1d(self._baselines[is_apart], chosen[uses == 1])

    def could_be_visits(self) -> bool:
        """Whether every baseline is a record marked healthy, as when an import chose them."""
        return bool(np.isin(self._baselines, self._records[self._is_marked]).all())

    def of_chain(self) -> NDArray[np.str_]:
        """The ids of the visits that each name the one before, and are named by the next.

        Nobody has said that they are healthy, and a damage may have grown along them.
        """
        row_of = {record: row for row, record in enumerate(self._records)}
        rows = np.arange(len(self._records))
        named = np.array([row_of.get(baseline, row) for row, baseline in enumerate(self._baselines)], np.intp)
        times = self._data.times
        ranks = rows if times is None or not len(rows) else np.argsort(np.argsort(times, kind="stable"))
        is_first = (named[named] == rows) & (ranks <= ranks[named])
        is_shared = np.isin(self._baselines, self._baselines[self._is_leaf])
        return self._records[~(self._is_marked | self._is_leaf | is_first | is_shared)]
