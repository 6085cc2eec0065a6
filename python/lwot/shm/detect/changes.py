"""Changes a detector's pool, without learning damage."""

from collections.abc import Collection, Sequence
from datetime import datetime, timezone

import numpy as np
from numpy.typing import NDArray

from ...data import Dataset
from ...errors import InputError
from .detector import Detector, with_lost_paths
from .holding_out import calibrated
from .pool import MOST_BASELINES, Action, Change, Origin, Pool
from .verdicts import State, Verdicts

_SAME_RECORD = 1e-6  # a mismatch that is only rounding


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
    # Nothing has judged a path that it has lost.
    is_whole = (verdicts.match.usable | ~judge.candidates.sound[verdicts.match.chosen]).all(1)
    enters = ~verdicts.are(State.UNUSABLE) if vouched else verdicts.are(State.HEALTHY) & is_whole
    new = Pool(with_lost_paths(new.waves, detector.limits), new.baselines)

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


def _now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
