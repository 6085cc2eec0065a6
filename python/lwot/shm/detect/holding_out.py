"""Finds a detector's threshold, by holding its baselines out from each other."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from ...data import Dataset
from .detector import Detector
from .drift import reciprocal_share
from .envelopes import FREEDOM, PER_CYCLE, Band
from .pool import Pool
from .repeatability import Basis, Repeatability, outliers
from .residuals import taken
from .settings import Limits
from .transducers import Layout
from .verdicts import Reason, State, Verdicts

_MOST_FOLDS = 20
_MOST_OUTLIERS = 0.25  # of the records: half of what a median can bear
_LEAST_TO_AGREE = 4  # parts, before what most of them show is taken for this rig's own drift


def uncalibrated(band: Band, pool: Pool, limits: Limits) -> Detector:
    """Its threshold comes from the noise alone."""
    freedom = max(2, FREEDOM / PER_CYCLE * int(band.window.sum()) - 4)
    return Detector(band, pool, Repeatability.of_noise(freedom, len(band.paths), limits), limits)


def calibrated(detector: Detector) -> Detector:
    """With its threshold from its own baselines: whole visits are held out if they can be."""
    if detector.coupons is not None:  # one coupon says nothing of how well another repeats
        return detector
    pool = detector.pool
    # Each trial's threshold says which records are too odd to count in the next.
    detector = detector.changed(repeats=uncalibrated(detector.band, pool, detector.limits).repeats)
    for basis, parts in _trials(pool):
        detector = detector.changed(repeats=_held_out(detector, basis, parts) or detector.repeats)
    return detector


def outlying(detector: Detector) -> NDArray[np.bool_]:
    """The baselines that repeat far worse than most, for no reason of temperature: a slight damage, say."""
    basis, parts = _trials(detector.pool)[-1]
    is_outlier = np.zeros(len(parts), bool)
    if parts.any():
        verdicts = detector.held_out(_folds_of(basis, parts))
        is_odd = np.isin(verdicts.reasons, (Reason.SLIGHT, Reason.TRANSDUCER))
        rows = is_odd | verdicts.are(State.HEALTHY)
        if is_odd.any():
            is_outlier[rows] = outliers(taken(verdicts.match, rows), detector.limits) & is_odd[rows]
    return is_outlier


def calibrated_on_pairs(detector: Detector, healthy: Dataset) -> Detector:
    """For coupons: from healthy records, each against its own baseline."""
    own = detector.band.baselines(healthy)
    assert own
    verdicts = detector.against_own(detector.band.signals(healthy), own)
    tells = verdicts.are(State.HEALTHY) | (verdicts.reasons == Reason.SLIGHT)
    tells &= (healthy.signals != healthy.baselines).any((1, 2))
    if (count := int(tells.sum())) < 2:
        return detector
    return detector.changed(repeats=_repeatability(verdicts, tells, Basis.RECORDS, count, detector.limits))


def _trials(pool: Pool) -> list[tuple[Basis, NDArray]]:
    """Ways to part the baselines, with the best last."""
    trials = [(Basis.RECORDS, np.arange(len(pool)))]
    if (visits := pool.visits()).any():
        trials.append((Basis.VISITS, visits))
    elif np.isnat(times := pool.times()).mean() < 0.5:
        trials.append((Basis.BLOCKS, _folds(np.argsort(np.argsort(times, kind="stable")))))
    return trials


def _held_out(detector: Detector, basis: Basis, parts: NDArray) -> Repeatability | None:
    """From each baseline against those of the other folds; None if fewer than two parts can tell.

    One cannot tell if it is damaged beside the others, too far from them in temperature, of another disc, or
    an outlier. It would raise the threshold for records that are none of these.
    """
    folds = _folds_of(basis, parts)
    if not folds.any():
        return None
    detector = detector.wary()  # drift that passed for warming would be missing from the threshold
    limits = detector.limits
    verdicts = detector.held_out(folds)
    tells = _can_tell(verdicts, limits)
    could_tell = tells | (verdicts.reasons == Reason.SCATTERER)
    sizes = np.unique(parts[could_tell], return_counts=True)[1]
    if (could_tell != tells).any() and len(sizes) >= _LEAST_TO_AGREE and 2 * sizes.max() < sizes.sum():
        # The rig may drift more than the measured plates did. A few odd parts cannot move this quantile.
        rough = dataclasses.replace(limits, false_alarms=float(np.clip(5 / len(sizes), 0.1, 0.5)))
        repeats = _repeatability(verdicts, could_tell, basis, len(sizes), rough)
        verdicts = detector.changed(repeats=repeats).held_out(folds)
        tells = _can_tell(verdicts, limits)
    if tells.any():
        tells[tells] = ~outliers(taken(verdicts.match, tells), limits)
    count = len(np.unique(parts[tells]))
    if count < 2 or (count == 2 and _could_be_echo(verdicts, detector.layout)[tells].any()):
        return None
    return _repeatability(verdicts, tells, basis, count, limits)


def _could_be_echo(verdicts: Verdicts, layout: Layout) -> NDArray[np.bool_]:
    """Whether several pairs have changed, alike both ways. Of two parts, either could be the damaged one."""
    match = verdicts.match
    shared = reciprocal_share(match.residual * match.window, match, layout.reverse)
    return layout.pairs(match.usable & (shared > verdicts.thresholds)) > 1


def _can_tell(verdicts: Verdicts, limits: Limits) -> NDArray[np.bool_]:
    has_changed = verdicts.match.share > verdicts.thresholds
    is_thermal = (has_changed & (verdicts.thermal > limits.short_drift)).any(1)
    # A few may be drift that fell on one disc, and else are outliers. Many would move the median itself.
    confined = verdicts.confined & (verdicts.reasons == Reason.TRANSDUCER)[:, None]
    is_other_disc = (confined & (confined.mean(0) > _MOST_OUTLIERS)).any(1)
    return ~(is_thermal | is_other_disc | verdicts.are(State.DAMAGED) | verdicts.are(State.UNUSABLE))


def _repeatability(
    verdicts: Verdicts, rows: NDArray, basis: Basis, count: int, limits: Limits
) -> Repeatability:
    return Repeatability.of(taken(verdicts.match, rows), verdicts.log_gains[rows], basis, count, limits)


def _folds_of(basis: Basis, parts: NDArray) -> NDArray:
    return parts if basis is Basis.RECORDS else _folds(parts)


def _folds(parts: NDArray) -> NDArray[np.intp]:
    """Runs of neighbouring parts, since drift makes a visit like the next."""
    count = parts.max() + 1
    return parts * min(count, _MOST_FOLDS) // count
