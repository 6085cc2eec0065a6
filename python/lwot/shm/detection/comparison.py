"""Each record against a structure's healthy ones: its score, its residual, and which paths can be trusted."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...data import Fault
from .band import GATE, PER_CYCLE, Waves, power_of, same
from .compensation import Match, compensate, late_mismatch, late_window

LEAST_NOISE = 3e-5  # as a share of the power: no instrument repeats better

_DEAD_GAIN, _LOOSE_COUPLING = 0.15, 0.7  # over the other paths', and over the other transducers'
# An allowance also takes some of the scattered wave, so the locator gets it only if it leaves less than
# these.
_LEFT_BY_GAINS, _LEFT_BY_TEMPERATURE = 0.12, 0.6


class Comparison(NamedTuple):
    """Scores are shares of the healthy power, as means over the usable paths."""

    scores: NDArray[np.float64]  # (records,): after every allowance
    noise: NDArray[np.float64]  # the score that noise alone would give
    thermal: NDArray[np.float64]  # how much the allowance for temperature took away
    widespread: NDArray[np.float64]  # the same, by its share on the median path
    late: NDArray[np.float64]  # the mismatch of the later waves alone, with no such allowance
    warming: NDArray[np.float64]  # kelvin from the nearest measured baseline; NaN where unknown
    spread: NDArray[np.float64]  # the RMS time of the healthy waves, in cycles
    freedom: NDArray[np.float64]  # the independent real values in a score
    usable: NDArray[np.bool_]  # (records, paths)
    baselines: NDArray[np.complex64]  # (records, paths, times), at unit RMS
    residuals: NDArray[np.complex64]  # likewise, for the locator; 0 where nothing is known
    starts: NDArray[np.float32]  # (records, paths): from when the residual is free of crosstalk
    path_noise: NDArray[np.float32]  # (records, paths)
    notes: list[list[str]]


def compare(
    waves: Waves, own: Waves | None, pool: Waves, measured: int, paths: NDArray, skip_itself: bool = False
) -> Comparison:
    """The first `measured` of the pool are records; the rest are those moved in temperature by a twin."""
    count = len(waves.envelopes)
    allowed = np.ones((count, 1 + len(pool.envelopes)), bool)
    allowed[:, 0] = own is not None
    if skip_itself:
        allowed[:, 1 : 1 + measured] = ~same(waves.marks()[:, None], pool.marks()[:measured])
        allowed[:, 1 + measured :] = allowed[:, 1:2]
        allowed[:, 0] &= own is not None and ~same(waves.marks(), own.marks())
    real = allowed[:, : 1 + measured]
    faults = np.where(waves.faults == Fault.DRIVE, Fault.NONE, waves.faults)
    if own:
        faults = np.where(faults == 0, own.faults, faults)
    usable = (faults == 0) & (pool.faults[:measured] == 0).any(0)

    plain = compensate(waves, own, pool.take(slice(measured)), usable, real, thermal=False)
    usable &= (pool.faults[plain.chosen] == 0) | (plain.chosen < 0)[:, None]
    match = compensate(waves, own, pool, usable, allowed, thermal=True)
    notes, trusted = _sound_paths(match, faults, usable, paths)
    if (trusted != usable).any():
        usable = trusted
        match = compensate(waves, own, pool, usable, allowed, thermal=True)

    def mean(values: NDArray) -> NDArray:
        return np.where(usable, values, 0).sum(1, dtype=np.float64) / usable.sum(1).clip(1)

    scores, times = mean(match.left), np.arange(match.window.shape[2]) / PER_CYCLE
    known = np.c_[
        np.broadcast_to(own.celsius if own else np.nan, count), np.tile(pool.celsius[:measured], (count, 1))
    ]
    warming = np.fmin.reduce(np.where(real, np.abs(known - waves.celsius[:, None]), np.nan), 1)
    healthy = power_of(pool.envelopes[0]) * late_window(len(times))
    spread = np.sqrt((healthy @ times**2).sum() / (healthy.sum() + 1e-30))
    scores[~(usable.any(1) & real.any(1))] = np.nan
    return Comparison(
        scores,
        np.maximum(mean(match.noise), LEAST_NOISE),
        (mean(plain.left) - scores).clip(0),
        scores * _median(plain.left / (match.left + 1e-20) - 1, usable).clip(0),
        late_mismatch(waves, own, pool.take(slice(measured)), usable, real),
        warming,
        np.full(count, spread),
        # Two real values for each of the filter's independent samples, less the four that were fitted.
        ((match.window.sum(2) * 1.5 / PER_CYCLE - 4) * usable).sum(1).clip(2),
        usable,
        match.reference,
        *_for_locating(plain, match, usable),
        match.noise,
        notes,
    )


def _median(values: NDArray, usable: NDArray) -> NDArray:
    ordered, count = np.sort(np.where(usable, values, np.inf), 1), usable.sum(1, keepdims=True)
    middle = np.take_along_axis(ordered, np.c_[(count - 1).clip(0) // 2, count // 2], 1).mean(1)
    return np.where(count[:, 0] > 0, middle, 0)


def _for_locating(plain: Match, match: Match, usable: NDArray) -> tuple[NDArray, NDArray]:
    late = late_window(match.window.shape[2])
    simple = (power_of(plain.difference) @ late / late.sum() * usable).sum(1)
    left, without_thermal = ((own.left * usable).sum(1) for own in (match, plain))
    needs_allowance = (left < _LEFT_BY_GAINS * simple) | (left < _LEFT_BY_TEMPERATURE * without_thermal)
    covered = (match.window > 0) | (np.arange(len(late)) < len(late) / 2)  # a late trigger cuts the end off
    residuals = (
        np.where(needs_allowance[:, None, None], match.residual * covered, plain.difference)
        * usable[..., None]
    )
    power = power_of(residuals)
    # No wave arrives within the first cycle, so anything there is crosstalk that did not cancel.
    leaks = power[..., : PER_CYCLE + 1].mean(2) > 9 * match.noise + 0.05 * (power @ late) / late.sum()
    starts = np.where(leaks, GATE, 0).astype(np.float32)
    return residuals * (np.arange(len(late)) >= PER_CYCLE * starts[..., None]), starts


def _sound_paths(
    match: Match, faults: NDArray, usable: NDArray, paths: NDArray
) -> tuple[list[list[str]], NDArray]:
    """Adds the paths that have faded, and those of a transducer whose coupling has changed, and names them
    all."""
    gains, count = np.abs(match.gains) * np.sqrt(1 + match.left), paths.max() + 1
    strongest = np.where(usable, gains, 0).max(1, keepdims=True)
    faults = np.where(
        usable & ~(gains > _DEAD_GAIN * strongest),
        Fault.DEAD,
        np.where(usable | (faults != 0), faults, Fault.DEAD),
    )
    usable, touches = faults == 0, np.eye(count, dtype=bool)[paths].any(1)
    notes: list[list[str]] = [[] for _ in usable]
    uneven = np.where(usable, gains, np.inf).min(1) < _LOOSE_COUPLING * strongest[:, 0]
    for record in np.flatnonzero(uneven | ~usable.all(1)):
        own, unnamed = usable[record], ~usable[record]
        for transducer in np.flatnonzero(touches.any(0)):
            on, off = touches[:, transducer], ~touches[:, transducer]
            if not own[on].any() and unnamed[on].all() and own[off].any():
                words = Fault(int(np.bincount(faults[record, on]).argmax())).words
            elif (
                own[on].any()
                and own[off].any()
                and gains[record, on & own].max() < _LOOSE_COUPLING * np.median(gains[record, off & own])
            ):
                words = "weak, perhaps debonding"
            else:
                continue
            notes[record].append(f"transducer {transducer + 1} is {words}, and left out")
            own[on] = unnamed[on] = False
        for row in np.flatnonzero(unnamed):
            actuator, sensor = paths[row] + 1
            notes[record].append(
                f"path {actuator} to {sensor} is {Fault(faults[record, row]).words}, and left out"
            )
    return notes, usable
