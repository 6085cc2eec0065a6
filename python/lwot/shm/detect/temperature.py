"""The largest residual that a change of temperature could leave."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .envelopes import TINY, power_of, times_of
from .residuals import Match
from .settings import Limits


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
    power /= power.sum(2, keepdims=True) + TINY
    mean_square = power @ times**2
    by_stretch = (2 * np.pi * match.stretch[:, None]) ** 2 * (mean_square - (power @ times) ** 2)
    shown = _shown(match, by_stretch, one_pair, limits)

    per_square_kelvin = (2 * np.pi * limits.speed_per_kelvin) ** 2 * mean_square + TINY
    near, far = gaps.near[:, None], gaps.far[:, None]
    # Between two baselines, the first order is interpolated away.
    stated = per_square_kelvin * near**2 * np.minimum(per_square_kelvin * far**2 / 2, 1)
    stated[stated >= 1] = np.inf  # nothing of the baseline need be left
    return gaps.twin_error + np.fmax(stated, np.minimum(shown, per_square_kelvin * gaps.doubt[:, None] ** 2))


def _shown(match: Match, by_stretch: NDArray, one_pair: NDArray, limits: Limits) -> NDArray:
    """Temperature stretches every path, and on some path that is most of what it does. Damage seldom does."""
    left = (match.share - match.noise - match.baseline_noise) / (by_stretch + TINY)
    is_stretched = match.own_stretch * match.stretch[:, None] > match.stretch[:, None] ** 2 / 2
    best = np.where(match.usable & is_stretched, left, np.inf).min(1)
    is_thermal = best < np.where(one_pair, limits.stretch_leaves_alone, limits.stretch_leaves_best)
    allowance = np.minimum(limits.stretch_leaves_worst * by_stretch, limits.unlike - by_stretch)
    return np.maximum(allowance, 0) * is_thermal[:, None]
