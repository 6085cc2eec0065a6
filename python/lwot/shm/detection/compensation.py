"""Takes the best healthy record away from each record, allowing for what is not damage.

Each path may have its own gain, phase and trigger delay. Temperature may also stretch time on all paths, and
move the waves part of the way towards the next-best baseline.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .band import GATE, MARGIN, PER_CYCLE, Waves, power_of

MOST_STRETCH, MOST_DELAY = 0.03, 8.0

_ROUNDS = 5
_SEARCH_BELOW = 0.75  # a coherence at which small steps may settle on the wrong cycle
_LINEAR_DELAY, _LINEAR_RADIANS = 0.03, 0.06  # up to which a first-order correction is enough
_TINY = np.float32(1e-30)


class Match(NamedTuple):
    """Residuals are over the RMS of their path's baseline."""

    chosen: NDArray[np.intp]  # (records,): in the pool, or -1 for the record's own baseline
    gains: NDArray[np.complex64]  # (records, paths), over the baseline's
    residual: NDArray[np.complex64]  # (records, paths, times), after every allowance
    difference: NDArray[np.complex64]  # likewise, but with none beyond a change of unit
    reference: NDArray[np.complex64]  # likewise: the baseline
    window: NDArray[np.float32]  # likewise: 1 where the residual counts
    left: NDArray[np.float32]  # (records, paths): the residual's share of the power
    noise: NDArray[np.float32]  # (records, paths): the share that noise alone would leave


def late_window(count: int) -> NDArray[np.float32]:
    times = np.arange(count) / PER_CYCLE
    return ((times >= GATE) & (times <= times[-1] - MARGIN)).astype(np.float32)


def compensate(
    waves: Waves, own: Waves | None, pool: Waves, usable: NDArray, allowed: NDArray, thermal: bool
) -> Match:
    """`usable` (records, paths) and `allowed` (records, 1 + pool) say which paths and baselines to use."""
    records, count = waves.envelopes, waves.envelopes.shape[2]
    late, own = late_window(count), own or pool.take(slice(1))
    own = own.take(np.arange(len(records)) % len(own.envelopes))
    candidates = _Candidates(_unit(own.envelopes * late), _unit(pool.envelopes * late), usable, allowed)
    delays, stretches = np.zeros(usable.shape, np.float32), np.zeros(len(records), np.float32)

    def baselines(chosen: NDArray, active: NDArray) -> Waves:
        result = pool.take(chosen.clip(0))
        _put(result, chosen < 0, own.take(active[chosen < 0]))
        return result

    active, fields = np.arange(len(records)), None
    chosen, _, coherence = candidates.best(records * late, active)
    if len(lost := np.flatnonzero(coherence < _SEARCH_BELOW)):
        delays[lost], stretches[lost] = _search(
            records[lost], baselines(chosen[lost], lost).envelopes * late, usable[lost], thermal
        )
    for _ in range(_ROUNDS):
        warped, window = _warped(records[active], delays[active], stretches[active], late)
        chosen, second, _ = candidates.best(
            warped * window, active, None if (window == late).all() else window
        )
        baseline, other = baselines(chosen, active), baselines(second, active).envelopes if thermal else None
        scale = (
            np.sqrt(_inner(baseline.envelopes * window, baseline.envelopes).real / window.sum(2).clip(1))
            + _TINY
        )
        reference = baseline.envelopes / scale[..., None]
        gains, residual, delay, stretch = _fit(warped, reference, other, window, usable[active])
        noise = waves.noise[active] / (power_of(gains) + _TINY) + baseline.noise / scale**2
        left = _inner(residual * window, residual).real / window.sum(2).clip(1)
        difference = (
            records[active] / (_change_of_unit(gains / scale, usable[active]) * scale)[..., None] - reference
        )
        found = Match(chosen, gains / scale, residual, difference, reference, window, left, noise)
        fields = fields or found
        _put(fields, active, found)
        moving = (np.abs(delay * usable[active]).max(1) > _LINEAR_DELAY) | (
            np.abs(stretch) * np.pi * count > _LINEAR_RADIANS
        )
        active = active[moving]
        if not len(active):
            break
        delays[active] = (delays[active] + delay[moving].clip(-1, 1)).clip(-MOST_DELAY, MOST_DELAY)
        stretches[active] = (stretches[active] + stretch[moving]).clip(-MOST_STRETCH, MOST_STRETCH)
    assert fields
    return fields


def late_mismatch(waves: Waves, own: Waves | None, pool: Waves, usable: NDArray, allowed: NDArray) -> NDArray:
    """1 less the best coherence in the later half of the window, which temperature changes most."""
    count, records = waves.envelopes.shape[2], np.arange(len(usable))
    late = late_window(count) * (np.arange(count) >= (count + GATE * PER_CYCLE) / 2)
    of_own = (own or pool).envelopes[records % len(own.envelopes) if own else 0 * records]
    candidates = _Candidates(_unit(of_own * late), _unit(pool.envelopes * late), usable, allowed)
    return 1 - candidates.best(waves.envelopes * late, records)[2]


class _Candidates(NamedTuple):
    own: NDArray
    pool: NDArray
    usable: NDArray
    allowed: NDArray

    def best(
        self, records: NDArray, active: NDArray, window: NDArray | None = None
    ) -> tuple[NDArray, NDArray, NDArray]:
        """The two most coherent baselines, and the first's coherence. `window` is for one cut shorter."""
        records, usable = _unit(records), self.usable[active]
        with_pool = power_of(records.swapaxes(0, 1) @ self.pool.conj().transpose(1, 2, 0)).swapaxes(0, 1)
        coherence = np.concatenate([power_of(_inner(self.own[active], records))[..., None], with_pool], 2)
        if window is not None:
            of_pool = (window.swapaxes(0, 1) @ power_of(self.pool).transpose(1, 2, 0)).swapaxes(0, 1)
            coherence /= (
                np.concatenate([_inner(window, power_of(self.own[active]))[..., None], of_pool], 2) + _TINY
            )
        coherence = (coherence * usable[..., None]).sum(1) / usable.sum(1, keepdims=True).clip(1)
        coherence[~self.allowed[active]] = -1
        # A record's own baseline shares its gain and its wiring, so another must be clearly better.
        rows, first = np.arange(len(active)), coherence.argmax(1)
        first[self.allowed[active, 0] & (1 - coherence[:, 0] < 1.5 * (1 - coherence[rows, first]))] = 0
        best = coherence[rows, first]
        coherence[np.abs(coherence - best[:, None]) < 1e-6] = -1  # the record's own may be in the pool too
        second = coherence.argmax(1)
        return first - 1, np.where(coherence[rows, second] > 0.3, second, first) - 1, best


def _put(arrays: tuple, rows: NDArray, values: tuple) -> None:
    for array, own in zip(arrays, values, strict=True):
        array[rows] = own


def _inner(one: NDArray, other: NDArray) -> NDArray:
    return np.einsum("...t,...t", one.conj(), other)


def _unit(envelopes: NDArray) -> NDArray:
    return envelopes / (np.linalg.norm(envelopes, axis=-1, keepdims=True) + _TINY)


def _slope(envelopes: NDArray) -> NDArray:
    padded = np.concatenate([envelopes[..., :1]] * 2 + [envelopes] + [envelopes[..., -1:]] * 2, -1)
    return (8 * (padded[..., 3:-1] - padded[..., 1:-3]) - padded[..., 4:] + padded[..., :-4]) * np.float32(
        PER_CYCLE / 12
    )


def _fit(
    records: NDArray, reference: NDArray, other: NDArray | None, window: NDArray, usable: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """To first order: the gains, the residual, and the further delays and stretch that the records need."""
    slope, size = _slope(reference), window.sum(2).clip(1)
    tilt = slope - reference * (_inner(reference * window, slope) / size)[..., None]
    duals = (
        reference * (window / size[..., None]),
        tilt * window / (_inner(tilt * window, tilt).real[..., None] + _TINY),
    )

    def apart(envelopes: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        along, tilted = (_inner(dual, envelopes) for dual in duals)
        return along, tilted, envelopes - along[..., None] * reference - tilted[..., None] * tilt

    gains, tilted, residual = apart(records)
    inverse = gains.conj() / (power_of(gains) + _TINY)
    residual *= inverse[..., None]
    delay, stretch = -(tilted * inverse).real, np.zeros(len(records), np.float32)
    if other is not None:
        times = np.arange(records.shape[2], dtype=np.float32) / PER_CYCLE
        _, stretch_tilt, stretched = apart(times * (slope + np.complex64(2j * np.pi) * reference))
        along, _, towards = apart(other)
        towards *= (along.conj() / (power_of(along) + _TINY))[..., None]
        ways = np.stack([stretched, towards], 1).reshape(len(records), 2, -1)
        weighted = ways.conj() * (window * usable[..., None]).reshape(len(records), 1, -1)
        normal = (weighted @ ways.swapaxes(1, 2)).real.astype(np.float64)
        normal += np.eye(2) * (1e-4 * normal + 1e-6)
        amounts = np.linalg.solve(normal, (weighted @ residual.reshape(len(records), -1, 1)).real).astype(
            np.float32
        )
        amounts[:, 1] = amounts[:, 1].clip(-1.2, 1.2)
        residual -= (amounts * ways).sum(1).reshape(residual.shape)
        stretch = -amounts[:, 0, 0]
        delay -= stretch[:, None] * stretch_tilt.real
    return gains, residual, delay, stretch


def _warped(records: NDArray, delays: NDArray, stretches: NDArray, late: NDArray) -> tuple[NDArray, NDArray]:
    """Each path at the times t (1 + stretch) + delay, and the window in which both times are late enough."""
    window = np.broadcast_to(late, records.shape).copy()
    if not (delays.any() or stretches.any()):
        return records, window
    count = records.shape[2]
    shifts = np.arange(count, dtype=np.float32) * stretches[:, None, None] + PER_CYCLE * delays[..., None]
    places = np.arange(count, dtype=np.float32) + shifts
    whole = np.floor(places).astype(np.intp)
    part, result = (places - whole).astype(np.float32), np.zeros_like(records)
    nodes = range(-2, 4)
    for node in nodes:  # Lagrange's polynomial through six samples
        weight = np.prod([(part - own) / (node - own) for own in nodes if own != node], 0)
        result += weight * np.take_along_axis(records, (whole + node).clip(0, count - 1), 2)
    window *= late[np.round(places).astype(np.intp).clip(0, count - 1)]
    return result * np.exp(np.complex64(2j * np.pi / PER_CYCLE) * shifts), window


def _search(records: NDArray, baselines: NDArray, usable: NDArray, thermal: bool) -> tuple[NDArray, NDArray]:
    """The delays and the stretch, on a grid, at which the records are most coherent with their baselines."""
    count, reach = records.shape[2], int(MOST_DELAY * PER_CYCLE)
    late, lags = late_window(count), np.r_[: reach + 1, -reach:0]
    spectra = np.fft.fft(_unit(baselines), count + reach).conj()
    best = np.zeros(len(records))
    delays, stretches = np.zeros(usable.shape, np.float32), np.zeros(len(records), np.float32)
    steps = int(MOST_STRETCH * count * 1.5) * thermal  # a third of a cycle apart, at the record's end
    for stretch in sorted(np.linspace(-MOST_STRETCH, MOST_STRETCH, 2 * steps + 1) * thermal, key=abs):
        warped, _ = _warped(records, np.zeros_like(delays), np.full_like(stretches, stretch), late)
        coherence = power_of(
            np.fft.ifft(np.fft.fft(_unit(warped * late), count + reach) * spectra)[..., lags]
        )
        total = (coherence.max(2) * usable).sum(1)
        better = total > best
        best[better], stretches[better] = total[better], stretch
        delays[better] = lags[coherence.argmax(2)][better] / PER_CYCLE * (1 + stretch)
    return delays, stretches


def _change_of_unit(gains: NDArray, usable: NDArray) -> NDArray:
    """The nearest power of ten. Damage changes the gain too, so a fitted one would take away part of its
    echo."""
    gain = (np.abs(gains) * usable).sum(1, keepdims=True) / usable.sum(1, keepdims=True).clip(1)
    return (10 ** np.round(np.log10(gain + 1e-20))).astype(np.float32)
