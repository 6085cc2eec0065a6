"""The largest residual that a change of temperature could leave."""

import numpy as np
from numpy.typing import NDArray

from .envelopes import TINY, power_of, times_of
from .residuals import Match
from .settings import Limits


def gaps_to(celsius: NDArray, known: NDArray) -> NDArray[np.float64]:
    """(records, 2): the kelvin to the nearest of `known` on the nearer side, and on the other.

    `known` is (records or 1, baselines). A side with no baseline is infinitely far; with neither, both are NaN.
    """
    above = known - celsius[:, None]
    sides = [np.where(side >= 0, side, np.inf).min(1) for side in (above, -above)]
    gaps = np.sort(np.stack(sides, 1), 1)
    return np.where(np.isinf(gaps[:, :1]), np.nan, gaps)


def thermal_allowance(match: Match, gaps: NDArray, one_pair: NDArray, limits: Limits) -> NDArray:
    """(records, paths): what the stated temperatures allow, or the record's own stretch shows."""
    times = times_of(match.window.shape[2])
    power = power_of(match.reference) * match.window
    power /= power.sum(2, keepdims=True) + TINY
    mean_square = power @ times**2
    by_stretch = (2 * np.pi * match.stretch[:, None]) ** 2 * (mean_square - (power @ times) ** 2)
    shown = _shown(match, by_stretch, one_pair, limits)

    per_square_kelvin = (2 * np.pi * limits.speed_per_kelvin) ** 2 * mean_square + TINY
    near, far = gaps[:, :1], gaps[:, 1:]
    # Between two baselines, the first order is interpolated away.
    stated = per_square_kelvin * near**2 * np.minimum(per_square_kelvin * far**2 / 2, 1)
    stated[stated >= 1] = np.inf  # nothing of the baseline need be left
    doubted = np.minimum(shown, per_square_kelvin * (near + limits.thermometer) ** 2)
    return np.where(np.isnan(near), shown, np.maximum(stated, doubted))


def _shown(match: Match, by_stretch: NDArray, one_pair: NDArray, limits: Limits) -> NDArray:
    """Temperature stretches every path, and on some path that is most of what it does. Damage seldom does."""
    left = (match.share - match.noise - match.baseline_noise) / (by_stretch + TINY)
    is_stretched = match.own_stretch * match.stretch[:, None] > match.stretch[:, None] ** 2 / 2
    best = np.where(match.usable & is_stretched, left, np.inf).min(1)
    is_thermal = best < np.where(one_pair, limits.stretch_leaves_alone, limits.stretch_leaves_best)
    allowance = np.minimum(limits.stretch_leaves_worst * by_stretch, limits.unlike - by_stretch)
    return np.maximum(allowance, 0) * is_thermal[:, None]
