"""Takes a baseline away from each record, allowing for what is not damage.

Each path may have its own gain, phase and trigger delay. Temperature may also stretch time on all paths
(baseline signal stretch), and move the waves between the nearest baselines.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...data import Fault
from .alignment import MOST_DELAY, MOST_STRETCH, searched, slope, stretching, warped, without_gain_and_delay
from .envelopes import FREEDOM, PER_CYCLE, TINY, Waves, inner, mean_over, median_over, power_of, unit
from .selection import NEIGHBOURS, Candidates

_MOST_STEPS = 4
_SEARCH_ABOVE = 0.25  # a mismatch at which small steps may settle on the wrong cycle
_BURST_WIDTH = 0.12  # the RMS width of a short burst's spectrum, over its frequency
_NOTICEABLE = 0.03
_FAR_MORE, _LEAST_TO_DRAG = 10.0, 0.025  # times the median share, and a share: past both, a path weighs less
_DISTINCT = 10.0  # times a baseline's noise, of which a repeat differs from it by about 2
_WEIGHT_SPREAD = 0.5  # the prior standard deviation of a neighbour's weight
_CURVATURE = 2.0  # fitted to simulated laminates, between baselines 14 K apart
_MOST_OVERSHOOT = 0.6  # the most that negative weights may add up to, so that a baseline excuses little else


class Plain(NamedTuple):
    """A record as it was recorded, beside the baseline nearest to that. The fields are as in a Match."""

    share: NDArray[np.float64]  # with no allowance for temperature
    scale: NDArray[np.float32]
    window: NDArray[np.bool_]
    reference: NDArray[np.complex64]

    @property
    def freedom(self) -> NDArray:
        return _freedom(self.window)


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
    own_share: NDArray[
        np.float64
    ]  # (records, paths): the same, at the temperature that suits this path alone
    plain: Plain
    interpolation: NDArray[np.float64]  # (records, paths): the share that it may be expected to miss by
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
    def log_levels(self) -> NDArray:
        """(records, paths): the logarithm of the record's RMS over its baseline's."""
        return 0.5 * np.log(power_of(self.gains) * (1 + self.share) + TINY)

    @property
    def freedom(self) -> NDArray:
        return _freedom(self.window)


def _freedom(window: NDArray) -> NDArray:
    """(records, paths): the independent real values in a residual, less the four that were fitted."""
    return np.maximum(FREEDOM / PER_CYCLE * window.sum(2) - 4, 2)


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
    """Gauss-Newton steps in the delays and the stretch. Most records need only the first."""
    choice = choose(np.arange(waves.records), waves.envelopes, waves.window)
    first = match = _fit(waves, baselines, choice.numbers, thermal)
    is_far_off = choice.mismatch > _SEARCH_ABOVE
    active = np.flatnonzero(is_far_off | _is_beyond_first_order(first))
    if not len(active):
        return match

    delays, stretches = _limited(first.delays.clip(-1, 1), first.stretch)
    if is_far_off.any():
        records, nearest = waves.take(is_far_off), baselines.take(choice.numbers[is_far_off, 0])
        delays[is_far_off], stretches[is_far_off] = searched(
            records, nearest, first.usable[is_far_off], thermal
        )
    delays, stretches = delays[active], stretches[active]
    for _ in range(_MOST_STEPS):
        moving = waves.take(active)
        envelopes, window = warped(moving.envelopes, moving.window, delays, stretches)
        numbers = choose(active, envelopes, window).numbers
        step = _fit(moving._replace(envelopes=envelopes, window=window), baselines, numbers, thermal)
        warps = delays
        delays, stretches = _limited(delays + step.delays.clip(-1, 1), stretches + step.stretch)
        match = replaced(match, active, step._replace(delays=delays, warps=warps, stretch=stretches))
        goes_on = _is_beyond_first_order(step)
        if not goes_on.any():
            break
        active, delays, stretches = active[goes_on], delays[goes_on], stretches[goes_on]
    return match._replace(plain=first.plain, shifts=first.shifts)


def _is_beyond_first_order(step: Match) -> NDArray[np.bool_]:
    """Whether the second order of a step could be a noticeable part of what it left."""
    spread = step.window.shape[2] / PER_CYCLE / 3  # of the times in a record, in cycles
    radians = 2 * np.pi * np.hypot(_BURST_WIDTH * step.delays, spread * step.stretch[:, None])
    return (radians**4 > _NOTICEABLE * np.clip(step.share, 1e-5, 1)).any(1)


def _limited(delays: NDArray, stretches: NDArray) -> tuple[NDArray, NDArray]:
    return delays.clip(-MOST_DELAY, MOST_DELAY), stretches.clip(-MOST_STRETCH, MOST_STRETCH)


def _fit(waves: Waves, baselines: Waves, numbers: NDArray, thermal: bool) -> Match:
    """Linear least squares. Its delays and stretch are those that the records still need."""
    nearest = baselines.take(numbers[:, 0])
    neighbours = numbers[:, 1:] if thermal else numbers[:, :0]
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
    parts = (
        waves.envelopes[:, :, None],
        baselines.envelopes[neighbours].swapaxes(1, 2),
        stretching(reference, rate)[:, :, None],
    )
    gains, tilts, rests = without_gain_and_delay(np.concatenate(parts, 2), reference, rate, weights)
    inverses = gains.conj() / (power_of(gains) + TINY)
    inverses[..., -1] = 1
    inverses[..., 1:-1] *= baselines.faults[neighbours].swapaxes(1, 2) == 0
    inverses *= usable[..., None]
    tilts *= inverses
    rests *= inverses[..., None]
    products = ((rests.conj() * weights[:, :, None]) @ rests.swapaxes(2, 3)).astype(np.complex128)
    powers = products.real.diagonal(axis1=2, axis2=3)

    amounts = np.zeros((len(size), rests.shape[2] - 1), np.float32)
    if thermal:
        amounts = _thermal_amounts(_summed_over_paths(products.real, usable), (size * usable).sum(1))
    mix = np.concatenate([np.ones((len(size), 1), np.float32), -amounts], 1)[:, None]
    residual, tilt = (mix[:, :, None] @ rests)[:, :, 0], (mix * tilts).sum(2)
    share = (power_of(residual) * weights).sum(2)
    along_stretch = (mix * products[:, :, -1].real).sum(2)
    own_share = share - along_stretch**2 / (powers[..., -1] + TINY)
    baseline_noise = nearest.noise / scale**2
    # Neighbours that only repeat the baseline cannot have been pulled far.
    if len(rows := np.flatnonzero((powers[..., 1:-1] > _DISTINCT * baseline_noise[..., None]).any((1, 2)))):
        own_share[rows] = np.minimum(own_share[rows], _share_alone(products.real[rows], size[rows]))
    return Match(
        chosen=numbers[:, 0],
        stretch=-amounts[:, -1],
        faults=faults,
        delays=-tilt.real,
        warps=np.zeros_like(size),
        scale=scale,
        gains=gains[..., 0] / scale,
        tilts=tilt,
        share=share,
        own_share=own_share,
        plain=Plain(powers[..., 0], scale, window, reference),
        # A straight line misses a curve by the second order of each neighbour's distance.
        interpolation=_CURVATURE * np.square((np.abs(mix) * powers)[..., 1:-1].sum(2)),
        shifts=_centre(waves.envelopes, window) - _centre(reference, window),
        noise=waves.noise * power_of(inverses[..., 0]),
        baseline_noise=baseline_noise,
        window=window,
        reference=reference,
        residual=residual,
    )


def _centre(envelopes: NDArray, window: NDArray) -> NDArray:
    """Of the spectrum, from the mean turn of the phase between samples."""
    turn = inner((envelopes * window)[..., :-1], envelopes[..., 1:])
    return np.angle(turn) * np.float32(PER_CYCLE / (2 * np.pi))


def _share_alone(products: NDArray, samples: NDArray) -> NDArray:
    """(records, paths): what each would leave with neighbours' weights and a stretch of its own."""
    products = products.reshape(-1, *products.shape[2:])
    mix = np.c_[np.ones(len(products)), -_thermal_amounts(products, samples.ravel())]
    return (mix[:, None] @ products @ mix[..., None]).reshape(samples.shape)


def _summed_over_paths(products: NDArray, usable: NDArray) -> NDArray:
    """A path that differs far more than most, as if blocked, must not drag the fit of the others."""
    shares = products[..., 0, 0]
    most = np.maximum(_FAR_MORE * median_over(shares, usable), _LEAST_TO_DRAG)[:, None]
    weights = np.minimum(most / (shares + TINY), 1) ** 2
    return (weights[..., None, None] * products).sum(1)


def _thermal_amounts(products: NDArray, samples: NDArray) -> NDArray[np.float32]:
    """Each neighbour's weight and then the stretch, which all paths share, by ridge regression.

    `products` are those of the record, the neighbours and the stretch with each other.
    """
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
