"""Moves envelopes in time: by a trigger's delay on each path, and by a stretch that all paths share."""

import numpy as np
from numpy.typing import NDArray

from .envelopes import PER_CYCLE, TINY, Waves, inner, power_of, times_of, unit

MOST_STRETCH, MOST_DELAY = 0.03, 8.0

_LEAST_POWER = 1e-8  # of a record's. Less than that is lost in the rounding of its transform
_LEAST_CROSSTALK = 0.1  # of the wave's greatest power. Less cannot mislead the search

# Lagrange's polynomial through six samples: the powers of a fraction, times this, are their weights.
_NODES = np.arange(-2, 4)
_LAGRANGE = np.linalg.inv(np.vander(_NODES, increasing=True)).astype(np.float32)


def slope(envelopes: NDArray) -> NDArray:
    """The derivative in time, to fourth order. The ends, which no window holds, get 0."""
    result = np.zeros_like(envelopes)
    near, far = envelopes[..., 3:-1] - envelopes[..., 1:-3], envelopes[..., 4:] - envelopes[..., :-4]
    result[..., 2:-2] = (8 * near - far) * np.float32(PER_CYCLE / 12)
    return result


def stretching(envelopes: NDArray, rate: NDArray) -> NDArray:
    """The derivative with respect to a stretch of time. `rate` is the envelopes' slope."""
    return times_of(envelopes.shape[-1]) * (rate + np.complex64(2j * np.pi) * envelopes)


def without_gain_and_delay(
    envelopes: NDArray, reference: NDArray, rate: NDArray, weights: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """For (records, paths, any, times): their multiples of the reference and of its slope, and the rest.

    Under the weights, the reference has unit power.
    """
    tilt = rate - reference * inner(reference * weights, rate)[..., None]
    basis = np.stack([reference, tilt], 2)
    duals = basis.conj() * weights[:, :, None]
    duals[:, :, 1] /= inner(tilt * weights, tilt).real[..., None] + TINY
    multiples = envelopes @ duals.swapaxes(2, 3)
    return multiples[..., 0], multiples[..., 1], envelopes - multiples @ basis


def warped(
    envelopes: NDArray, window: NDArray, delays: NDArray, stretches: NDArray
) -> tuple[NDArray, NDArray]:
    """Each path, and its window, at the times t (1 + stretch) + delay."""
    if not (delays.any() or stretches.any()):
        return envelopes, window
    count = envelopes.shape[2]
    samples = np.arange(count, dtype=np.float32)
    shifts = samples * stretches[:, None, None] + PER_CYCLE * delays[..., None]
    places = samples + shifts
    whole = np.floor(places)
    weights = (np.vander((places - whole).ravel(), len(_NODES), increasing=True) @ _LAGRANGE).astype(
        np.float32
    )
    starts = count * np.arange(delays.size).reshape(*delays.shape, 1)
    around = (whole.astype(np.intp)[..., None] + _NODES).clip(0, count - 1) + starts[..., None]
    moved = np.einsum("...n,...n", weights.reshape(around.shape), envelopes.take(around))
    nearest = np.rint(places).astype(np.intp).clip(0, count - 1) + starts
    return moved * np.exp(np.complex64(2j * np.pi / PER_CYCLE) * shifts), window.take(nearest)


def searched(records: Waves, baselines: Waves, usable: NDArray, may_stretch: bool) -> tuple[NDArray, NDArray]:
    """The delays and the stretch, on a grid, at which the records are most coherent with their baselines."""
    envelopes, window = records.envelopes, records.window
    count, reach = envelopes.shape[2], int(MOST_DELAY * PER_CYCLE)
    lags = np.r_[: reach + 1, -reach:0]
    spectra = np.fft.fft(unit(baselines.envelopes * baselines.window), count + reach).conj()
    gates = _gates(baselines, lags)
    best = np.zeros(len(envelopes))
    delays, stretches = np.zeros(usable.shape, np.float32), np.zeros(len(envelopes), np.float32)
    steps = int(MOST_STRETCH * count * 1.5) if may_stretch else 0  # a third of a cycle apart, at the end
    for step in sorted(range(-steps, steps + 1), key=abs):
        stretch = MOST_STRETCH * step / max(steps, 1)
        moved, inside = warped(envelopes, window, np.zeros_like(delays), np.full_like(stretches, stretch))
        shapes = unit(moved * inside)
        coherence = power_of(np.fft.ifft(np.fft.fft(shapes, count + reach) * spectra)[..., lags])
        if gates.any():
            power_from = np.cumsum(power_of(shapes)[..., ::-1], 2)[..., ::-1]
            coherence /= np.take_along_axis(power_from, gates, 2) + _LEAST_POWER
        total = (coherence.max(2) * usable).sum(1)
        better = total > best
        best[better], stretches[better] = total[better], stretch
        delays[better] = lags[coherence.argmax(2)][better] / PER_CYCLE * (1 + stretch)
    return delays, stretches


def _gates(baselines: Waves, lags: NDArray) -> NDArray[np.intp]:
    """(records, paths, lags): the sample from which a record's power counts, if it is that late.

    A late trigger brings crosstalk past the usual gate, so on a path that has crosstalk the gate moves too.
    On any other all power counts, or a large echo could pass for the wave come late.
    """
    power = power_of(baselines.envelopes)
    count = power.shape[2]
    starts = baselines.window.argmax(2)[..., None]
    is_early = np.arange(count) <= starts / 3  # about when the burst peaks, and before most waves arrive
    has_crosstalk = (power * is_early).max(2) > _LEAST_CROSSTALK * (power * baselines.window).max(2)
    return (starts + lags).clip(0, count - 1) * has_crosstalk[..., None]
