"""Makes a detector from a structure's first healthy records."""

import numpy as np
from numpy.typing import NDArray

from ...data import Dataset
from ...errors import InputError
from .chronology import damaged_since_start
from .detector import Detector, with_lost_paths
from .envelopes import Band
from .groups import Groups
from .holding_out import calibrated, calibrated_on_pairs, outlying, uncalibrated
from .pairing import Pairing
from .pool import MOST_BASELINES, Action, Origin, Pool
from .settings import Limits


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
    pool = Pool(with_lost_paths(pool.waves, limits), pool.baselines)
    if pool.waves.faults.all():
        raise InputError("every path of every healthy record is dead or clipped")

    detector, pairing = uncalibrated(band, pool, limits), Pairing(data)
    coupons = Groups(detector).coupons(np.isin(pool.ids, pairing.of_coupons()), pairing.could_be_visits())
    if coupons is not None:
        detector = _typical_first(detector.changed(coupons=coupons))
        return calibrated_on_pairs(detector, healthy) if healthy else detector
    is_link = np.isin(pool.ids, pairing.of_chain())
    detector = calibrated(detector if is_link.all() else detector.changed(pool=pool.take(~is_link)))
    for find_odd in (damaged_since_start, _odd_groups, outlying):
        if (odd := find_odd(_wary(detector))).any():
            detector = calibrated(detector.changed(pool=detector.pool.without(odd, Action.LEFT_OUT, "")))
    return _typical_first(detector)


def _odd_groups(detector: Detector) -> NDArray[np.bool_]:
    return Groups(detector).odd()


def _wary(detector: Detector) -> Detector:
    """Where most baselines are alike, the others must be clearly warmer or colder to stay.

    To leave out a warm one costs little, as it is named and can be accepted. To keep a damaged one hides that
    damage for good.
    """
    if not Groups(detector).has_majority:
        return detector
    return detector.wary()


def _typical_first(detector: Detector) -> Detector:
    """Of the baselines with the fewest faults, the one nearest to the others. A twin is calibrated to it."""
    faults = (~detector.measured.sound).sum(1)
    typical = np.lexsort((detector.measured.between.mean(1), faults))[0]
    order = np.r_[typical, np.delete(np.arange(len(faults)), typical)]
    return detector.changed(pool=detector.pool.take(order))


def _evenly(count: int) -> NDArray[np.intp]:
    """As many of so many records as a pool holds."""
    return np.linspace(0, count - 1, min(count, MOST_BASELINES)).round().astype(np.intp)
