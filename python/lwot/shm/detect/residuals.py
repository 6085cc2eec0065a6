"""Takes a baseline away from each record, allowing for what is not damage.

Each path may have its own gain, phase and trigger delay. Temperature may also stretch time on all paths
(baseline signal stretch), and move the waves between the nearest baselines.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...data import Fault
from .alignment import MOST_DELAY, MOST_STRETCH, searched, slope, warped
from .envelopes import FREEDOM, PER_CYCLE, TINY, Waves, inner, mean_over, power_of, times_of, unit
from .selection import NEIGHBOURS, Candidates

_ROUNDS = 5
_SEARCH_ABOVE = 0.25  # a mismatch at which small steps may settle on the wrong cycle
_LINEAR_DELAY, _LINEAR_RADIANS = 0.05, 0.06  # up to which a first-order correction is enough
_WEIGHT_SPREAD = 0.5  # the prior standard deviation of a neighbour's weight
_CURVATURE = 2.0  # fitted to simulated laminates, between baselines 14 K apart
_MOST_OVERSHOOT = 0.6  # the most that negative weights may add up to, so that a baseline excuses little else


class Match(NamedTuple):
    """Envelopes are over the RMS of their path's baseline, and shares are of its power."""

    chosen: NDArray[np.intp]  # (records,): the nearest baseline
    stretch: NDArray[np.float32]  # (records,)
    faults: NDArray[np.int8]  # (records, paths): the record's, or else its baseline's
    delays: NDArray[np.float32]  # (records, paths), in cycles
    warps: NDArray[np.float32]  # (records, paths): the part of those that the gains' phase leaves out
    scale: NDArray[np.float32]  # (records, paths): the baseline's RMS
    gains: NDArray[np.complex64]  # (records, paths), over the baseline's
    tilts: NDArray[np.complex64]  # (records, paths): the multiple of the baseline's slope that was taken away
    share: NDArray[np.float32]  # (records, paths): the residual's
    own_stretch: NDArray[np.float32]  # (records, paths): the stretch that would suit this path alone
    own_share: NDArray[np.float32]  # (records, paths): the share that it would leave
    interpolation: NDArray[np.float32]  # (records, paths): the share that it may be expected to miss by
    shifts: NDArray[np.float32]  # (records, paths): of the spectrum's centre, over the burst's frequency
    noise: NDArray[np.float32]  # (records, paths): the share that the record's noise would leave
    baseline_noise: NDArray[np.float32]  # (records, paths): likewise
    window: NDArray[np.bool_]  # (records, paths, times): where the residual counts
    reference: NDArray[np.complex64]  # (records, paths, times): the baseline
    residual: NDArray[np.complex64]  # (records, paths, times)

    @property
    def usable(self) -> NDArray[np.bool_]:
        return self.faults == 0

    @property
    def freedom(self) -> NDArray:
        """(records, paths): the independent real values in a residual, less the four that were fitted."""
        return np.maximum(FREEDOM / PER_CYCLE * self.window.sum(2) - 4, 2)


class _Choice(NamedTuple):
    numbers: NDArray[np.intp]  # (records, 1 + neighbours)
    mismatch: NDArray[np.float32]  # (records,): with the first


_Table = TypeVar("_Table", bound=Any)
# From some records' rows, envelopes and windows.
_Chooser = Callable[[NDArray, NDArray, NDArray], _Choice]


def match_pool(waves: Waves, pool: Candidates, allowed: NDArray | None = None, thermal: bool = True) -> Match:
    """`allowed` (records, baselines) says which each may use. Without `thermal`, nothing is stretched or
    interpolated."""
    usable = (waves.faults == 0) & pool.sound.any(0)

    def choose(rows: NDArray, envelopes: NDArray, window: NDArray) -> _Choice:
        mismatch = pool.mismatch(envelopes, window, usable[rows])
        if allowed is not None:
            mismatch[~allowed[rows]] = np.inf
        return _Choice(pool.nearest(mismatch, NEIGHBOURS if thermal else 0), mismatch.min(1))

    return _match(waves, pool.waves, choose, thermal)


def match_own(waves: Waves, own: Waves, thermal: bool = True) -> Match:
    """Each record against its own baseline, or all against one."""

    def choose(rows: NDArray, envelopes: NDArray, window: NDArray) -> _Choice:
        numbers = rows % own.records
        coherence = power_of(inner(unit(own.envelopes[numbers] * window), unit(envelopes * window)))
        usable = (waves.faults[rows] | own.faults[numbers]) == 0
        return _Choice(numbers[:, None], 1 - mean_over(coherence, usable))

    return _match(waves, own, choose, thermal)


def taken(table: _Table, rows: NDArray) -> _Table:
    """Some records of a named tuple of arrays, or of such tuples."""
    if isinstance(table, np.ndarray):
        return table[rows]
    return table._make(taken(field, rows) for field in table)


def replaced(table: _Table, rows: NDArray, other: _Table) -> _Table:
    """Likewise, with `other` in place of these records."""
    if isinstance(table, np.ndarray):
        table = table.copy()
        table[rows] = other
        return table
    return table._make(replaced(field, rows, new) for field, new in zip(table, other, strict=True))


def _match(waves: Waves, baselines: Waves, choose: _Chooser, thermal: bool) -> Match:
    """Gauss-Newton steps in the delays and the stretch. Most records need only one."""
    rows = np.arange(waves.records)
    delays, stretches = np.zeros(waves.noise.shape, np.float32), np.zeros(waves.records, np.float32)
    choice = choose(rows, waves.envelopes, waves.window)
    if len(lost := np.flatnonzero(choice.mismatch > _SEARCH_ABOVE)):
        nearest = baselines.take(choice.numbers[lost, 0])
        delays[lost], stretches[lost] = searched(
            waves.envelopes[lost],
            waves.window[lost],
            nearest.envelopes * nearest.window,
            (waves.faults[lost] | nearest.faults) == 0,
            thermal,
        )
    match = None
    for _ in range(_ROUNDS):
        envelopes, window = warped(waves.envelopes, waves.window, delays, stretches)
        if envelopes is not waves.envelopes:
            choice = choose(rows, envelopes, window)
        step = _fit(waves._replace(envelopes=envelopes, window=window), baselines, choice.numbers, thermal)
        far = np.abs(step.delays * step.usable).max(1) > _LINEAR_DELAY
        far |= np.abs(step.stretch) * np.pi * envelopes.shape[2] > _LINEAR_RADIANS
        step = step._replace(warps=delays)
        delays = (delays + step.delays.clip(-1, 1)).clip(-MOST_DELAY, MOST_DELAY)
        stretches = (stretches + step.stretch).clip(-MOST_STRETCH, MOST_STRETCH)
        step = step._replace(
            delays=delays, stretch=stretches, own_stretch=step.own_stretch + stretches[:, None]
        )
        match = step if match is None else replaced(match, rows, step)
        if not far.any():
            break
        rows, waves, delays, stretches = rows[far], waves.take(far), delays[far], stretches[far]
    assert match
    return match


def _fit(waves: Waves, baselines: Waves, numbers: NDArray, thermal: bool) -> Match:
    """Linear least squares. Its delays and stretches are those that the records still need."""
    nearest = baselines.take(numbers[:, 0])
    window = waves.window & nearest.window
    size = window.sum(2, dtype=np.float32)
    faults = np.where(waves.faults, waves.faults, nearest.faults)
    faults[size == 0] = Fault.NOISY
    usable = faults == 0
    weights = window / np.maximum(size, 1)[..., None]
    scale = np.sqrt((power_of(nearest.envelopes) * weights).sum(2))
    scale[scale == 0] = 1
    reference = nearest.envelopes * (1 / scale)[..., None]
    rate = slope(reference)

    # Along axis 2: the record, then the neighbours, then what a stretch adds.
    parts = [waves.envelopes[:, :, None]]
    if thermal:
        stretching = times_of(window.shape[2]) * (rate + np.complex64(2j * np.pi) * reference)
        parts += [baselines.envelopes[numbers[:, 1:]].swapaxes(1, 2), stretching[:, :, None]]
    gains, tilts, rests = _without_gain_and_delay(np.concatenate(parts, 2), reference, rate, weights)
    inverses = gains.conj() / (power_of(gains) + TINY)
    if thermal:
        inverses[..., -1] = 1
        inverses[..., 1:-1] *= baselines.faults[numbers[:, 1:]].swapaxes(1, 2) == 0
    tilts *= inverses
    rests *= inverses[..., None]

    residual, tilt = rests[:, :, 0], tilts[..., 0]
    stretch = np.zeros(len(size), np.float32)
    further, gained, interpolation = np.zeros((3, *size.shape), np.float32)
    if thermal:
        amounts = _thermal_amounts(rests, weights * usable[..., None], (size * usable).sum(1))[:, None]
        move = (amounts[:, :, None, :-1] @ rests[:, :, 1:-1])[:, :, 0]
        residual = residual - move - amounts[..., -1:] * rests[:, :, -1]
        tilt = tilt - (amounts * tilts[..., 1:]).sum(2)
        stretch = -amounts[:, 0, -1]
        # A straight line misses a curve by the second order of each neighbour's distance.
        distances = (power_of(rests[:, :, 1:]) @ weights[..., None])[..., 0]
        interpolation = _CURVATURE * np.square((np.abs(amounts) * distances)[..., :-1].sum(2))
        further = -inner(rests[:, :, -1] * weights, residual).real / (distances[..., -1] + TINY)
        gained = further**2 * distances[..., -1]
    share = (power_of(residual) * weights).sum(2) * usable
    return Match(
        chosen=numbers[:, 0],
        stretch=stretch,
        faults=faults,
        delays=-tilt.real * usable,
        warps=np.zeros_like(size),
        scale=scale,
        gains=gains[..., 0] / scale,
        tilts=tilt,
        share=share,
        own_stretch=further,
        own_share=share - gained * usable,
        interpolation=interpolation,
        shifts=_centre(waves.envelopes, window) - _centre(reference, window),
        noise=waves.noise * power_of(inverses[..., 0]),
        baseline_noise=nearest.noise / scale**2,
        window=window,
        reference=reference,
        residual=residual,
    )


def _centre(envelopes: NDArray, window: NDArray) -> NDArray:
    """Of the spectrum, from the mean turn of the phase between samples."""
    turn = inner((envelopes * window)[..., :-1], envelopes[..., 1:])
    return np.angle(turn) * np.float32(PER_CYCLE / (2 * np.pi))


def _without_gain_and_delay(
    envelopes: NDArray, reference: NDArray, rate: NDArray, weights: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """For (records, paths, any, times): their multiples of the reference and of its slope, and the rest."""
    tilt = rate - reference * inner(reference * weights, rate)[..., None]
    basis = np.stack([reference, tilt], 2)
    duals = basis.conj() * weights[:, :, None]
    duals[:, :, 1] /= inner(tilt * weights, tilt).real[..., None] + TINY
    multiples = envelopes @ duals.swapaxes(2, 3)
    return multiples[..., 0], multiples[..., 1], envelopes - multiples @ basis


def _thermal_amounts(rests: NDArray, weights: NDArray, samples: NDArray) -> NDArray[np.float32]:
    """Each neighbour's weight and then the stretch, which all paths share, by ridge regression."""
    real = (rests * np.sqrt(weights)[:, :, None]).view(np.float32)
    products = (real @ real.swapaxes(2, 3)).sum(1, dtype=np.float64)
    normal, wanted = products[:, 1:, 1:], products[:, 1:, :1]
    variance = products[:, 0, 0] / np.maximum(FREEDOM / PER_CYCLE * samples, 1)
    spreads = np.array([_WEIGHT_SPREAD] * (len(normal[0]) - 1) + [MOST_STRETCH])
    normal = normal + np.eye(len(spreads)) * (1e-5 * normal + (variance[:, None, None] + 1e-12) / spreads**2)
    amounts = np.linalg.solve(normal, wanted)[..., 0]

    neighbours = amounts[:, :-1]
    overshoot = np.maximum(-neighbours, 0).sum(1) + np.maximum(neighbours.sum(1) - 1, 0)
    neighbours *= (_MOST_OVERSHOOT / np.maximum(overshoot, _MOST_OVERSHOOT))[:, None]
    amounts[:, -1] = (wanted[:, -1, 0] - (normal[:, -1, :-1] * neighbours).sum(1)) / normal[:, -1, -1]
    return amounts.astype(np.float32)
