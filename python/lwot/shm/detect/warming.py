"""Tells a change of temperature from an echo by its shape, where no thermometer does.

Warming slows every wave from the moment that it is sent, so the change is much like a stretch of time, from
the first arrival on. An echo starts later, at any phase. The measure is a correlation, which does not depend
on the change's size, so an echo cannot pass for warming by growing.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .alignment import slope, stretching, warped, without_gain_and_delay
from .envelopes import FREEDOM, PER_CYCLE, TINY, Waves, inner, mean_over, power_of, times_of
from .residuals import Match

# Early times weigh most, since there even a large stretch is linear. Of simulated warmings that left a share
# over 0.3 on three discs, a power of 2 missed 36%, and 4 missed 10%.
_TIME_POWER = 4
_SMOOTHING = 2.5  # cycles: the standard deviation of the kernel that gives a baseline's local power
_LEAST_LOCAL_POWER = 0.02  # of its mean
_LEAST_CHANGE = 0.5  # of the noise, below which a change cannot be measured
# In a cross-ply laminate the modes stretch unequally, so warming shows less in the shape than in the phase.
# At equal cost in damage, weights of 0.5 and 0.85 missed 40% and 6% of its warmings on three discs.
_PHASE_WEIGHT = 0.8
# The shape alone is all that a jittery trigger leaves. There, this halved the warmings that were missed.
_SHAPE_BONUS = 0.06
_ERRORS = 2  # of noise, given in favour, so that a faint echo has any excuse that it would have when larger
_PLAIN_DELAY = 0.3  # cycles, up to which a delay is removed well enough to first order
_LEFT_BY_DELAY = 0.5  # an echo can pass for a delay, but one that explains little


class _Correlations(NamedTuple):
    """(records, paths): of the change with a stretch of the baseline."""

    of_shape: NDArray  # complex: once the path's gain, phase and delay are fitted
    with_phase: NDArray  # real: once only its gain is
    variance: NDArray  # that noise gives to the first
    left: NDArray  # the part of the record's power that the first of those fits leaves


def likeness_to_warming(waves: Waves, match: Match, may_be_late: NDArray) -> NDArray:
    """(records,): from 0 to about 1, for warming or cooling.

    Each path's shape is compared. That the paths agree, in phase too, counts only in favour, since a trigger
    that is slightly late spoils it. `may_be_late` says which records may be moved back to their baselines.
    """
    usable, found = match.usable, _correlations(waves.envelopes, match.plain.window, match)
    together = _PHASE_WEIGHT * np.abs(mean_over(found.with_phase, usable))
    together += (1 - _PHASE_WEIGHT) * np.abs(mean_over(found.of_shape, usable))
    of_shape = found.of_shape
    is_late = may_be_late & (np.abs(match.delays).max(1) > _PLAIN_DELAY)
    if is_late.any():
        no_stretch = np.zeros_like(match.stretch)
        retimed = _correlations(*warped(waves.envelopes, waves.window, match.delays, no_stretch), match)
        is_late &= mean_over(retimed.left, usable) < _LEFT_BY_DELAY * mean_over(found.left, usable)
        of_shape = np.where(is_late[:, None], retimed.of_shape, of_shape)
    error = np.sqrt(mean_over(found.variance, usable) / np.maximum(usable.sum(1), 1))
    by_chance = mean_over(1 / match.plain.freedom, usable)  # in a short window, any echo is like a stretch
    likeness = np.maximum(mean_over(np.abs(of_shape), usable) + _SHAPE_BONUS, together)
    return likeness + _ERRORS * error - by_chance


def _correlations(envelopes: NDArray, window: NDArray, match: Match) -> _Correlations:
    reference = match.plain.reference
    rate = slope(reference)
    weights = _weights(reference, window & match.plain.window)
    # Along axis 2: the record, and what a stretch adds.
    both = np.stack([envelopes / match.plain.scale[..., None], stretching(reference, rate)], 2)
    gains, _, shapes = without_gain_and_delay(both, reference, rate, weights)
    with_phases = both - gains.real[..., None] * reference[:, :, None]

    changes, stretches = np.moveaxis(np.stack([shapes, with_phases]), 3, 0)
    change_powers = (power_of(changes) * weights).sum(-1)
    stretch_powers = (power_of(stretches) * weights).sum(-1)
    noise = (match.noise + match.baseline_noise) * power_of(match.gains)
    weighted_noise = noise * weights.sum(-1)
    above_noise = np.maximum(change_powers - weighted_noise, _LEAST_CHANGE * weighted_noise)
    products = inner(stretches * weights, changes)
    correlations = products / (np.maximum(np.sqrt(above_noise * stretch_powers), np.abs(products)) + TINY)
    along_stretch = (power_of(stretches[0]) * weights**2).sum(-1) / (stretch_powers[0] + TINY)
    variance = PER_CYCLE / FREEDOM * noise * along_stretch / (above_noise[0] + TINY)
    left = change_powers[0] / (change_powers[0] + power_of(gains[..., 0]) + TINY)
    return _Correlations(correlations[0], correlations[1].real, variance, left)


def _weights(reference: NDArray, window: NDArray) -> NDArray:
    """Under which the reference has unit power, and its weak arrivals count as much as its strong ones."""
    power = power_of(reference) * window
    kernel, lateness = _kernel_and_lateness(power.shape[2])
    local_power = power @ kernel / (window.astype(np.float32) @ kernel + TINY)
    weights = window / ((local_power + _LEAST_LOCAL_POWER) * lateness)
    return weights / ((weights * power).sum(2, keepdims=True) + TINY)


@lru_cache(maxsize=4)
def _kernel_and_lateness(count: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    times = times_of(count)
    distances = np.abs(times[:, None] - times) / _SMOOTHING
    kernel = np.exp(-(distances**2) / 2) * (distances < 5)  # subnormal numbers are slow
    return kernel, np.maximum(times, 1) ** _TIME_POWER
