"""How well healthy records repeat, and so the threshold between healthy and changed."""

import math
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from .envelopes import mean_over
from .residuals import Match
from .settings import Limits

_TAIL, _LEAST_IN_TAIL = 0.1, 10  # the share of the scores that is fitted with a power law, and their number
_NOISE_SCATTER = 1.5  # a record's estimate of its noise may exceed the usual by this, and mean nothing
_EXTRA_FACTOR = 2.5  # for more noise than usual, and for interpolation: about the factor of noise alone
_MOST_INTERPOLATION = 0.5  # of the allowance for short drift
_GAIN_SPREADS = 4.5
_OUTLIER_DEVIATIONS = 6  # median absolute deviations of a score's logarithm: four of a normal law's


class Basis(str, Enum):
    """What was held out."""

    VISITS = "visits"
    BLOCKS = "blocks"  # of time, within one visit
    RECORDS = "records"  # whose visits are unknown, or too far apart in temperature
    NOISE = "noise"  # nothing: there is only the noise beside the burst's band


@dataclass(frozen=True)
class Repeatability:
    basis: Basis
    count: int  # of the visits, blocks or records
    factor: float  # the threshold, over the usual share
    gain: float  # the limit on the logarithm of a path's gain
    shares: tuple[float, ...] = ()  # of each path: the median of the held-out records
    noise: tuple[float, ...] = ()  # likewise: what their noise, and their baselines', would leave

    @classmethod
    def of_noise(cls, freedom: float, paths: int, limits: Limits) -> "Repeatability":
        return cls(Basis.NOISE, 0, _factor_of_noise(freedom, paths, 2.0, limits.false_alarms), limits.gain)

    @classmethod
    def of(
        cls, held_out: Match, log_gains: NDArray, basis: Basis, count: int, limits: Limits
    ) -> "Repeatability":
        """Split conformal prediction on the final statistic, where `count` is enough to show the rate."""
        shares, noise, scores = _scored(held_out, limits)
        spreads = np.sqrt(mean_over(np.square(log_gains), held_out.usable))
        gain = max(limits.gain, _GAIN_SPREADS * float(np.median(spreads)))
        if limits.false_alarms * (count + 1) >= 1:
            factor = _upper_quantile(scores, limits.false_alarms)
        else:
            # The median of n values has pi / 2n of their variance.
            doubt = 1 + math.pi / (2 * len(scores))
            of_noise = _factor_of_noise(
                float(np.median(held_out.freedom)), len(shares), doubt, limits.false_alarms
            )
            factor = max(of_noise, float(scores.max()))
        return cls(basis, count, factor, gain, shares, noise)

    @property
    def least_rate(self) -> float:
        """The lowest rate of false alarms that so many held-out parts can show."""
        return 1 / (self.count + 1)

    def thresholds(self, match: Match, limits: Limits) -> NDArray:
        """(records, paths): the share above which a path has changed."""
        usual, extra = self._terms(match, limits)
        return self.factor * usual + extra

    def dulling(self, match: Match, limits: Limits) -> NDArray:
        """(records, paths): by what factor a record's own noise has raised the threshold."""
        as_quiet = match._replace(noise=np.minimum(match.noise, match.baseline_noise))
        return self.thresholds(match, limits) / self.thresholds(as_quiet, limits)

    def _terms(self, match: Match, limits: Limits) -> tuple[NDArray, NDArray]:
        """The share that a healthy record usually leaves, and what these may leave besides."""
        noise = match.noise + match.baseline_noise
        extra = np.minimum(_EXTRA_FACTOR * match.interpolation, _MOST_INTERPOLATION * limits.short_drift)
        if not self.shares:
            return np.maximum(noise, limits.least_share), extra
        usual_shares, usual_noise = self._usual
        more_noise = np.maximum(noise - _NOISE_SCATTER * usual_noise, 0)
        return np.maximum(usual_shares, limits.least_share), extra + _EXTRA_FACTOR * more_noise

    @cached_property
    def _usual(self) -> NDArray:
        return np.array([self.shares, self.noise])


def outliers(held_out: Match, limits: Limits) -> NDArray[np.bool_]:
    """The records whose scores lie further above the median than the others' scatter makes likely.

    Even with no scatter to see, an exponential tail's largest of n draws is about log n times its scale.
    """
    logs = np.log(_scored(held_out, limits)[2].clip(1))
    excess = logs - np.median(logs)
    scatter = _OUTLIER_DEVIATIONS * float(np.median(np.abs(excess)))
    return excess > max(scatter, math.log(1 + math.log(len(logs))))


def _scored(held_out: Match, limits: Limits) -> tuple[tuple[float, ...], tuple[float, ...], NDArray]:
    """Each path's median share and noise, and each record's largest ratio to that share."""
    usable, noises = held_out.usable, held_out.noise + held_out.baseline_noise
    medians = [np.ma.median(np.ma.array(values, mask=~usable), 0) for values in (held_out.share, noises)]
    shares, noise = (tuple(values.filled(0).tolist()) for values in medians)
    usual, extra = Repeatability(Basis.RECORDS, 0, 1, 0, shares, noise)._terms(held_out, limits)
    return shares, noise, ((held_out.share - extra * usable) / usual).max(1).clip(1e-3)


def _factor_of_noise(freedom: float, paths: int, doubt: float, rate: float) -> float:
    """What Gaussian noise exceeds on some path at this rate. The logarithm of its power is nearly normal, and
    `doubt` multiplies that variance, for the error in the expected power."""
    return math.exp(-NormalDist().inv_cdf(rate / paths) * math.sqrt(doubt * 2 / freedom))


def _upper_quantile(scores: NDArray, rate: float) -> float:
    """Far in the tail it is Weissman's estimate, which scatters less than the few largest scores do."""
    in_tail = int(_TAIL * len(scores))
    if in_tail < _LEAST_IN_TAIL or rate * (len(scores) + 1) >= in_tail:
        return float(np.quantile(scores, 1 - rate, method="weibull"))
    largest = np.sort(scores)[-in_tail - 1 :]
    index = np.log(largest[1:] / largest[0]).mean()
    return float(largest[0] * ((in_tail + 1) / (len(scores) + 1) / rate) ** index)
