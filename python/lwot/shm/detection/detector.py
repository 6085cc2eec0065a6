"""Healthy or damaged, at a stated rate of false alarms."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ...data import Dataset
from ...errors import InputError
from ..indexes import TRANSFER_INDEX, cc, nre
from ..job import FALSE_ALARMS
from .band import Band, Waves, as_real, joined, power_of, same
from .comparison import Comparison, compare
from .compensation import late_window

MOST_BASELINES = 256

_SPEED_PER_KELVIN = 5e-4  # how far a wave's speed may stray from what a stretch accounts for
_LIKE_ITSELF = 0.05  # a higher score between healthy records is another coupon or another temperature
_UNRELATED = 0.7  # no local damage leaves this much
_INDEX_OF_DAMAGE, _INDEX_OF_WEATHER = 0.28, 0.4


class Verdicts(NamedTuple):
    damaged: list[bool | None]
    thresholds: NDArray[np.float64]
    notes: list[list[str]]


@dataclass(frozen=True)
class Detector:
    band: Band
    pool: Waves  # healthy records
    false_alarms: float = FALSE_ALARMS
    # Of each held-out healthy record: its score, noise, thermal allowance, and the excuse that it would need.
    held_out: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 4)))
    warmed: Waves | None = None  # the first of the pool, as a twin moves it in temperature
    twin_error: float = 0.0  # the share of such a move that may be left over

    @classmethod
    def of(cls, data: Dataset, false_alarms: float = FALSE_ALARMS) -> "Detector":
        """From the data's baselines, and its records that are marked healthy."""
        healthy = data[data.healthy] if data.healthy is not None and data.healthy.any() else None
        band = Band.of(data, healthy.signals[0] if healthy else data.required_baselines()[0])
        pool = joined(*filter(None, (band.baselines(data), band.signals(healthy) if healthy else None)))
        if pool.faults.all():
            raise InputError("every path of every healthy record is dead or clipped")
        detector = cls(band, _thinned(pool), false_alarms)
        return detector._tested_on(healthy) if healthy else detector

    def with_baselines(self, healthy: Dataset) -> "Detector":
        pool = joined(self.pool, self.band.signals(healthy))
        return dataclasses.replace(self, pool=_thinned(pool, keep_first=True))._tested_on(healthy)

    def compare(self, data: Dataset, skip_itself: bool = False) -> Comparison:
        waves, own = self.band.signals(data), self.band.baselines(data)
        return compare(
            waves, own, self._whole_pool, len(self.pool.envelopes), np.array(self.band.paths), skip_itself
        )

    def judge(self, found: Comparison, celsius: NDArray | None) -> Verdicts:
        usual, (error, tried) = found.noise * self._margin(found.freedom), self._thermal_error
        measured = error * found.thermal + _drift(found, self._outside(celsius))
        thresholds = usual + np.where((found.thermal <= tried) & (tried > 0), measured, _excuse(found))
        damaged: list[bool | None] = []
        notes = [list(own) for own in found.notes]
        for own, score, threshold, least in zip(notes, found.scores, thresholds, usual, strict=True):
            if np.isnan(score):
                own.append("no path is left to judge it by")
            elif 3 * least < score <= threshold:
                own.append(
                    "outside the baselines' range of temperature: add healthy records like it, with lwot "
                    "baseline"
                )
            elif score > _UNRELATED:
                own.append("unlike every baseline: check the wiring and the trigger")
            else:
                damaged.append(bool(score > threshold))
                continue
            damaged.append(None)
        return Verdicts(damaged, thresholds, notes)

    @property
    def basis(self) -> str:
        count = len(self._repeats)
        return (
            f"{count} held-out healthy records"
            if count > 1
            else "the noise, as there are no held-out healthy records"
        )

    def check_structure(self, data: Dataset) -> None:
        """Refuses data whose baselines, or else whose records, are further from the pool than its own
        scatter."""
        waves = self.band.baselines(data) or self.band.signals(data)
        limit = self._index_limit if data.baselines is not None else max(self._index_limit, _INDEX_OF_DAMAGE)
        if np.median(self._outside(waves.celsius)) > 3:
            limit = max(limit, _INDEX_OF_WEATHER)
        if (index := np.median(_nearest_index(waves, self._whole_pool))) <= limit:
            return
        # A late trigger or a dead transducer raises the index too, and those are allowed for.
        found = compare(waves, None, self._whole_pool, len(self.pool.envelopes), np.array(self.band.paths))
        likeness = (1 + power_of(found.residuals)[..., late_window(self.band.count) > 0].mean(2)) ** -0.5
        if np.median((1 - likeness).sum(1) / found.usable.sum(1).clip(1)) > 0.6 * limit:
            raise InputError(
                f"these records are of another structure than the model's: their Structural Index from its "
                f"baselines is {index:.2f}, and its own reach {limit:.2f} at most. To adapt to it, run "
                "lwot train SOURCE DATA -o MODEL, or lwot train DATA --twin PANEL.toml -o MODEL"
            )

    def _outside(self, celsius: NDArray | None) -> NDArray | float:
        """In kelvin, from the range of the baselines; 0 where unknown."""
        if celsius is None or not np.isfinite(known := self._whole_pool.celsius).any():
            return 0.0
        return np.nan_to_num(np.maximum(np.nanmin(known) - celsius, celsius - np.nanmax(known))).clip(0)

    @cached_property
    def _index_limit(self) -> float:
        if len(self.pool.envelopes) < 3:
            return TRANSFER_INDEX
        own = _nearest_index(self.pool.take(slice(32)), self.pool, skip_itself=True)
        return max(TRANSFER_INDEX, min(0.33, 1.3 * float(np.percentile(own, 90))))

    @cached_property
    def _whole_pool(self) -> Waves:
        return joined(self.pool, self.warmed) if self.warmed else self.pool

    def _tested_on(self, healthy: Dataset) -> "Detector":
        found = self.compare(
            healthy[np.unique(np.linspace(0, len(healthy) - 1, 1000).astype(int))], skip_itself=True
        )
        rows = np.c_[found.scores, found.noise, found.thermal, _excuse(found)]
        return dataclasses.replace(
            self, held_out=np.concatenate([self.held_out, rows[found.scores < _LIKE_ITSELF]])
        )

    @cached_property
    def _repeats(self) -> NDArray:
        """The logarithm of the score over the noise's, of held-out records that temperature does not
        explain."""
        scores, noise, _, excuse = self.held_out.T
        return np.log(np.maximum(scores / noise, 0.5))[(excuse < scores) | (scores < 2 * noise)]

    @cached_property
    def _thermal_error(self) -> tuple[float, float]:
        """The share of a thermal allowance that may be left over, and the largest for which that is known."""
        scores, noise, thermal, _ = self.held_out.T
        warm = thermal > np.maximum(3 * scores, 5 * noise)
        error = 3 * ((scores - noise)[warm] / thermal[warm]).max(initial=0.001)
        if self.warmed:
            return max(self.twin_error, error * warm.any()), np.inf
        return (error, 2 * thermal[warm].max()) if warm.sum() > 2 else (0.0, 0.0)

    def _margin(self, freedom: NDArray) -> NDArray:
        """The threshold over the noise's score. Both that score and the noise's own estimate scatter."""
        spread = np.sqrt(4 / freedom)
        of_noise = np.exp(-special.ndtri(self.false_alarms) * spread)
        if (count := len(self._repeats)) < 2:
            return of_noise
        # A few records say little of their spread, so it is drawn towards that of noise, or a factor of 1.5.
        centre, prior = self._repeats.mean(), 4
        spread = spread if centre < 0.3 else np.maximum(spread, 0.4)
        variance = (prior * spread**2 + count * self._repeats.var()) / (prior + count - 1) * (1 + 1 / count)
        return np.maximum(
            of_noise,
            np.exp(centre - special.stdtrit(2 * prior + count - 1, self.false_alarms) * np.sqrt(variance)),
        )


def _drift(found: Comparison, kelvin: NDArray | float) -> NDArray:
    """The most that a difference in temperature could leave."""
    return (2 * np.pi * found.spread * _SPEED_PER_KELVIN * kelvin) ** 2


def _excuse(found: Comparison) -> NDArray:
    """What temperature might leave, where nothing shows how well it is allowed for.

    On the median path of simulated panels, a change in temperature leaves at most twice what the allowance
    takes away, and damage seldom so little. And if the later waves still match, the temperature has not
    changed.
    """
    shown = np.minimum(2.5 * (found.widespread - 0.5 * found.noise), 1.5 * found.late).clip(0)
    stated = np.maximum(_drift(found, found.warming), np.minimum(shown, _drift(found, found.warming + 1)))
    return np.where(np.isnan(found.warming), shown, stated)


def _shapes(waves: Waves) -> NDArray:
    late = waves.envelopes * late_window(waves.envelopes.shape[2])
    return (late / (np.linalg.norm(late, axis=2, keepdims=True) + 1e-30)).reshape(len(late), -1) / np.sqrt(
        np.float32(late.shape[1])
    )


def _thinned(pool: Waves, keep_first: bool = False) -> Waves:
    """The most typical first, then always the one least like those before it."""
    shapes, marks = _shapes(pool), pool.marks()
    order = [0 if keep_first else int((shapes.conj() @ shapes.mean(0)).real.argmax())]
    nearest = np.full(len(shapes), -np.inf)
    for _ in range(min(len(shapes), MOST_BASELINES) - 1):
        nearest = np.maximum(nearest, np.abs(shapes @ shapes[order[-1]].conj()))
        nearest[same(marks, marks[order[-1]])] = np.inf
        if nearest.min() == np.inf:
            break
        order.append(int(nearest.argmin()))
    return pool.take(np.array(order))


def _nearest_index(waves: Waves, pool: Waves, skip_itself: bool = False) -> NDArray:
    """On the band-passed signals after the crosstalk, of the paths that both have."""
    likeness = np.abs(_shapes(waves) @ _shapes(pool).conj().T)
    if skip_itself:
        np.fill_diagonal(likeness, -1)
    nearest, late, indexes = pool.take(likeness.argmax(1)), late_window(pool.envelopes.shape[2]), []
    for one, other, sound in zip(
        waves.envelopes, nearest.envelopes, (waves.faults | nearest.faults) == 0, strict=True
    ):
        x, y = (as_real(own[sound] * late) for own in (one, other))
        indexes.append((cc(x, y) + nre(x / x.std(), y / y.std())).mean() / 2 if sound.any() else 0.0)
    return np.array(indexes)
