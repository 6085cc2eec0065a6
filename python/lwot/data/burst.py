"""The length of the burst, where a data set does not state it. Crosstalk lasts as long."""

import numpy as np
from numpy.typing import NDArray

USUAL_CYCLES = 5.0  # and the least that is taken from a measurement
RINGING = 1.0  # cycles by which crosstalk may outlast the burst

_CYCLES_READ = 128
# Of a Hann burst, over its length: when its envelope is down to a fifth, and its autocorrelation to a half.
_FIFTH_AT, _HALF_AT = 0.852, 0.347


def measured_cycles(record: NDArray, per_cycle: float) -> float:
    """From one record's paths, (paths, samples).

    Neither the first wave packet nor the waves' autocorrelation can be shorter than the burst. Echoes
    lengthen the one and resonance the other, so the shorter is taken.
    """
    record = record[np.ptp(record, axis=1) > 0, : int(_CYCLES_READ * per_cycle)]
    if not len(record):
        return USUAL_CYCLES
    samples = record.shape[1]
    spectra = np.fft.fft(record - record.mean(1, keepdims=True, dtype=np.float64), 2 * samples)
    spectra *= np.exp(-(((np.fft.fftfreq(2 * samples) * per_cycle - 1) / 0.6) ** 4))
    spectra /= np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-300

    envelope = np.linalg.norm(np.fft.ifft(spectra)[:, :samples], axis=0)
    highest = np.maximum.accumulate(envelope)
    packet_ends = (envelope < highest / 5) & (highest > highest[-1] / 10)
    correlation = np.abs(np.fft.ifft(np.square(np.abs(spectra)).sum(0))[:samples])
    lengths = _first(packet_ends) / _FIFTH_AT, _first(correlation < correlation[0] / 2) / _HALF_AT
    return max(USUAL_CYCLES, round(min(lengths) / per_cycle, 1))


def _first(flags: NDArray) -> int:
    return int(flags.argmax()) if flags.any() else len(flags)
