"""What is left of a residual once the electronics and the bonds may have drifted, or the burst changed."""

import numpy as np
from numpy.typing import NDArray

from .alignment import slope
from .envelopes import TINY, inner, mean_over, median_over, power_of, times_of
from .residuals import Match
from .settings import Limits

_LEAST_FREEDOM = 18  # three times what the fit takes. In a shorter window it would explain any echo


def rough_residual(match: Match) -> NDArray[np.complex64]:
    """Less any short filter of the baseline, and any gain that is linear in time. It is 0 off the window."""
    residual = match.residual * match.window
    derivatives = [match.reference]
    for _ in range(3):
        derivatives.append(slope(derivatives[-1]))
    ramp = times_of(residual.shape[2]) / residual.shape[2]
    basis = np.stack([*derivatives, ramp * match.reference], 2) * match.window[:, :, None]
    duals = basis.conj()
    normal = duals @ basis.swapaxes(2, 3)
    normal += np.eye(basis.shape[2], dtype=np.float32) * (1e-5 * normal + TINY)
    amounts = np.linalg.solve(normal, duals @ residual[..., None])
    amounts *= (match.freedom >= _LEAST_FREEDOM)[..., None, None]
    return residual - (amounts.swapaxes(2, 3) @ basis)[:, :, 0]


def reciprocal_share(residual: NDArray, match: Match, reverse: NDArray) -> NDArray:
    """Of each path, the part that its reverse has too. An echo is the same both ways, and noise is not.

    `reverse` is each path's reverse, or itself. A path with no usable reverse keeps its whole share.
    """
    other = np.where(match.usable[:, reverse, None], residual[:, reverse], residual)
    return np.abs(inner(other, residual)) / np.maximum(match.window.sum(2), 1)


def is_other_burst(
    match: Match, rough_share: NDArray, one_pair: NDArray, limits: Limits
) -> NDArray[np.bool_]:
    """Whether a record is its baseline through a filter, on every path."""
    rate = slope(match.reference)
    changed = match.share + match.tilts.imag**2 * mean_over(power_of(rate), match.window)
    on_average = mean_over(changed, match.usable)
    is_filtered = (on_average > limits.burst_share) & ((changed > limits.short_drift) | ~match.usable).all(1)
    leaves = np.where(one_pair, limits.burst_leaves_alone, limits.burst_leaves)
    is_filtered &= mean_over(rough_share / (changed + TINY), match.usable) < leaves
    shifts = np.abs(median_over(match.shifts, match.usable))
    is_filtered &= (shifts > limits.burst_shift) | ~one_pair
    return (is_filtered | (shifts > limits.burst_shift_alone)) & match.usable.any(1)
