"""What is left of a residual once the electronics and the bonds may have drifted, or the burst changed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .alignment import slope
from .envelopes import TINY, Waves, inner, mean_over, median_over, power_of, times_of
from .residuals import Match
from .settings import Limits

_LEAST_FREEDOM = 18  # three times what the fit takes. In a shorter window it would explain any echo


def rough_residual(match: Match) -> NDArray[np.complex64]:
    """Less any short filter of the baseline, and any gain that is linear in time. It is 0 off the window."""
    residual = match.residual * match.window
    ramp = times_of(residual.shape[2]) / residual.shape[2] * match.reference
    basis = np.concatenate([_derivatives(match.reference), ramp[:, :, None]], 2) * match.window[:, :, None]
    amounts = _amounts(basis, residual[:, :, None])
    amounts *= (match.freedom >= _LEAST_FREEDOM)[..., None, None]
    return residual - (amounts.swapaxes(2, 3) @ basis)[:, :, 0]


def reciprocal_share(residual: NDArray, match: Match, reverse: NDArray) -> NDArray:
    """Of each path, the part that its reverse has too. An echo is the same both ways, and noise is not.

    `reverse` is each path's reverse, or itself. A path with no usable reverse keeps its whole share.
    """
    other = np.where(match.usable[:, reverse, None], residual[:, reverse], residual)
    return np.abs(inner(other, residual)) / np.maximum(match.window.sum(2), 1)


class Filtering(NamedTuple):
    """(records,): whether each is its baseline through one filter, the same on every path."""

    is_possible: NDArray[np.bool_]
    is_other_burst: NDArray[np.bool_]  # it is clearly so, and by more than drift


def filtering(waves: Waves, match: Match, one_pair: NDArray, limits: Limits) -> Filtering:
    changed, left = _filtered(match)
    leaves = mean_over(left / (changed + TINY), match.usable)
    is_filtered = leaves < limits.burst_leaves
    is_large = mean_over(changed, match.usable) > limits.burst_share
    is_large &= ((changed > limits.short_drift) | ~match.usable).all(1)
    shifts = np.abs(median_over(match.shifts, match.usable))
    is_clear = ~one_pair | ((leaves < limits.burst_leaves_alone) & (shifts > limits.burst_shift))
    is_other_burst = (is_filtered & is_large & is_clear) | (shifts > limits.burst_shift_alone)
    if is_filtered.any():
        is_filtered &= _left_by_plain_filter(waves, match) < limits.filter_leaves
    return Filtering(is_filtered, is_other_burst & match.usable.any(1))


def _left_by_plain_filter(waves: Waves, match: Match) -> NDArray:
    """(records,): what a short filter leaves, over what a gain does. An echo's size does not change it."""
    window = match.plain.window
    basis = _derivatives(match.plain.reference) * window[:, :, None]
    record = (waves.envelopes * window / match.plain.scale[..., None])[:, :, None]
    by_filter, by_gain = (
        power_of(record - _amounts(part, record).swapaxes(2, 3) @ part).sum((2, 3))
        for part in (basis, basis[:, :, :1])
    )
    return mean_over(by_filter / (by_gain + TINY), match.usable)


def _filtered(match: Match) -> tuple[NDArray, NDArray]:
    """(records, paths): the share of the change in shape, and what a short filter that all share leaves."""
    window = match.window & match.usable[..., None]
    derivatives = _derivatives(match.reference) * window[:, :, None]
    # Each path has its own gain and delay, so only the rest of the filter is shared.
    own, higher = derivatives[:, :, :2], derivatives[:, :, 2:]
    higher = higher - _amounts(own, higher).swapaxes(2, 3) @ own
    residual = match.residual * window
    end_to_end = higher.swapaxes(1, 2).reshape(len(window), higher.shape[2], -1)
    amounts = _amounts(end_to_end, residual.reshape(len(window), 1, -1))
    amounts *= ((match.freedom * match.usable).sum(1) >= _LEAST_FREEDOM)[:, None, None]
    left = mean_over(power_of(residual - (amounts.swapaxes(1, 2)[:, None] @ higher)[:, :, 0]), window)
    tilts, per_tilt = match.tilts.imag, mean_over(power_of(derivatives[:, :, 1]), window)
    strays = tilts - median_over(tilts, match.usable)[:, None]
    return match.share + tilts**2 * per_tilt, left + strays**2 * per_tilt


def _derivatives(reference: NDArray) -> NDArray:
    """Orders 0 to 3, along axis 2. Any short filter is a sum of them."""
    derivatives = [reference]
    for _ in range(3):
        derivatives.append(slope(derivatives[-1]))
    return np.stack(derivatives, 2)


def _amounts(basis: NDArray, targets: NDArray) -> NDArray:
    """(..., basis, targets), by least squares along the last axis."""
    duals = basis.conj()
    normal = duals @ basis.swapaxes(-1, -2)
    normal += np.eye(basis.shape[-2], dtype=np.float32) * (1e-5 * normal + TINY)
    return np.linalg.solve(normal, duals @ targets.swapaxes(-1, -2))
