"""Makes a detector from healthy records, and changes its pool without learning damage."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timezone

import numpy as np
from numpy.typing import NDArray

from ...data import Dataset
from ...errors import InputError
from .detector import Detector, lost_paths
from .envelopes import FREEDOM, PER_CYCLE, Band
from .groups import Groups
from .pool import MOST_BASELINES, Action, Change, Origin, Pool, id_of
from .repeatability import Basis, Repeatability
from .residuals import match_own, taken
from .settings import Limits
from .verdicts import Reason, State, Verdicts

_MOST_FOLDS = 20
_SAME_RECORD = 1e-6  # a mismatch that is only rounding


def detector_of(data: Dataset, limits: Limits | None = None) -> Detector:
    """From the data's records that are marked healthy, and its baselines."""
    limits = limits or Limits()
    marked = np.arange(0) if data.healthy is None else np.flatnonzero(data.healthy)
    marked = marked[_evenly(len(marked))]
    healthy = data[marked] if len(marked) else None
    band = Band.of(data, healthy.signals[0] if healthy else data.required_baselines()[0])
    parts = []
    if healthy:
        names = data.record_names()[marked].tolist()
        parts.append(Pool.of_signals(band, healthy, names, Origin.TRAINING))
    if data.baselines is not None:
        parts.append(Pool.of_baselines(band, data))
    pool = parts[0].joined(parts[-1])
    pool = pool.take(_evenly(len(pool)))
    pool.waves.faults[:] |= lost_paths(match_own(pool.waves, pool.waves, thermal=False), limits)
    if pool.waves.faults.all():
        raise InputError("every path of every healthy record is dead or clipped")

    detector = uncalibrated(band, pool, limits)
    groups = Groups(detector)
    coupons = groups.coupons(np.isin(pool.ids, _paired_baselines(data)))
    if coupons is None:
        return calibrated(
            _typical_first(detector.changed(pool=pool.without(groups.odd(), Action.LEFT_OUT, "")))
        )
    detector = _typical_first(detector.changed(coupons=coupons))
    return _calibrated_on_pairs(detector, healthy) if healthy else detector


def uncalibrated(band: Band, pool: Pool, limits: Limits) -> Detector:
    """Its threshold comes from the noise alone."""
    freedom = max(2, FREEDOM / PER_CYCLE * int(band.window.sum()) - 4)
    return Detector(band, pool, Repeatability.of_noise(freedom, len(band.paths), limits), limits)


def calibrated(detector: Detector) -> Detector:
    """With its threshold from its own baselines: whole visits are held out if they can be, or else records."""
    if detector.coupons is not None:  # one coupon says nothing of how well another repeats
        return detector
    pool, records = detector.pool, np.arange(len(detector.pool))
    trials = [(Basis.RECORDS, records)]
    if (visits := pool.visits()).any():
        trials.append((Basis.VISITS, visits))
    elif not np.isnat(times := pool.times()).all():
        trials.append((Basis.BLOCKS, _folds(np.argsort(np.argsort(times, kind="stable")))))
    # Each trial's threshold says which records are too odd to count in the next.
    detector = detector.changed(repeats=uncalibrated(detector.band, pool, detector.limits).repeats)
    for basis, parts in trials:
        detector = detector.changed(repeats=_held_out(detector, basis, parts) or detector.repeats)
    return detector


def offered(
    detector: Detector, data: Dataset, names: Sequence[str], vouched: bool
) -> tuple[Detector, Verdicts, NDArray[np.bool_]]:
    """The detector with those of the records that may enter, their verdicts, and which of them it now holds.

    A record that nobody vouches for must be healthy beside the baselines that somebody did. Otherwise a slow
    damage could enter in steps, each healthy beside the last.
    """
    new = Pool.of_signals(detector.band, data, names, Origin.ACCEPTED if vouched else Origin.JUDGED)
    judge, judged = detector, detector.pool.of_origin(Origin.JUDGED)
    if not vouched and judged.any() and not judged.all():
        judge = calibrated(detector.changed(pool=detector.pool.take(~judged)))
    verdicts = judge.against_pool(new.waves)
    enters = ~verdicts.are(State.UNUSABLE) if vouched else verdicts.are(State.HEALTHY)
    new = Pool(new.waves._replace(faults=verdicts.match.faults), new.baselines)

    pool = detector.pool
    if vouched and not judged.all():  # a baseline that was only judged healthy gains the user's word
        pool = pool.take(~(judged & np.isin(pool.ids, new.take(enters).ids)))
    is_held = np.isin(new.ids, pool.ids)
    changes = {
        baseline.id: Change(_now(), Action.ADDED, baseline.id, baseline.name, str(state))
        for baseline, state, is_added in zip(new.baselines, verdicts.states, enters & ~is_held, strict=True)
        if is_added
    }
    if changes:
        added = new.take(enters)
        detector = _with_pool(
            detector, pool.joined(Pool(added.waves, added.baselines, tuple(changes.values())))
        )
    return detector, verdicts, enters | is_held


def without(detector: Detector, ids: Collection[str]) -> Detector:
    pool = detector.pool
    if unknown := sorted(set(ids) - set(pool.ids)):
        raise InputError(f"no baseline has the id '{unknown[0]}': lwot baseline MODEL --list shows them")
    if set(ids) == set(pool.ids):
        raise InputError("that would remove every baseline")
    return _with_pool(detector, pool.without(np.isin(pool.ids, list(ids)), Action.REMOVED, _now()))


def with_changes_of(detector: Detector, earlier: Detector) -> Detector:
    """A detector that was trained anew, with what was added to an earlier one and removed from it."""
    changes = tuple(change for change in earlier.pool.log if change.when)
    if not (changes or earlier.pool.of_origin(Origin.VERSION_2).any()):
        return detector
    added = earlier.pool.take(~earlier.pool.of_origin(Origin.TRAINING))
    reads_alike = all(
        getattr(detector.band, name) == getattr(earlier.band, name)
        for name in ("frequency", "count", "paths")
    )
    if not reads_alike or detector.is_other_structure(earlier.pool.waves):
        raise InputError(
            "its earlier model is of other records, and may have baselines that were added since: move that "
            "model away to start anew"
        )
    # Version 2 did not say which were added, and gave the others no ids to know them by.
    is_known = detector.mismatch(added.waves) < _SAME_RECORD if len(added) else np.zeros(0, bool)
    added = added.take(~(is_known & added.of_origin(Origin.VERSION_2)))
    removed = {change.id for change in changes if change.action is Action.REMOVED}
    kept = detector.pool.take(~np.isin(detector.pool.ids, list(removed)))
    return _with_pool(detector, kept.joined(Pool(added.waves, added.baselines, changes)))


def _with_pool(detector: Detector, pool: Pool) -> Detector:
    """A twin's baselines are the first one's, moved in temperature, and go with it."""
    warmed = detector.warmed if pool.ids[0] == detector.pool.ids[0] else None
    detector = detector.changed(pool=pool, warmed=warmed)
    if (excess := len(pool) - MOST_BASELINES) > 0:
        # Each beside those before it, so that of two alike only the later is redundant.
        nearest = np.where(np.tri(len(pool), k=-1, dtype=bool), detector.measured.between, np.inf).min(1)
        redundant = np.lexsort((nearest, ~pool.of_origin(Origin.JUDGED)))[:excess]
        detector = detector.changed(pool=pool.without(redundant, Action.THINNED, _now()))
    return calibrated(detector)


def _held_out(detector: Detector, basis: Basis, parts: NDArray) -> Repeatability | None:
    """From each baseline against those of the other folds; None if fewer than two parts can tell.

    One cannot tell if it is damaged beside the others, or too far from them in temperature. It would raise the
    threshold for records that are neither.
    """
    folds = parts if basis is Basis.RECORDS else _folds(parts)
    if not folds.any():
        return None
    limits = detector.limits
    verdicts = detector.held_out(folds)
    match = verdicts.match
    is_thermal = ((match.share > verdicts.thresholds) & (verdicts.thermal > limits.short_drift)).any(1)
    tells = ~(is_thermal | verdicts.are(State.DAMAGED) | verdicts.are(State.UNUSABLE))
    if (count := len(np.unique(parts[tells]))) < 2:
        return None
    return Repeatability.of(taken(match, tells), verdicts.log_gains[tells], basis, count, limits)


def _calibrated_on_pairs(detector: Detector, healthy: Dataset) -> Detector:
    """For coupons: from healthy records, each against its own baseline."""
    own = detector.band.baselines(healthy)
    assert own
    verdicts = detector.against_own(detector.band.signals(healthy), own)
    tells = verdicts.are(State.HEALTHY) | (verdicts.reasons == Reason.SLIGHT)
    tells &= (healthy.signals != healthy.baselines).any((1, 2))
    if (count := int(tells.sum())) < 2:
        return detector
    match, log_gains = taken(verdicts.match, tells), verdicts.log_gains[tells]
    return detector.changed(repeats=Repeatability.of(match, log_gains, Basis.RECORDS, count, detector.limits))


def _paired_baselines(data: Dataset) -> list[str]:
    """The ids of those that may be a coupon's own.

    An import gives every record the nearest healthy one as its baseline, which says nothing of coupons. So a
    baseline that is another of the healthy records counts only if just one record that is not healthy has it.
    """
    if data.baselines is None or len(data.baselines) == 1:
        return []
    marked = np.zeros(len(data), bool) if data.healthy is None else data.healthy
    rows = {id_of(data.signals[row]): row for row in np.flatnonzero(marked)}
    ids = list(map(id_of, data.baselines))
    uses = Counter(baseline for baseline, is_marked in zip(ids, marked, strict=True) if not is_marked)
    return [
        baseline for row, baseline in enumerate(ids) if rows.get(baseline, row) == row or uses[baseline] == 1
    ]


def _typical_first(detector: Detector) -> Detector:
    """Of the baselines with the fewest faults, the one nearest to the others. A twin is calibrated to it."""
    faults = (~detector.measured.sound).sum(1)
    typical = np.lexsort((detector.measured.between.mean(1), faults))[0]
    order = np.r_[typical, np.delete(np.arange(len(faults)), typical)]
    return detector.changed(pool=detector.pool.take(order))


def _folds(parts: NDArray) -> NDArray[np.intp]:
    """Runs of neighbouring parts, since drift makes a visit like the next."""
    count = parts.max() + 1
    return parts * min(count, _MOST_FOLDS) // count


def _evenly(count: int) -> NDArray[np.intp]:
    """As many of so many records as a pool holds."""
    return np.linspace(0, count - 1, min(count, MOST_BASELINES)).round().astype(np.intp)


def _now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
