"""Optimal spectral transportation (Flamary et al., 2016): which notes a spectrum holds."""

from typing import Any

import torch

from ..errors import InputError
from .arrays import Array, as_points, check_positive, like_input
from .histograms import as_histograms

_ENTRIES_AT_ONCE = 2**19


def unmix_spectra(
    spectra: Array,
    frequencies: Array,
    notes: Array,
    reg: float | None = None,
    sparsity: float | None = None,
    harmonic_cost: float | None = None,
) -> Any:
    """Each note's share (count, notes) of each spectrum (count, frequencies). A note is its fundamental.

    A frequency goes to a note at its squared distance from the nearest harmonic q, plus q * harmonic_cost
    above the first; by default that is the square of a tenth of the lowest note. `reg` spreads it by
    entropy, and `sparsity` penalises the square root of each note's share. Both are in the cost's units.
    """
    check_positive(reg=reg, sparsity=sparsity, harmonic_cost=harmonic_cost)
    shares = as_histograms("spectra", spectra)
    bins, pitches = (
        as_points(name, own).to(shares)[:, 0]
        for name, own in (("frequencies", frequencies), ("notes", notes))
    )
    if shares.shape[1:] != bins.shape or pitches.min() <= 0:
        raise InputError(
            f"expected frequencies for the {shares.shape[1]} bins of spectra, and notes above 0; got "
            f"{len(bins)}"
        )
    each = harmonic_cost or float(pitches.min() / 10) ** 2
    # The best harmonic above the first is next to where the cost's slope is zero.
    harmonics = ((bins[:, None] - each / (2 * pitches)) / pitches).round().clamp(min=2)
    costs = torch.minimum(
        (bins[:, None] - pitches).square(), (bins[:, None] - harmonics * pitches).square() + harmonics * each
    )

    def carried(own: torch.Tensor, costs: torch.Tensor) -> torch.Tensor:
        if reg:
            return (own[:, None] @ (costs / -reg).softmax(-1))[:, 0]
        nearest = costs.min(-1).indices.expand_as(own)
        return own.new_zeros(len(own), len(pitches)).scatter_add_(1, nearest, own)

    found = carried(shares, costs)
    if sparsity:
        unsettled, size = (
            torch.arange(len(found), device=found.device),
            max(1, _ENTRIES_AT_ONCE // costs.numel()),
        )
        for _ in range(10):  # each step minimises the penalty's tangent
            before = found[unsettled]
            for some in unsettled.split(size):
                found[some] = carried(
                    shares[some], costs + (sparsity / 2 * (found[some, None] + 1e-6).rsqrt())
                )
            unsettled = unsettled[(found[unsettled] - before).abs().sum(1) > 1e-4]
    return like_input(spectra, found)
