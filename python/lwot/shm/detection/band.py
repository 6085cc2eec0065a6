"""Records as slow complex envelopes about the burst's frequency. From here on, time is counted in cycles."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...data import Dataset
from ...data.quality import faults_of, power_spectrum, strongest_band
from ...data.units import show_hertz
from ...errors import InputError
from ..window import rows_of

PER_CYCLE = 2
WIDTH = 0.3  # of the Gaussian pass band, over its centre
GATE = 7.6  # crosstalk lasts as long as the burst, and the filter spreads it a little further
MARGIN = 1.6  # at a record's end, where the filter runs off it
LEAST_CYCLES, MOST_CYCLES = 14, 128

_QUIET_BAND = 2.5  # over the burst's frequency: where there is only noise
_UNKNOWN_NOISE = 1e-3  # of the wave's power, where the sampling rate leaves no quiet band
_MOST_SAMPLES_PER_CYCLE = 64  # beyond which they are first averaged in blocks


class Waves(NamedTuple):
    envelopes: NDArray[np.complex64]  # (records, paths, times)
    noise: NDArray[np.float32]  # (records, paths): its power in one sample of the envelope
    faults: NDArray[np.int8]  # (records, paths)
    celsius: NDArray[np.float64]  # (records,); NaN where unknown

    def take(self, records: NDArray | slice) -> "Waves":
        return Waves._make(field[records] for field in self)

    def marks(self) -> NDArray[np.complex64]:
        """A few values of each record, for `same`."""
        flat = self.envelopes.reshape(len(self.envelopes), -1)
        return flat[:, np.linspace(0, flat.shape[1] - 1, 24).astype(int)]


def same(one: NDArray, other: NDArray) -> NDArray[np.bool_]:
    """Whether marks are those of one record, but for rounding."""
    return power_of(one - other).sum(-1) <= 1e-9 * power_of(one).sum(-1)


def joined(*parts: Waves) -> Waves:
    return Waves(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Band:
    frequency: float  # Hz
    count: int  # of times
    paths: tuple[tuple[int, ...], ...]  # sorted, so that their order in a file never matters

    @classmethod
    def of(cls, data: Dataset, healthy: NDArray) -> "Band":
        """`healthy` is one record, whose spectrum gives the frequency if the data does not."""
        frequency = data.frequency or strongest_band(*power_spectrum(list(healthy), data.sampling_rate))[0]
        cycles = (data.signals.shape[2] - 1) * frequency / data.sampling_rate
        if cycles < LEAST_CYCLES or data.sampling_rate < 2.5 * frequency:
            raise InputError(
                f"expected records of at least {LEAST_CYCLES} cycles of the burst, with 2.5 samples in each; "
                f"got {cycles:.1f} cycles of {show_hertz(frequency, 3)}. The paper's recipe takes any signal"
            )
        paths = tuple(sorted(map(tuple, data.paths.tolist())))
        return cls(frequency, int(min(cycles, MOST_CYCLES) * PER_CYCLE) + 1, paths)

    @property
    def times(self) -> NDArray:
        return np.arange(self.count, dtype=np.float32) / PER_CYCLE

    def signals(self, data: Dataset) -> Waves:
        return self._waves(data, data.signals, data.temperatures, data.noise, data.faults)

    def baselines(self, data: Dataset) -> Waves | None:
        return (
            None if data.baselines is None else self._waves(data, data.baselines, data.baseline_temperatures)
        )

    def _waves(
        self,
        data: Dataset,
        records: NDArray,
        celsius: NDArray | None,
        noise: NDArray | None = None,
        faults: NDArray | None = None,
    ) -> Waves:
        if data.frequency and abs(data.frequency / self.frequency - 1) > 0.05:
            raise InputError(
                f"the model knows a burst of {show_hertz(self.frequency, 3)}, and the data's is "
                f"{show_hertz(data.frequency)}"
            )
        rows, per_cycle = rows_of(self.paths, data), data.sampling_rate / self.frequency
        samples = min(records.shape[2], int(((self.count - 1) / PER_CYCLE + MARGIN) * per_cycle))
        if samples < (needed := int((self.count - 2) / PER_CYCLE * per_cycle)) or per_cycle < 2.5:
            raise InputError(
                f"expected records of at least {needed} samples, with 2.5 in a cycle; got {samples}, with "
                f"{per_cycle:.1f}"
            )
        records = records[..., :samples]
        # Crosstalk may reach the rail, and harms nothing.
        found = faults_of(records[..., int((GATE - MARGIN) * per_cycle) :])
        found = found if faults is None else np.where(faults == 0, found, faults)
        block = math.ceil(per_cycle / _MOST_SAMPLES_PER_CYCLE)
        if block > 1:
            records = records[..., : samples // block * block].reshape(
                *records.shape[:2], -1, block
            ) @ np.full(block, 1 / block, np.float32)
        filters, gain = _filters(records.shape[2], per_cycle / block, (block - 1) / 2 / per_cycle, self.count)
        filtered = (
            (records.reshape(-1, len(filters)) @ filters)
            .view(np.complex64)
            .reshape(*records.shape[:2], -1)[:, rows]
        )
        envelopes, quiet = filtered[..., : self.count], filtered[..., self.count :]
        power = power_of(quiet).mean(2) if quiet.size else _UNKNOWN_NOISE * power_of(envelopes).mean(2)
        if noise is not None:
            power = np.fmax(power, gain / block * noise[:, rows] ** 2)
        celsius = np.full(len(records), np.nan) if celsius is None else celsius
        return Waves(np.ascontiguousarray(envelopes), power, found[:, rows], celsius)


def power_of(envelopes: NDArray) -> NDArray:
    return np.square(envelopes.real) + np.square(envelopes.imag)


def as_real(envelopes: NDArray, per_cycle: int = 10) -> NDArray:
    """The band-passed signals themselves."""
    return (envelopes @ _modulation(envelopes.shape[-1], per_cycle)).real


@lru_cache(maxsize=4)
def _modulation(count: int, per_cycle: int) -> NDArray:
    times = np.arange(count * per_cycle // PER_CYCLE) / per_cycle
    return np.sinc(np.arange(count)[:, None] - PER_CYCLE * times) * np.exp(2j * np.pi * times)


@lru_cache(maxsize=4)
def _filters(samples: int, per_cycle: float, delay: float, count: int) -> tuple[NDArray[np.float32], float]:
    """A matrix from samples to the envelope and then the quiet band, and its gain in the power of white
    noise."""
    sampled, times = np.arange(samples)[:, None] / per_cycle + delay, np.arange(count) / PER_CYCLE
    bands = [(1.0, times)]
    if (quiet := min(_QUIET_BAND, per_cycle / 2 - WIDTH)) > 1.9:
        bands.append((quiet, times[(times >= GATE) & (times <= times[-1] - MARGIN)]))
    columns = []
    for centre, own in bands:
        window = np.exp(-2 * (np.pi * WIDTH * (sampled - own)) ** 2) * (
            2 * WIDTH * math.sqrt(2 * np.pi) / per_cycle
        )
        taps = window * np.exp(-2j * np.pi * centre * sampled)
        columns.append(taps - window * taps.sum(0) / window.sum(0))  # so that an offset gives nothing
    matrix = np.hstack(columns).astype(np.complex64)
    matrix[np.abs(matrix) < 1e-12] = 0  # subnormal numbers are slow
    return matrix.view(np.float32), float(power_of(matrix[:, count // 2]).sum())
