"""What the paths say of the discs that they join."""

import numpy as np
from numpy.typing import NDArray

from .envelopes import mean_over, median_over
from .residuals import Match
from .settings import Limits

_NOISE_SLACK = 4  # so that noise cannot deny a small echo the excuse that it would get when larger
UNIT_STEP = 1000  # as from volts to millivolts


class Layout:
    """Which discs each path joins. A pair is a path with its reverse."""

    def __init__(self, paths: tuple[tuple[int, ...], ...]) -> None:
        self.discs = np.unique(paths)
        self._ends = (np.array(paths) == self.discs[:, None, None]).sum(2)  # (discs, paths): 0, 1 or 2
        self.touches = self._ends > 0
        row_of = {path: row for row, path in enumerate(paths)}
        self.reverse = np.array([row_of.get(path[::-1], row) for row, path in enumerate(paths)])
        self._is_second = self.reverse < np.arange(len(paths))

    def pairs(self, chosen: NDArray) -> NDArray:
        """How many pairs the chosen paths make, along the last axis."""
        return (chosen & ~(self._is_second & chosen[..., self.reverse])).sum(-1)

    def log_gains(self, match: Match) -> NDArray:
        """(records, paths): of each path's RMS over its baseline's, less what the instrument's gain explains.

        That is the median path's. One pair of discs has no other to go by, and may change only its unit.
        """
        logs = match.log_levels
        common = median_over(logs, match.usable)
        of_unit = np.log(UNIT_STEP) * np.rint(common / np.log(UNIT_STEP))
        return (logs - np.where(self.pairs(match.usable) > 1, common, of_unit)[:, None]) * match.usable

    def inverted(self, match: Match) -> NDArray[np.bool_]:
        """(records, paths): whose sign is opposite to most paths', as when two wires are swapped."""
        lag = 2 * np.pi * (match.delays - match.warps)
        signs = np.exp(1j * (np.angle(match.gains) + lag)) * match.usable
        return (signs * signs.sum(1, keepdims=True).conj()).real < 0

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
        self, match: Match, log_gains: NDArray, thresholds: NDArray, gain_limit: float, limits: Limits
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """(records, discs): those whose paths are all weak, and those whose paths alone have all changed."""
        on, off = self.touches & match.usable[:, None], ~self.touches & match.usable[:, None]
        can_tell = (self.pairs(on) > 1) & off.any(2)
        gains = log_gains[:, None] - mean_over(log_gains[:, None], off)[..., None]
        regained = np.abs(gains) > gain_limit
        # One disc's paths pull the common stretch, so the others are read at their own.
        shares = match.own_share[:, None]
        changed = shares > thresholds[:, None]
        # Over the baseline's power and not the record's, so that their ratios hold as an echo grows.
        sizes = shares * np.exp(2 * gains) / (1 + match.share[:, None])
        least, most = np.where(on, sizes, np.inf).min(2), np.where(on, sizes, 0).max(2)
        noise = (match.noise + match.baseline_noise)[:, None]
        most_off = _NOISE_SLACK * noise + limits.confined * least[..., None]
        is_quiet = (~changed | (shares <= most_off)) & ~regained
        is_alone = (is_quiet | ~off).all(2) & can_tell
        is_likeliest = np.where(can_tell, least, -np.inf).argmax(1)[:, None] == np.arange(len(self.discs))
        is_even = least + mean_over(noise, on) >= limits.disc_evenness * most
        has_moved = is_likeliest & is_even & (most < limits.disc_share)
        # A change of gain alone leaves no residual, so it excuses none.
        is_confined = is_alone & np.where((changed & on).any(2), has_moved, (regained | ~on).all(2))
        # Damage beside a disc weakens it too, so with other changes about, it must be twice as clear.
        is_weak = ((gains < -gain_limit * np.where(is_confined, 1, 2)[..., None]) | ~on).all(2) & can_tell
        return is_weak, is_confined
