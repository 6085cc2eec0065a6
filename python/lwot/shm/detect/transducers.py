"""What the paths say of the discs that they join."""

import numpy as np
from numpy.typing import NDArray

from .envelopes import TINY, mean_over, median_over, power_of
from .residuals import Match


class Layout:
    """Which discs each path joins. A pair is a path with its reverse."""

    def __init__(self, paths: tuple[tuple[int, ...], ...]) -> None:
        self.discs = np.unique(paths)
        self._ends = (np.array(paths) == self.discs[:, None, None]).sum(2)  # (discs, paths): 0, 1 or 2
        self.touches = self._ends > 0
        row_of = {path: row for row, path in enumerate(paths)}
        self.reverse = np.array([row_of.get(path[::-1], row) for row, path in enumerate(paths)])

    def pairs(self, chosen: NDArray) -> NDArray:
        """How many pairs the chosen paths make, along the last axis."""
        is_second = self.reverse < np.arange(len(self.reverse))
        return (chosen & ~(is_second & chosen[..., self.reverse])).sum(-1)

    def log_gains(self, match: Match) -> NDArray:
        """(records, paths): of each path's RMS over its baseline's, less what the instrument's gain explains.

        That is the median path's. One pair of discs has no other to go by, and may change only its unit.
        """
        logs = 0.5 * np.log(power_of(match.gains) * (1 + match.share) + TINY)
        common = median_over(logs, match.usable)
        decades = np.log(10) * np.rint(common / np.log(10))
        return (logs - np.where(self.pairs(match.usable) > 1, common, decades)[:, None]) * match.usable

    def strengths(self, log_gains: NDArray, usable: NDArray) -> NDArray[np.float64]:
        """(records, discs): least squares for a path's gain as the product of its discs', over the median
        disc's. NaN for a disc with no usable path."""
        ends = self._ends * usable[:, None]
        normal = ends @ self._ends.T + 1e-6 * np.eye(len(self.discs))
        logs = np.linalg.solve(normal, ends @ log_gains[..., None])[..., 0]
        is_heard = ends.any(2)
        logs -= (median_over(logs, is_heard) * (self.pairs(usable) > 1))[:, None]
        return np.where(is_heard, np.exp(logs), np.nan)

    def suspects(
        self, match: Match, log_gains: NDArray, thresholds: NDArray, gain_limit: float, confined: float
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """(records, discs): those whose paths are all weak, and those whose paths alone have all changed."""
        on, off = self.touches & match.usable[:, None], ~self.touches & match.usable[:, None]
        can_tell = (self.pairs(on) > 1) & off.any(2)
        gains = log_gains[:, None] - mean_over(log_gains[:, None], off)[..., None]
        regained = np.abs(gains) > gain_limit
        # One disc's paths pull the common stretch, so the others are read at their own.
        shares, thresholds = match.own_share[:, None], thresholds[:, None]
        least = np.where(on, shares, np.inf).min(2, keepdims=True)
        is_quiet = (shares <= np.maximum(thresholds, confined * least)) & ~regained
        is_confined = np.where(on, (shares > thresholds) | regained, is_quiet | ~off).all(2) & can_tell
        # Damage beside a disc weakens it too, so with other changes about, it must be twice as clear.
        is_weak = ((gains < -gain_limit * np.where(is_confined, 1, 2)[..., None]) | ~on).all(2) & can_tell
        return is_weak, is_confined
