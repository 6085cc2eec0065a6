"""Table 3's damage indexes, and the Structural Index that is built on them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..data import Dataset
from ..errors import InputError
from .window import Window

MOST_PAIRS = 10_000
# Above it, a model's error on the other structure is typically over twice its own: see docs/accuracy.md.
TRANSFER_INDEX = 0.05
_BATCH_SAMPLES = 2**18


def cc(x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
    """1 less the peak of the normalised circular cross-correlation, along the last axis.

    It is 0 for signals of one shape, whatever their gain and delay.
    """
    x, y = _signals(x, y)
    energy = _energy(x) * _energy(y)
    if not np.all(energy):
        raise InputError("CC has no value for a signal that is all zeros")
    peak = np.fft.irfft(np.fft.rfft(x) * np.fft.rfft(y).conj(), x.shape[-1]).max(-1)
    return np.maximum(1 - peak / np.sqrt(energy), 0)


def nre(x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
    """The energy of the difference over twice the sum of the energies, along the last axis: 0 to 1."""
    x, y = _signals(x, y)
    energy = _energy(x) + _energy(y)
    return _energy(x - y) / (2 * np.where(energy == 0, 1, energy))


def structural_index(source: Dataset, target: Dataset) -> float:
    """How unlike two structures' healthy records are: 0 for the same, and about 0.5 for unrelated.

    It is the mean of CC and NRE over the paths, and over every pair of baselines (or MOST_PAIRS of them,
    at random). Each record is first divided by its RMS, so that gain does not count.
    """
    window = Window.common(source, target)
    sides = [window.cut(data, data.required_baselines()) for data in (source, target)]
    for name, baselines in zip(("source", "target"), sides, strict=True):
        for record, path in np.argwhere(~baselines.any(-1))[:1]:
            raise InputError(
                f"the {name}'s baseline {record} is all zeros on the path {list(window.paths[path])}"
            )
    count = len(sides[0]) * len(sides[1])
    pairs = (
        np.arange(count) if count <= MOST_PAIRS else np.random.default_rng(0).integers(count, size=MOST_PAIRS)
    )
    batch, total = max(1, _BATCH_SAMPLES // sides[0][0].size), 0.0
    for first in range(0, len(pairs), batch):
        chosen = np.divmod(pairs[first : first + batch], len(sides[1]))
        x, y = (_at_unit_rms(side[records]) for side, records in zip(sides, chosen, strict=True))
        total += (cc(x, y) + nre(x, y)).mean(-1).sum() / 2
    return float(total / len(pairs))


def _at_unit_rms(records: NDArray) -> NDArray[np.float64]:
    return records / np.sqrt(np.square(records, dtype=np.float64).mean((1, 2), keepdims=True))


def _energy(signals: NDArray) -> NDArray[np.float64]:
    return np.einsum("...t,...t", signals, signals)


def _signals(x: ArrayLike, y: ArrayLike) -> tuple[NDArray, NDArray]:
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    if x.shape[-1:] != y.shape[-1:] or x.shape[-1:] in ((), (0,)):
        raise InputError(
            f"expected signals of one length along the last axis, got shapes {x.shape} and {y.shape}"
        )
    return x, y
