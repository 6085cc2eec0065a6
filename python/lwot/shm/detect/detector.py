"""Judges each record on its own, against the pool."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...data import Dataset, Fault
from .envelopes import TINY, Band, Waves, joined, mean_over, median_over, power_of
from .pool import Pool
from .repeatability import Repeatability
from .residuals import Match, match_own, match_pool, replaced, taken
from .selection import Candidates
from .settings import Limits
from .temperature import Gaps, plausible
from .transducers import Layout
from .verdicts import Reason, State, Verdicts, decide

_FADED = 0.15  # of the strongest path's gain
_ONLY_NOISE = 0.3  # of a path's power


@dataclass(frozen=True)
class Detector:
    band: Band
    pool: Pool  # the most typical baseline is its first
    repeats: Repeatability
    limits: Limits
    # For a batch of coupons, each with its own baseline: the most that a new one's may mismatch the pool.
    coupons: float | None = None
    warmed: Waves | None = None  # the first baseline, as a twin moves it in temperature
    twin_error: float = 0.0  # the share of such a move that may be left over

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.band.paths)

    @cached_property
    def measured(self) -> Candidates:
        return Candidates(self.pool.waves)

    @cached_property
    def candidates(self) -> Candidates:
        """The measured baselines, and then the twin's."""
        return Candidates(joined(self.pool.waves, self.warmed)) if self.warmed else self.measured

    def judge(self, data: Dataset, waves: Waves) -> Verdicts:
        """`waves` are the data's signals. Its own baselines can make a state worse, but never milder, unless
        each is a coupon's."""
        if self.coupons is not None and (own := self.band.baselines(data)):
            verdicts = self.against_own(waves, own)
            strangers = np.flatnonzero(np.resize(self.mismatch(own) > self.coupons, waves.records))
            if not len(strangers):
                return verdicts
            return _worse(verdicts, strangers, self.against_pool(waves.take(strangers)))
        verdicts = self.against_pool(waves)
        rows = np.flatnonzero(verdicts.reasons == Reason.TEMPERATURE)
        if len(rows) and (own := self.band.baselines(data)):
            return _worse(verdicts, rows, self.against_own(waves.take(rows), own.take(rows % own.records)))
        return verdicts

    def against_pool(self, waves: Waves) -> Verdicts:
        match = self._matched(waves, lambda sound: match_pool(sound, self.candidates, self.allowed(waves)))
        gaps = Gaps.of(waves.celsius, self.candidates.waves.celsius[None], self.limits)
        # A record of unknown temperature is as warm as the baseline that it is like.
        gaps.doubt[np.isinf(gaps.doubt) & self._inside[match.chosen]] = 0
        if self.warmed:
            gaps = gaps._replace(twin_error=self._twin_errors[match.chosen])
            match = match._replace(interpolation=match.interpolation + gaps.twin_error / 2)
        return self._decided(waves, match, gaps)

    def held_out(self, parts: NDArray) -> Verdicts:
        """Each measured baseline, against those of the other parts."""
        waves, allowed = self.pool.waves, parts[:, None] != parts
        match = self._matched(waves, lambda sound: match_pool(sound, self.measured, allowed))
        return self._decided(
            waves, match, Gaps.of(waves.celsius, np.where(allowed, waves.celsius, np.nan), self.limits)
        )

    def allowed(self, waves: Waves) -> NDArray[np.bool_] | None:
        """(records, candidates): which each may use, if not all."""
        if not self.warmed:
            return None
        of_twin = plausible(waves.celsius, self.pool.waves.celsius, self.warmed.celsius, self.limits)
        return np.c_[np.ones((waves.records, len(self.pool)), bool), of_twin]

    def against_own(self, waves: Waves, own: Waves) -> Verdicts:
        match = self._matched(waves, lambda sound: match_own(sound, own))
        return self._decided(waves, match, Gaps.of(waves.celsius, own.celsius[:, None], self.limits))

    def is_other_structure(self, own: Waves) -> bool:
        """Whether all of a data set's own baselines are far from the pool, even with every allowance."""
        limit = max(self.limits.other_structure, (self.coupons or 0) / 2)
        if self.mismatch(own).min() <= limit:
            return False
        verdicts = self.against_pool(own)
        share = verdicts.match.share
        is_far = mean_over(share / (1 + share), verdicts.match.usable) > limit
        is_excused = verdicts.are(State.UNUSABLE) | (verdicts.reasons == Reason.TEMPERATURE)
        return bool((is_far & ~is_excused).all())

    def wary(self) -> "Detector":
        """One that takes a change for warming only where that is clear."""
        return self.changed(limits=dataclasses.replace(self.limits, like_warming=self.limits.surely_warming))

    def changed(self, **fields: object) -> "Detector":
        return dataclasses.replace(self, **fields)  # type: ignore[arg-type]

    @cached_property
    def _inside(self) -> NDArray[np.bool_]:
        """Which candidates have others that are warmer, and others that are colder."""
        celsius = self.candidates.waves.celsius
        inside = Gaps.of(celsius, celsius[None], self.limits).doubt == 0
        if self.warmed and np.isnan(self.warmed.celsius).all():  # they are in order all the same
            inside[:] = True
            inside[[len(self.pool), -1]] = False
        return inside

    @cached_property
    def _least_paths(self) -> int:
        sound = self.measured.sound.any(0)
        without_a_disc = (sound & ~self.layout.touches[(sound & self.layout.touches).any(1)]).sum(1)
        return max(1, min(math.ceil(self.limits.enough_paths * sound.sum()), int(without_a_disc.max())))

    def mismatch(self, waves: Waves) -> NDArray:
        """Of each record with its nearest baseline."""
        return self.candidates.mismatch(waves.envelopes, waves.window, waves.faults == 0).min(1)

    @cached_property
    def _twin_errors(self) -> NDArray:
        """(candidates, paths)."""
        waves = self.candidates.waves
        moves = mean_over(power_of(waves.envelopes - waves.envelopes[0]), waves.window)
        moves[: len(self.pool)] = 0
        return self.twin_error * moves / (mean_over(power_of(waves.envelopes), waves.window) + TINY)

    def _matched(self, waves: Waves, matching: Callable[[Waves], Match]) -> Match:
        """Once more if a path proves to be lost, as it would spoil what the paths share."""
        match = matching(waves)
        if (faults := np.maximum(lost_paths(match, self.limits), self._cut_off(match))).any():
            return matching(waves._replace(faults=np.where(faults, faults, waves.faults)))
        return match

    def _cut_off(self, match: Match) -> NDArray[np.int8]:
        """Paths that carry only a faint wave, unlike their own, as do all those of their actuator or sensor.

        That is leakage into a loose wire. Between discs that work on other paths, it is a blocked wave,
        unless the wave passes the other way.
        """
        is_unlike = (match.share > 1) & match.usable
        if not is_unlike.any():
            return np.zeros(match.faults.shape, np.int8)
        levels = _levels(match)
        levels /= levels.max(1, keepdims=True) + TINY
        has_faded = is_unlike & (levels < _FADED**2)
        is_silent = ~((match.usable & ~has_faded) @ self._wires.T)
        is_heard_back = (match.usable & (match.share < self.limits.unlike))[:, self.layout.reverse]
        is_one_way = is_unlike & (levels < self.limits.faded**2) & is_heard_back
        return (Fault.DEAD * (is_one_way | (has_faded & (is_silent @ self._wires)))).astype(np.int8)

    @cached_property
    def _wires(self) -> NDArray[np.bool_]:
        """The paths that each loose wire would silence: a disc's, or several that it sends or hears."""
        roles = np.concatenate([ends == self.layout.discs[:, None] for ends in np.transpose(self.band.paths)])
        return np.concatenate([self.layout.touches, roles[roles.sum(1) > 1]])

    def _decided(self, waves: Waves, match: Match, gaps: Gaps) -> Verdicts:
        return decide(waves, match, gaps, self._least_paths, self.layout, self.repeats, self.limits)


def lost_paths(match: Match, limits: Limits) -> NDArray[np.int8]:
    """The faults that show only beside a baseline: a path that has no wave, or far more noise."""
    noise, levels = match.noise / (1 + match.share), _levels(match)
    # A path that has weakened has a larger share of noise, but no more noise.
    weakening = np.minimum(levels / (median_over(levels, match.usable)[:, None] + TINY), 1)
    is_noisy = noise * weakening > np.maximum(limits.noise_rise * match.baseline_noise, limits.short_drift)
    is_dead = (noise > _ONLY_NOISE) | (levels < TINY)
    return (np.where(is_dead, Fault.DEAD, Fault.NOISY * is_noisy) * match.usable).astype(np.int8)


def _levels(match: Match) -> NDArray:
    """Each path's power, over its baseline's."""
    return power_of(match.gains) * (1 + match.share) * match.usable


def with_lost_paths(waves: Waves, limits: Limits) -> Waves:
    """For a new baseline: with the faults that it shows beside itself."""
    return waves._replace(faults=waves.faults | lost_paths(match_own(waves, waves, thermal=False), limits))


def _worse(verdicts: Verdicts, rows: NDArray, others: Verdicts) -> Verdicts:
    """`others` are second opinions on those rows. Only one that finds a change, or damage, counts."""
    is_damaged, is_healthy = verdicts.are(State.DAMAGED)[rows], verdicts.are(State.HEALTHY)[rows]
    counts = (others.are(State.DAMAGED) & ~is_damaged) | (others.are(State.CHANGED) & is_healthy)
    return replaced(verdicts, rows[counts], taken(others, counts))
