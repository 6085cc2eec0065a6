"""The first-order twin: one healthy run for each transducer, then any damage by reciprocity.

In the Laplace domain, a small loss of stiffness scatters from transducer i to j the wave
    severity * integral over the damage of strain_i(s) . stress_j(s) / burst(s),
and a small mass likewise -s² u_i . u_j. The burst's zeros lie on the imaginary axis, so s is kept to its
right.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import lwot_ext
from lwot_ext.shell import FIELDS, ORDER, POINTS, by_element

from ..parts import Progress
from .laminate import Laminate
from .panel import Panel
from .solver import Run, Solver

BAND = 3.0  # either side of the centre, in units of frequency / cycles; the burst's main lobe ends at 2
DECAY = 5.0  # nepers over a run, which also keeps its end from wrapping onto its start
# A soft inclusion strains more than the panel around it, by about 1 / (1 - this * severity).
SOFTENING = 0.6

_CASES_AT_ONCE = 1024


class FirstOrderTwin:
    def __init__(self, solver: Solver) -> None:
        self.solver, signal = solver, solver.panel.signal
        centre, unit = signal.frequency_mhz, 1 / signal.burst_us
        low, high = max(0, centre - BAND * unit), centre + BAND * unit
        self.stride = solver.stride * max(1, int(1 / ((2 * high + unit) * solver.stride * solver.step)))
        # The fields fade out after the record's end, since a sharp cut would spread over the band.
        fade = signal.burst_us
        self.steps = solver.steps(signal.times()[-1] + fade, self.stride)
        period = self.steps * solver.step
        frequencies = (np.arange(math.floor(low * period), math.ceil(high * period)) + 0.5) / period
        self.laplace = DECAY / period + 2j * np.pi * frequencies

        times = np.arange(0, self.steps, self.stride) * solver.step
        weights = _fade((period - times) / fade) * self.stride * solver.step
        self._transform = self._as_real(weights[:, None] * np.exp(-np.outer(times, self.laplace)))
        self._band = 2 / period * _fade((BAND - np.abs(frequencies - centre) / unit) / 0.5)
        self._sending, self._ends = np.unique(solver.panel.transducers.path_indices(), return_inverse=True)
        self._bytes_per_node = 4 * FIELDS * self.runs * self._transform.shape[1]

    @property
    def runs(self) -> int:
        return len(self._sending)

    def fixed_bytes(self) -> int:
        """For the transform back to time, and a stretch of snapshots."""
        snapshots = 4 * FIELDS * 16 * self.runs * math.prod(self.solver.mesh.nodes)
        return 64 * len(self.laplace) * self.solver.panel.signal.samples + snapshots

    def bytes_for(self, cases: int) -> int:
        """For the fields under this many cases."""
        under_one = math.prod(ORDER * count + 1 for count in self.solver.damage_block())
        return min(cases * under_one, math.prod(self.solver.mesh.nodes)) * self._bytes_per_node

    def strips(self, cases: NDArray, room: float) -> list[NDArray]:
        """The cases' numbers, in as few groups as have fields that fit in `room` bytes: usually one."""
        if self.bytes_for(len(cases)) <= room:
            return [np.arange(len(cases))]
        solver = self.solver
        elements = room / self._bytes_per_node / solver.mesh.nodes[0] / ORDER - solver.damage_block()[1] - 1
        strip_of = cases[:, 0] // (max(elements, 1) * solver.mesh.sizes(solver.panel)[1])
        return [np.flatnonzero(strip_of == strip) for strip in np.unique(strip_of)]

    def signals(self, panel: Panel, cases: NDArray, progress: Progress | None = None) -> NDArray[np.float32]:
        """(1 + cases, paths, samples): healthy, then with each damage (x and y in mm, severity)."""
        solver, paths = self.solver, panel.transducers.path_indices()
        batches = [cases[first : first + _CASES_AT_ONCE] for first in range(0, len(cases), _CASES_AT_ONCE)]
        wanted = torch.zeros(math.prod(solver.mesh.nodes), dtype=torch.bool)
        for batch in batches:
            nodes, areas = self._points(panel, batch)
            wanted[nodes[areas.flatten(2).any(2)]] = True
        place_of = wanted.cumsum(0) - 1
        healthy, spectra = self._fields(panel, wanted.nonzero()[:, 0].to(solver.device), progress)

        ends = self._ends.reshape(-1, 2)
        pairs, pair_of = np.unique(np.sort(ends), axis=0, return_inverse=True)
        signals = np.empty((1 + len(cases), len(paths), panel.signal.samples), np.float32)
        signals[:] = healthy[ends[:, 0], paths[:, 1]]
        inertial, to_time = bool(panel.damage and panel.damage.kind == "mass"), self._to_time(panel)
        for index, batch in enumerate(batches):
            nodes, areas = self._points(panel, batch)
            strengths = torch.from_numpy(batch[:, 2] / (1 if inertial else 1 - SOFTENING * batch[:, 2]))
            overlaps = lwot_ext.shell_overlap(
                spectra,
                solver.section(panel).to(spectra),
                place_of[nodes].to(solver.device),
                (areas * strengths[:, None, None, None]).to(spectra),
                torch.from_numpy(pairs).to(solver.device),
                inertial,
            )
            scattered = (overlaps.flatten(2) @ to_time).cpu().numpy()
            signals[1 + index * _CASES_AT_ONCE :][: len(batch)] += scattered[:, pair_of.ravel()]
        return signals

    def _points(self, panel: Panel, cases: NDArray) -> tuple[Tensor, Tensor]:
        """The nodes and the areas of each case's elements, (cases, elements, 6, 6)."""
        firsts, areas = self.solver.damage(panel, cases[:, :2])
        columns, (down, across) = self.solver.mesh.nodes[1], areas.shape[1:3]
        block = torch.arange(ORDER * down + 1)[:, None] * columns + torch.arange(ORDER * across + 1)
        corners = torch.from_numpy(ORDER * firsts @ [columns, 1])
        nodes = corners[:, None, None, None] + by_element(block).reshape(-1, POINTS, POINTS)
        return nodes, torch.from_numpy(areas).flatten(1, 2)

    def _fields(self, panel: Panel, probes: Tensor, progress: Progress | None) -> tuple[NDArray, Tensor]:
        """What each sender's run gives at the transducers, and its spectra at the probes."""
        runs = [Run(panel, actuator) for actuator in self._sending]
        spectra = self._transform.new_zeros(len(runs), len(probes) * FIELDS, self._transform.shape[1])
        readings, done = [], 0
        for stretch in self.solver.advance(runs, self.steps, probes, self.stride, progress):
            count = stretch.snapshots.shape[1]
            for own, snapshots in zip(spectra, stretch.snapshots, strict=True):
                own.addmm_(snapshots.flatten(1).T, self._transform[done : done + count])
            readings.append(stretch.readings)
            done += count
        return self.solver.sampled(runs, torch.cat(readings, 1)), spectra.view(
            len(runs), -1, FIELDS, 2, len(self.laplace)
        )

    def _to_time(self, panel: Panel) -> Tensor:
        """From an overlap's real and imaginary parts to a record's samples."""
        signal, s = panel.signal, self.laplace
        during = np.arange(0, signal.burst_us, self.solver.step)
        burst = self.solver.step * signal.burst(during) @ np.exp(-np.outer(during, s))
        if panel.damage and panel.damage.kind == "mass":
            law = -Laminate.of(panel).inertias[0] * s**2
        else:
            law = 1 + 1e6 * panel.damping_s * s
        times = signal.times()
        waves = (times > 0)[:, None] * np.exp(np.outer(times.clip(0), s)) * (self._band * law / burst)
        return self._as_real(waves.conj()).T

    def _as_real(self, matrix: NDArray) -> Tensor:
        return torch.from_numpy(np.hstack([matrix.real, matrix.imag])).to(self.solver.device, torch.float32)


def _fade(distance: NDArray) -> NDArray:
    """Rises smoothly from 0 at 0 to 1 at 1."""
    return np.sin(np.pi / 2 * distance.clip(0, 1)) ** 2
