"""Finds the panel whose simulated waves best match a record's.

A record is dozens of cycles long, so a few percent in a speed would lock a plain fit onto the wrong cycle.
Gauss-Newton therefore starts on the first arrivals, lengthens its window, and at first leaves each path's
phase free. A prior keeps what the record cannot tell near the file's value.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.interpolate import make_interp_spline

from ..errors import InputError
from ..nn.devices import Device
from ..parts import Progress
from ..waves import Panel
from ..waves.laminate import Laminate
from ..waves.solver import Run, Solver, actuators_for

# Standard deviations of the prior: of a logarithm, or in the key's own unit.
RELATIVE_DOUBT = {
    "e1_gpa": 0.1,
    "e2_gpa": 0.15,
    "g12_gpa": 0.15,
    "e_gpa": 0.1,
    "nu": 0.05,
    "thickness_mm": 0.05,
    "radius_mm": 0.3,
    "damping_s": 0.7,
}
SIZE_DOUBT_MM, POSITION_DOUBT_MM, DELAY_DOUBT_CYCLES, PHASE_DOUBT_DEG = 2.0, 1.5, 0.3, 90.0

MOST_ACTUATORS, MOST_CYCLES = 3, 60  # that are fitted; more would add time and little else
_SAMPLES_PER_CYCLE, _GROWTH, _NUDGE = 8, 1.45, 4e-3


class _Stage(NamedTuple):
    samples: int
    phases_are_free: bool


class WaveformFit:
    """The unknowns are in standard deviations of the prior: constants, then delay and phase, then
    positions."""

    def __init__(self, panel: Panel, record: NDArray, celsius: float, device: Device) -> None:
        self.panel, self.celsius, self.device = panel, celsius, device
        signal, paths = panel.signal, panel.transducers.path_indices()
        live = np.flatnonzero(np.ptp(record, axis=1) > 0)
        actuators, run_of, sensor_of = actuators_for(paths[live])
        used = run_of < MOST_ACTUATORS
        self.actuators, self.run_of, self.sensor_of = (
            actuators[:MOST_ACTUATORS],
            run_of[used],
            sensor_of[used],
        )
        self.paths, self.mesh = paths[live[used]], Solver(panel).mesh

        self.rate = _SAMPLES_PER_CYCLE * signal.frequency_mhz
        self.samples = int(
            min(signal.samples / signal.sampling_rate_mhz * self.rate, _SAMPLES_PER_CYCLE * MOST_CYCLES)
        )
        if not len(live) or self.samples < 1.5 * signal.burst_us * self.rate:
            raise InputError("the healthy record is flat on every path, or ends too soon after the burst")
        self.measured = self._resampled(record[live[used]])

        self.doubts = {key: doubt for name, doubt in RELATIVE_DOUBT.items() if (key := panel.key_of(name))}
        self.relative = set(self.doubts)
        self.doubts |= dict.fromkeys(("length_mm", "width_mm"), SIZE_DOUBT_MM)
        self.constants = len(self.doubts)
        self.doubts["signal.delay_us"] = DELAY_DOUBT_CYCLES / signal.frequency_mhz
        self.doubts["signal.phase_deg"] = PHASE_DOUBT_DEG
        self.keys = [*self.doubts, "transducers.positions_mm"]

    def run(self, progress: Progress | None) -> tuple[Panel, NDArray, float]:
        """The fitted panel, the gain of each of `paths`, and the mean correlation."""
        unknowns = np.zeros(len(self.doubts) + 2 * len(self.panel.transducers.positions_mm))
        stages, done = self._stages(), 0
        for stage in stages:
            if not stage.phases_are_free:
                # A path's sign stays free, so the common phase is known only to half a turn.
                gains = self._gains(self._waves([self._panel(unknowns)], stage)[0], True)
                unknowns[self.constants + 1] += (
                    np.angle((gains**2 / np.abs(gains) ** 2).sum(), deg=True) / 2 / PHASE_DOUBT_DEG
                )
            for _ in range(4):
                unknowns, settled = self._improve(unknowns, stage)
                if settled:
                    break
            done += stage.samples
            if progress:
                progress(done / sum(own.samples for own in stages))
        panel = self._panel(unknowns)
        waves = self._waves([panel], stages[-1])[0]
        correlation = np.sqrt(1 - np.square(self._residual(waves, False)).sum((0, 2)).clip(0, 1)).mean()
        return panel, self._gains(waves, False), float(correlation)

    def _stages(self) -> list[_Stage]:
        laminate, positions = Laminate.of(self.panel), np.array(self.panel.transducers.positions_mm)
        speed = math.sqrt(np.diag(laminate.shell_stiffness())[:2].min() / laminate.inertias[0])
        longest = np.linalg.norm(np.subtract(*positions[self.paths.T]), axis=1).max()
        windows = [
            (max(longest / speed, self.panel.signal.burst_us) + self.panel.signal.burst_us) * self.rate
        ]
        while windows[-1] * _GROWTH < self.samples:
            windows.append(windows[-1] * _GROWTH)
        return [
            *(_Stage(min(int(window), self.samples), True) for window in windows),
            _Stage(self.samples, False),
        ]

    def _improve(self, unknowns: NDArray, stage: _Stage) -> tuple[NDArray, bool]:
        """A few damped steps on one Jacobian. It has settled if that Jacobian still holds where they end."""
        waves, nudged = self._nudged_waves(unknowns, stage)
        residual = self._residual(waves, stage.phases_are_free).ravel()
        jacobian = (
            np.array([self._residual(own, stage.phases_are_free).ravel() - residual for own in nudged]).T
            / _NUDGE
        )
        # About one independent value for each path and burst length, whose noise is the misfit that is left.
        values = 2 * stage.samples / (self.rate * self.panel.signal.burst_us) * len(self.paths)

        def cost(own: NDArray, own_residual: NDArray) -> float:
            return values * math.log(own_residual @ own_residual + 1e-4 * len(self.paths)) + own @ own

        first, damping = cost(unknowns, residual), 1.0
        for _ in range(5):
            weight = values / (residual @ residual + 1e-4 * len(self.paths))
            normal = weight * jacobian.T @ jacobian + damping * np.eye(len(unknowns))
            trial = (unknowns - np.linalg.solve(normal, weight * jacobian.T @ residual + unknowns)).clip(
                -4, 4
            )
            own = self._residual(self._waves([self._panel(trial)], stage)[0], stage.phases_are_free).ravel()
            gained = cost(unknowns, residual) - cost(trial, own)
            if gained > 0:
                unknowns, residual = trial, own
            else:
                damping *= 8
            if abs(gained) < 0.03 * values:
                break
        moved = np.linalg.norm(residual - self._residual(waves, stage.phases_are_free).ravel())
        return unknowns, moved**2 < 0.1 * len(self.paths) or first == cost(unknowns, residual)

    def _panel(self, unknowns: NDArray) -> Panel:
        values = {}
        for (key, doubt), unknown in zip(self.doubts.items(), unknowns.tolist(), strict=False):
            value = self.panel.value(key)
            values[key] = (
                value * math.exp(doubt * unknown) if key in self.relative else value + doubt * unknown
            )
        shifts = POSITION_DOUBT_MM * unknowns[len(self.doubts) :].reshape(-1, 2)
        return self.panel.varied(
            values | {self.keys[-1]: (self.panel.transducers.positions_mm + shifts).tolist()}
        )

    def _signals(self, panels: list[Panel], actuators: list[list[int]], stage: _Stage) -> NDArray:
        """Analytic, (runs, transducers, samples). They run on for a cycle, since a cut bends the
        transform."""
        window = {"signal.sampling_rate_mhz": self.rate, "signal.samples": stage.samples + _SAMPLES_PER_CYCLE}
        panels = [panel.at(self.celsius).varied(window) for panel in panels]
        solver = Solver(panels[0], panels, self.device, self.mesh)
        signals = solver.signals(
            [Run(panel, own) for panel, all_ in zip(panels, actuators, strict=True) for own in all_]
        )
        return self._in_band(signals, self.rate)[..., : stage.samples]

    def _waves(self, panels: list[Panel], stage: _Stage) -> NDArray:
        signals = self._signals(panels, [self.actuators] * len(panels), stage)
        return signals.reshape(len(panels), len(self.actuators), *signals.shape[1:])[
            :, self.run_of, self.sensor_of
        ]

    def _nudged_waves(self, unknowns: NDArray, stage: _Stage) -> tuple[NDArray, list[NDArray]]:
        """The waves, and the waves with each unknown in turn raised by _NUDGE."""
        panels = [
            self._panel(unknowns + _NUDGE * np.eye(len(unknowns) + 1)[index - 1, :-1])
            for index in range(self.constants + 1)
        ]
        # Each transducer gets two nudged doubles, which listen for free.
        count, senders = len(self.panel.transducers.positions_mm), len(self.actuators)
        positions = (
            np.array(panels[0].transducers.positions_mm) + _NUDGE * POSITION_DOUBT_MM * np.eye(3)[:, None, 1:]
        )
        doubled = {"transducers.positions_mm": positions.reshape(-1, 2).tolist()}
        for key in ("transducers.faces", "transducers.couplings"):
            doubled[key] = self.panel.value(key) and self.panel.value(key) * 3
        with_doubles = [actuator + count * copy for copy in range(3) for actuator in self.actuators]
        signals = self._signals(
            [panel.varied(doubled) for panel in panels],
            [with_doubles] + [self.actuators] * self.constants,
            stage,
        )
        waves, *moved_senders = signals.reshape(-1, senders, *signals.shape[1:])[
            :, self.run_of, self.sensor_of
        ]
        nudged = moved_senders[2:]
        nudged.append(waves - _NUDGE * self.doubts["signal.delay_us"] * self._slope(waves))
        nudged.append(waves * np.exp(1j * _NUDGE * math.radians(PHASE_DOUBT_DEG)))
        sender_of = np.take(self.actuators, self.run_of)
        for transducer in range(count):
            for axis in range(2):
                sent = moved_senders[axis] - waves
                heard = signals[self.run_of, self.sensor_of + count * (axis + 1)] - waves
                nudged.append(
                    waves
                    + sent * (sender_of == transducer)[:, None]
                    + heard * (self.sensor_of == transducer)[:, None]
                )
        return waves, nudged

    def _slope(self, waves: NDArray) -> NDArray:
        times = np.arange(waves.shape[1]) / self.rate
        return make_interp_spline(times, waves, 5, axis=1)(times, 1)

    def _in_band(self, signals: NDArray, rate: float) -> NDArray:
        """Analytic signals without what lies outside the burst's band, or comes while it is being sent."""
        signal, count = self.panel.signal, signals.shape[-1]
        after_burst = ((np.arange(count) / rate - signal.burst_us) * signal.frequency_mhz).clip(0, 1)
        size = fft.next_fast_len(2 * count)
        offset = (fft.fftfreq(size, 1 / rate) - signal.frequency_mhz) / (
            signal.top_mhz - signal.frequency_mhz
        )
        band = np.exp(-(offset**4)) * (fft.fftfreq(size) > 0)
        return fft.ifft(fft.fft(signals * np.sin(np.pi / 2 * after_burst) ** 2, size) * band)[..., :count]

    def _resampled(self, record: NDArray) -> NDArray:
        rate = self.panel.signal.sampling_rate_mhz
        record = record[:, : math.ceil((self.samples + 2 * _SAMPLES_PER_CYCLE) / self.rate * rate)]
        times, carrier = np.arange(record.shape[1]) / rate, 2j * np.pi * self.panel.signal.frequency_mhz
        slow = self._in_band(record - np.median(record, 1, keepdims=True), rate) * np.exp(-carrier * times)
        wanted = np.arange(self.samples) / self.rate
        return make_interp_spline(times, slow, 5, axis=1)(wanted.clip(0, times[-1])) * np.exp(
            carrier * wanted
        )

    def _gains(self, waves: NDArray, phases_are_free: bool) -> NDArray:
        gains = (waves.conj() * self.measured[:, : waves.shape[1]]).sum(1) / np.square(np.abs(waves)).sum(1)
        return gains if phases_are_free else gains.real

    def _residual(self, waves: NDArray, phases_are_free: bool) -> NDArray:
        """(2, paths, samples): real and imaginary, over each measured path's norm, with the best gains."""
        measured = self.measured[:, : waves.shape[1]]
        misfit = measured - self._gains(waves, phases_are_free)[:, None] * waves
        return np.array([misfit.real, misfit.imag]) / np.linalg.norm(measured, axis=1, keepdims=True)
