"""The largest residual that a change of temperature could leave."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .envelopes import TINY, Waves, median_over, power_of, times_of
from .residuals import Match
from .settings import Limits
from .transducers import UNIT_STEP
from .warming import likeness_to_warming

_MOST_DELAY_ALONE = 0.5  # cycles. Echoes that passed for a late trigger were fitted with 0.67 or more
_MOST_GROWTH = 1.5  # in power. Warming adds none
_RAMP = 0.03  # either side of the least likeness. A step would let noise at the limit flip a state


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


def thermal_allowance(
    waves: Waves, match: Match, gaps: Gaps, one_pair: NDArray, is_uneven: NDArray, limits: Limits
) -> NDArray:
    """(records, paths): what the stated temperatures allow, or the change itself shows.

    `is_uneven` says in which records some path has grown or weakened beside the others.
    """
    times = times_of(match.window.shape[2])
    power = power_of(match.reference) * match.window
    mean_square = power @ times**2 / (power.sum(2) + TINY)
    per_square_kelvin = (2 * np.pi * limits.speed_per_kelvin) ** 2 * mean_square + TINY
    near, far = gaps.near[:, None], gaps.far[:, None]
    # Between two baselines, the first order is interpolated away.
    stated = per_square_kelvin * near**2 * np.minimum(per_square_kelvin * far**2 / 2, 1)
    # That is the part of the wave that strays, and a share is of the part that is left, if any.
    stated = np.divide(stated, 1 - stated, out=np.full_like(stated, np.inf), where=~(stated >= 1))
    shown = _shown(waves, match, gaps, one_pair, is_uneven, limits)
    return gaps.twin_error + np.fmax(stated, np.minimum(shown, per_square_kelvin * gaps.doubt[:, None] ** 2))


def _shown(
    waves: Waves, match: Match, gaps: Gaps, one_pair: NDArray, is_uneven: NDArray, limits: Limits
) -> NDArray:
    """Up to twice the whole change, if it is like warming and enough of the baseline is left."""
    least = np.where(np.isfinite(gaps.doubt), limits.surely_warming, limits.like_warming)
    likeness = likeness_to_warming(waves, match, may_be_late=~one_pair)
    most = np.where(is_uneven, limits.uneven_warming_share, limits.warming_share)
    is_small = median_over(match.share, match.usable) < most
    if one_pair.any():
        is_small = np.where(one_pair, _share_of_one_pair(match) < limits.unlike, is_small)
    excused = np.clip(1 + (likeness - least) / _RAMP, 0, 2) * is_small
    return excused[:, None] * np.maximum(match.plain.share, match.share)


def _share_of_one_pair(match: Match) -> NDArray:
    """There, an echo that outgrows the baseline is fitted as a late trigger and a gain. So neither counts."""
    is_moved = np.abs(match.delays) > _MOST_DELAY_ALONE
    share = median_over(np.where(is_moved, match.plain.share, match.share), match.usable)
    unit_steps = median_over(match.log_levels, match.usable) / np.log(UNIT_STEP)
    growth = UNIT_STEP ** (2 * (unit_steps - np.ceil(unit_steps - 0.75)))
    return share * np.maximum(growth / _MOST_GROWTH, 1) ** 2
