"""Optimal baseline selection: the baseline most like each record, and its neighbours to interpolate with."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .envelopes import TINY, Waves, power_of, unit

NEIGHBOURS = 3  # with the nearest, enough for a cubic in temperature
_REPEAT = 0.25  # of a baseline's mismatch with the record: another that is nearer to it adds nothing new


class Candidates:
    """Baselines to choose from. A mismatch is 1 less the squared coherence, as a mean over the paths."""

    def __init__(self, waves: Waves) -> None:
        self.waves = waves
        self.sound = waves.faults == 0
        shapes = unit(waves.envelopes * waves.window) * self.sound[..., None]
        self._conjugates = np.ascontiguousarray(shapes.conj().transpose(1, 2, 0))  # (paths, times, baselines)
        self._window = waves.window.any((0, 1))

    def mismatch(self, envelopes: NDArray, window: NDArray, usable: NDArray) -> NDArray[np.float32]:
        """(records, baselines). A path that is faulty in the baseline counts as wholly unlike."""
        window = window & self._window
        coherence = power_of(unit(envelopes * window).swapaxes(0, 1) @ self._conjugates)
        if (window != self._window).any():
            coherence /= window.swapaxes(0, 1).astype(np.float32) @ power_of(self._conjugates) + TINY
        weights = usable / np.maximum(usable.sum(1, keepdims=True, dtype=np.float32), 1)
        return 1 - (weights[:, None] @ coherence.swapaxes(0, 1))[:, 0]

    @cached_property
    def between(self) -> NDArray[np.float32]:
        """(baselines, baselines): their mismatch with each other, on the paths that are sound in both."""
        coherence = sum(power_of(path.conj().T @ path) for path in self._conjugates)
        sound = self.sound.astype(np.float32)
        return 1 - coherence / np.maximum(sound @ sound.T, 1)

    def nearest(self, mismatch: NDArray, neighbours: int) -> NDArray[np.intp]:
        """(records, 1 + neighbours). The nearest stands in for any neighbours that are lacking."""
        rows, left = np.arange(len(mismatch)), mismatch.copy()
        chosen = [left.argmin(1)]
        for _ in range(min(neighbours, mismatch.shape[1] - 1)):
            last = chosen[-1]
            left[self.between[last] < _REPEAT * mismatch[rows, last, None]] = np.inf
            left[rows, last] = np.inf
            best = left.argmin(1)
            chosen.append(np.where(left[rows, best] < np.inf, best, chosen[0]))
        return np.stack(chosen, 1)
