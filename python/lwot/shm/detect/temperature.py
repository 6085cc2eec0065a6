"""The largest residual that a change of temperature could leave."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .envelopes import TINY, median_over, power_of, times_of
from .residuals import Match
from .settings import Limits

_ABOVE_NOISE = 4  # a smaller change has no shape to speak of


class Gaps(NamedTuple):
    """How far the records are from their baselines, in kelvin."""

    near: NDArray  # (records,): to the nearest; NaN where unknown
    far: NDArray  # to the nearest on the other side; infinite if there is none
    doubt: NDArray  # the furthest that each could be outside the baselines' range; infinite where unknown
    twin_error: NDArray | float = 0.0  # (records, paths): the share that a twin's baseline may be wrong by

    @classmethod
    def of(cls, celsius: NDArray, known: NDArray, limits: Limits) -> "Gaps":
        """`known` is (records or 1, baselines)."""
        above = known - celsius[:, None]
        sides = [np.where(side >= 0, side, np.inf).min(1) for side in (above, -above)]
        near = np.minimum(*sides)
        outside = np.maximum(np.fmin.reduce(above, 1), -np.fmax.reduce(above, 1))
        doubt = np.where(np.isnan(outside), np.inf, np.maximum(outside + limits.thermometer, 0))
        return cls(np.where(np.isinf(near), np.nan, near), np.maximum(*sides), doubt)


def plausible(celsius: NDArray, measured: NDArray, warmed: NDArray, limits: Limits) -> NDArray[np.bool_]:
    """(records, warmed): which of a twin's baselines could be at each record's temperature."""
    moved = np.fmin.reduce(np.abs(celsius[:, None] - measured), 1)
    return ~(np.abs(celsius[:, None] - warmed) > (limits.thermometer + limits.twin_law * moved)[:, None])


def thermal_allowance(match: Match, gaps: Gaps, one_pair: NDArray, limits: Limits) -> NDArray:
    """(records, paths): what the stated temperatures allow, or the record's own stretch shows."""
    times = times_of(match.window.shape[2])
    power = power_of(match.reference) * match.window
    mean_square = power @ times**2 / (power.sum(2) + TINY)
    per_square_kelvin = (2 * np.pi * limits.speed_per_kelvin) ** 2 * mean_square + TINY
    near, far = gaps.near[:, None], gaps.far[:, None]
    # Between two baselines, the first order is interpolated away.
    stated = per_square_kelvin * near**2 * np.minimum(per_square_kelvin * far**2 / 2, 1)
    stated[stated >= 1] = np.inf  # nothing of the baseline need be left
    shown = _shown(match, one_pair, limits)
    return gaps.twin_error + np.fmax(stated, np.minimum(shown, per_square_kelvin * gaps.doubt[:, None] ** 2))


def _shown(match: Match, one_pair: NDArray, limits: Limits) -> NDArray:
    """Twice the whole change, if it has the shape of temperature's: on most paths, much of it is a stretch.

    The test is of the shape alone, so that an echo which fails it cannot pass by growing.
    """
    noise = match.noise + match.baseline_noise
    is_changed = match.plain_share > _ABOVE_NOISE * noise
    # A stretch takes two of the free values from any residual, which is much in a short window.
    rest = np.maximum(match.plain_share - match.stretch_like - noise, 0)
    by_chance = 2 * rest / np.maximum(match.freedom - 2, 1)
    left = (rest + by_chance) / np.maximum(match.stretch_like - by_chance, TINY)
    best = np.where(is_changed, left, left.max(1, keepdims=True)).min(1)
    typical = np.sqrt(best * median_over(left, is_changed))
    is_thermal = typical < np.where(one_pair, limits.stretch_leaves_alone, limits.stretch_leaves)
    is_thermal &= (left * is_changed).max(1) < limits.stretch_leaves_worst
    # On one pair, an echo that outgrows the baseline could pass for it, but for its size.
    gains = np.log(np.abs(match.gains) + TINY) / np.log(1000)
    growth = np.where(one_pair[:, None], np.maximum(1000 ** (gains - np.ceil(gains - 0.75)), 1), 1)
    is_thermal &= (match.plain_share * growth**2).max(1) < limits.unlike
    return 2 * match.plain_share * is_thermal[:, None]
