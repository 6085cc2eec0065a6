"""Which of the first baselines are of one state, which are odd, and whether they are of one structure."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .detector import Detector
from .envelopes import TINY, mean_over, power_of
from .verdicts import Reason, State, Verdicts

_LEAST_COUPONS = 3
_COUPONS_MARGIN = 3.0  # over the greatest mismatch of a coupon with its nearest


class Groups:
    """Baselines that drift could link are one group, so that repeats of a damage do not excuse it."""

    def __init__(self, detector: Detector) -> None:
        self._detector, waves = detector, detector.pool.waves
        powers = mean_over(power_of(waves.envelopes), waves.window)
        noise = mean_over(waves.noise / (powers + TINY), waves.faults == 0)
        reach = detector.limits.short_drift / 2 + 2 * np.minimum.outer(noise, noise)
        self.numbers = _components(detector.measured.between < reach)
        self._sizes = np.bincount(self.numbers)

    @property
    def has_majority(self) -> bool:
        return bool(2 * self._sizes.max() > len(self.numbers))

    def odd(self) -> NDArray[np.bool_]:
        """The baselines of any minority that the others call damaged or unusable. Some group always stays."""
        if len(self._sizes) == 1:
            return np.zeros(len(self.numbers), bool)
        verdicts = self._verdicts
        is_minority = ((2 * self._sizes < len(self.numbers)) | (self._sizes == 1))[self.numbers]
        is_unlike = is_minority & (verdicts.are(State.DAMAGED) | verdicts.are(State.UNUSABLE))
        is_slight = is_minority & (verdicts.reasons == Reason.SCATTERER)
        if is_slight.mean() > 0.5 and len(self._sizes) > 2:  # what most visits show is this rig's drift
            is_unlike &= ~is_slight
        is_odd = 2 * np.bincount(self.numbers, is_unlike) > self._sizes
        if is_odd.all() or len(is_odd) == 2:  # of two alike in size, the first is the likelier to be sound
            is_odd[self._sizes.argmax()] = False
        return is_odd[self.numbers]

    def coupons(self, paired: NDArray, could_be_visits: bool = False) -> float | None:
        """For a batch of coupons, how far a new one may be from them; otherwise None.

        They are a batch if most of the `paired` baselines, those that records name as their own, differ from
        the other groups by more than their stated temperatures explain. If they `could_be_visits`, an
        unstated temperature may explain it too.
        """
        if len(np.unique(self.numbers[paired])) < _LEAST_COUPONS:
            return None
        celsius = self._detector.pool.waves.celsius
        has_range = len(np.unique(celsius[np.isfinite(celsius)])) > 1
        is_explained = self._verdicts.are(State.HEALTHY) | (
            (has_range or could_be_visits) & (self._verdicts.reasons == Reason.TEMPERATURE)
        )
        if is_explained[paired].mean() >= 0.5:
            return None
        nearest = np.where(
            self.numbers[:, None] != self.numbers, self._detector.measured.between, np.inf
        ).min(1)
        return _COUPONS_MARGIN * float(nearest.max())

    @cached_property
    def _verdicts(self) -> Verdicts:
        return self._detector.held_out(self.numbers)


def _components(links: NDArray) -> NDArray[np.intp]:
    """Of a symmetric graph, numbered by their first members. SciPy would take longer to import than to load
    a model."""
    groups = np.arange(len(links))
    while ((lowest := np.minimum(groups, np.where(links, groups, len(links)).min(1))) < groups).any():
        groups = lowest[lowest]
    return np.unique(groups, return_inverse=True)[1]
