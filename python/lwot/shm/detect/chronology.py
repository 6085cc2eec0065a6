"""Judges the first baselines in order of time, since damage that lasts or grows excuses itself if each record
is held out from all the others."""

import numpy as np
from numpy.typing import NDArray

from .detector import Detector
from .verdicts import Reason, State

_NEARER = 0.7  # in mismatch, as an echo is once it has a sixth of its final size
_AT_ONCE = 32  # records. Those after a new reference are judged again


def damaged_since_start(detector: Detector) -> NDArray[np.bool_]:
    """The minority of the baselines that are damaged beside the earliest. None, if they are no minority."""
    times = detector.pool.times()
    order = np.arange(len(times)) if np.isnat(times).any() else np.argsort(times, kind="stable")
    is_damaged = _damaged(detector, order)
    if is_damaged.mean() >= 0.5:  # the earliest may be the odd one, or the order may not be that of time
        is_damaged = _damaged(detector, order[np.argsort(~is_damaged[order], kind="stable")])
    return is_damaged & (is_damaged.mean() < 0.5)


def _damaged(detector: Detector, order: NDArray) -> NDArray[np.bool_]:
    """Each is judged beside the first, and beside the earlier ones that only temperature set apart.

    No other becomes a reference, or a damage could grow through them in steps.
    """
    pool = detector.pool
    is_damaged = np.zeros(len(pool), bool)
    is_slight = np.zeros(len(pool), bool)
    references = [order[0]]
    waiting = order[1:]
    while len(waiting):
        judge = detector.changed(pool=pool.take(np.array(references)))
        rows = waiting[:_AT_ONCE]
        verdicts = judge.against_pool(pool.waves.take(rows))
        is_damaged[rows] = verdicts.are(State.DAMAGED)
        is_slight[rows] = verdicts.are(State.CHANGED)
        if len(warmer := np.flatnonzero(verdicts.reasons == Reason.TEMPERATURE)):
            rows = rows[: warmer[0] + 1]
            references.append(rows[-1])
        waiting = waiting[len(rows) :]
    # A damage's earlier stages are nearer to it than any reference is, and would extrapolate to it.
    between = detector.measured.between[is_damaged]
    is_stage = (between < _NEARER * between[:, references].min(1, keepdims=True)).any(0)
    return is_damaged | (is_stage & is_slight)
