"""The largest residual that a change of temperature could leave."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .envelopes import TINY, mean_over, median_over, power_of, times_of
from .residuals import Match, Plain
from .settings import Limits

_ABOVE_NOISE = 4  # a smaller change has no shape to speak of
_LEAST_CHANGE = 0.5  # of the noise, below which a change cannot be measured
_FEW_PAIRS = 3
_AGREEMENT_RAMP, _MISFIT_RAMP = 0.03, 0.05  # either side of their limits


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


def thermal_allowance(match: Match, gaps: Gaps, pairs: NDArray, limits: Limits) -> NDArray:
    """(records, paths): what the stated temperatures allow, or the record's own stretch shows."""
    times = times_of(match.window.shape[2])
    power = power_of(match.reference) * match.window
    mean_square = power @ times**2 / (power.sum(2) + TINY)
    per_square_kelvin = (2 * np.pi * limits.speed_per_kelvin) ** 2 * mean_square + TINY
    near, far = gaps.near[:, None], gaps.far[:, None]
    # Between two baselines, the first order is interpolated away.
    stated = per_square_kelvin * near**2 * np.minimum(per_square_kelvin * far**2 / 2, 1)
    # That is the part of the wave that strays, and a share is of the part that is left, if any.
    stated = np.divide(stated, 1 - stated, out=np.full_like(stated, np.inf), where=~(stated >= 1))
    shown = _shown(match, pairs, limits)
    return gaps.twin_error + np.fmax(stated, np.minimum(shown, per_square_kelvin * gaps.doubt[:, None] ** 2))


def _shown(match: Match, pairs: NDArray, limits: Limits) -> NDArray:
    """Up to twice the whole change, if each path fits a stretch, or if they all agree on one.

    Both tests are of ratios alone, so that an echo which fails them cannot pass by growing.
    """
    one_pair = pairs < 2
    least = np.select(
        [one_pair, pairs <= _FEW_PAIRS], [limits.agreement_alone, limits.agreement_of_few], limits.agreement
    )
    agrees = _ramp(agreement(match) - least, _AGREEMENT_RAMP)
    agrees *= _size(match, match.plain, pairs) < limits.agreement_share
    fits = _ramp(1 - _misfit(match, one_pair, limits), _MISFIT_RAMP)
    fits *= _size(match, match.retimed, pairs) < limits.unlike
    return np.maximum(agrees, fits)[:, None] * np.maximum(match.retimed.share, match.share)


def _ramp(margin: NDArray, width: float) -> NDArray:
    """From 0 to 2 as a test is passed. A step would let noise at the limit flip a state."""
    return np.clip(1 + margin / width, 0, 2)


def _size(match: Match, plain: Plain, pairs: NDArray) -> NDArray:
    """The typical share; or on a few pairs, where a stretch can fit a huge echo, the largest before one."""
    # On one pair, an echo that outgrows the baseline passes in part for a gain, which shrinks its share.
    gains = np.log(np.abs(plain.gains) + TINY) / np.log(1000)
    growth = np.where(pairs[:, None] < 2, np.maximum(1000 ** (gains - np.ceil(gains - 0.75)), 1), 1)
    before = (plain.share * growth**2).max(1)
    return np.where(pairs > _FEW_PAIRS, median_over(match.share, match.usable), before)


def agreement(match: Match) -> NDArray:
    """(records,): from 0 to 1, how well the paths agree on a stretch.

    In a laminate each mode and direction has its own, so no path need fit one well. But temperature moves
    them all the same way, and about as far. A late trigger spoils this.
    """
    plain, usable, noise = match.plain, match.usable, match.noise + match.baseline_noise
    change = np.maximum(plain.share - noise, _LEAST_CHANGE * noise)
    turn = np.exp(1j * np.angle(plain.gains))
    # Each path's stretch by its residual's size; and over that, by its shape and by its phase.
    by_size = np.sqrt(change / (plain.per_stretch + TINY)) + TINY
    by_shape = (plain.stretch * turn).real / by_size
    by_phase = turn.imag / (plain.turn_per_stretch + TINY) / by_size
    sizes = by_size * np.abs(plain.gains) + TINY
    evenness = np.exp(mean_over(np.log(sizes), usable)) / (np.sqrt(mean_over(sizes**2, usable)) + TINY)
    return evenness * np.abs(mean_over(by_shape / 2 + by_phase / (1 + by_phase**2), usable))


def _misfit(match: Match, one_pair: NDArray, limits: Limits) -> NDArray:
    """(records,): under 1 if much of each path's change is a stretch of its own, whatever the trigger did."""
    plain, noise = match.retimed, match.noise + match.baseline_noise
    is_changed = plain.share > _ABOVE_NOISE * noise
    stretch_like = power_of(plain.stretch) * plain.per_stretch
    # A stretch takes two of the free values from any residual, which is much in a short window.
    rest = np.maximum(plain.share - stretch_like - noise, 0)
    by_chance = 2 * rest / np.maximum(match.freedom - 2, 1)
    left = (rest + by_chance) / np.maximum(stretch_like - by_chance, TINY)
    best = np.where(is_changed, left, left.max(1, keepdims=True)).min(1)
    typical = np.sqrt(best * median_over(left, is_changed))
    typical /= np.where(one_pair, limits.stretch_leaves_alone, limits.stretch_leaves)
    return np.maximum(typical, (left * is_changed).max(1) / limits.stretch_leaves_worst)
