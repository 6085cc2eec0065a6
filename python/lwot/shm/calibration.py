"""Fits a panel file's uncertain constants to a measured healthy record."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..data import Dataset
from ..errors import InputError
from ..files import FilePath
from ..nn.devices import Device
from ..parts import Progress, share_of
from ..waves import Panel, load_panel, make_panel, simulate
from ..waves.panel import REFERENCE_CELSIUS, Scatter
from .indexes import structural_index
from .waveform_fit import POSITION_DOUBT_MM, WaveformFit

GOOD_CORRELATION = 0.8


@dataclass(frozen=True)
class FittedPanel:
    panel: Panel
    correlation: float  # of the fitted and the measured waves, as a mean over the paths
    changes: dict[str, tuple]  # for each dotted key, its value before and after

    @property
    def fits(self) -> bool:
        return self.correlation >= GOOD_CORRELATION


@dataclass(frozen=True)
class Calibration(FittedPanel):
    index_before: float  # the Structural Index between the panel's simulation and the record
    index_after: float


def calibrate(
    panel: Panel | FilePath,
    data: Dataset,
    baseline: int = 0,
    *,
    device: Device = "cpu",
    progress: Progress | None = None,
) -> Calibration:
    """Fits to one of the data's baselines. The result also takes the data's paths, rate and length."""
    given = panel if isinstance(panel, Panel) else load_panel(panel)
    fitted = fit_panel(given, data, baseline, device, share_of(progress, 0, 0.9))
    record, celsius = _baseline_of(data, baseline)
    live = np.ptp(record, axis=1) > 0
    measured = Dataset(record[None, live], record[live], data.paths[live], data.sampling_rate)
    plain = {
        "scatter": Scatter(),
        "temperature": None,
        "signal.snr_db": None,
        "transducers.paths": (measured.paths + 1).tolist(),
    }
    before, after = (
        structural_index(simulate(own.at(celsius).varied(plain), 0, healthy=1, device=device), measured)
        for own in (_recorded_like(given, data), fitted.panel)
    )
    return Calibration(fitted.panel, fitted.correlation, fitted.changes, before, after)


def fit_panel(
    panel: Panel, data: Dataset, baseline: int, device: Device, progress: Progress | None
) -> FittedPanel:
    """As `calibrate`, without the two indexes, which each take a run from every transducer."""
    record, celsius = _baseline_of(data, baseline)
    fit = WaveformFit(_recorded_like(panel, data), record, celsius, device)
    fitted, gains, correlation = fit.run(progress)
    fitted = _rounded(_with_gains(fitted, fit.paths, gains), list(fit.doubts))
    changes = {key: (panel.value(key), fitted.value(key)) for key in (*fit.keys, "transducers.couplings")}
    return FittedPanel(fitted, correlation, changes)


def _baseline_of(data: Dataset, baseline: int) -> tuple[NDArray, float]:
    """The record, and its temperature."""
    baselines, temperatures = data.required_baselines(), data.baseline_temperatures
    if not 0 <= baseline < len(baselines):
        raise InputError(f"expected a baseline from 0 to {len(baselines) - 1}, got {baseline}")
    celsius = np.nan if temperatures is None else float(temperatures[baseline])
    return np.asarray(baselines[baseline], np.float64), celsius if np.isfinite(celsius) else REFERENCE_CELSIUS


def _recorded_like(panel: Panel, data: Dataset) -> Panel:
    positions = np.array(panel.transducers.positions_mm)
    if data.paths.max() >= len(positions):
        raise InputError(
            f"the data uses {data.paths.max() + 1} transducers, and the panel has {len(positions)}"
        )
    if data.frequency and abs(data.frequency / 1e3 / panel.signal.frequency_khz - 1) > 0.01:
        raise InputError(
            f"the data's burst is {data.frequency / 1e3:g} kHz, and the panel's "
            f"{panel.signal.frequency_khz:g} kHz"
        )
    for number, (own, stored) in enumerate(
        zip(positions, [] if data.transducers is None else 1e3 * data.transducers, strict=False), 1
    ):
        if np.linalg.norm(own - stored) > panel.transducers.diameter_mm + 5 * POSITION_DOUBT_MM:
            raise InputError(
                f"transducer {number} is at {stored.round(1).tolist()} mm in the data, and at "
                f"{own.tolist()} mm "
                "in the panel: are they the same structure, numbered alike?"
            )
    changes = {"signal.sampling_rate_mhz": data.sampling_rate / 1e6, "signal.samples": data.signals.shape[2]}
    if not np.array_equal(data.paths, panel.transducers.path_indices()):
        changes["transducers.paths"] = tuple(map(tuple, (data.paths + 1).tolist()))
    return make_panel(panel.varied(changes).model_dump())


def _with_gains(panel: Panel, paths: NDArray, gains: NDArray) -> Panel:
    """Shares the paths' gains out among their transducers. Only ratios count."""
    count = len(panel.transducers.positions_mm)
    ends, sizes = np.eye(count)[paths].sum(1), np.log(np.abs(gains) + 1e-30)
    strengths = np.exp(np.linalg.lstsq(ends, sizes - sizes.mean(), rcond=None)[0]).clip(0.1, 10)
    votes = np.zeros((count, count))
    np.add.at(votes, tuple(paths.T), np.sign(gains))
    # The extreme eigenvectors split the transducers by polarity, without and with a sign common to all paths.
    vectors = np.linalg.eigh(votes + votes.T)[1]
    options = [
        (common, np.where(vectors[:, column] * np.sign(vectors[:, column]).sum() < 0, -1, 1))
        for common, column in ((1, -1), (-1, 0))
    ]
    options += [(1, np.where(vectors[:, -1] < 0, -1, 1))]
    common, signs = max(options, key=lambda own: (own[0] * own[1] @ votes @ own[1], own[1].sum()))
    phase = panel.signal.phase_deg + (0 if common > 0 else 180)
    couplings = strengths * signs * (panel.transducers.couplings or 1)
    return panel.varied(
        {"signal.phase_deg": (phase + 180) % 360 - 180, "transducers.couplings": couplings.round(3).tolist()}
    )


def _rounded(panel: Panel, keys: list[str]) -> Panel:
    """To what a file should show, and with all on the panel although its edges have moved."""
    panel = panel.varied({key: float(f"{panel.value(key):.5g}") for key in keys})
    radius, size = panel.transducers.diameter_mm / 2, np.array([panel.length_mm, panel.width_mm])
    values = {
        "transducers.positions_mm": np.round(panel.transducers.positions_mm, 2)
        .clip(radius, size - radius)
        .tolist()
    }
    for key, highest in (("x_mm", size[0]), ("y_mm", size[1]), ("cases", [*size, 1])):
        if given := getattr(panel.damage, key, None):
            values[f"damage.{key}"] = np.minimum(given, highest).tolist()
    return make_panel(panel.varied(values).model_dump(warnings=False))
