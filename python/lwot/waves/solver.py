"""Runs of a panel: one transducer sends the burst, and all of them listen."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline
from torch import Tensor

import lwot_ext
from lwot_ext import shell
from lwot_ext.shell import FIELDS, ORDER, POINTS

from ..errors import InputError
from ..nn.devices import Device, usable_device
from ..parts import Progress
from .laminate import Laminate
from .mesh import Discs, Mesh
from .panel import Panel

MOST_STEPS = 10**7
MOST_STIFFENING = 0.06  # a disc's polynomials dip below zero outside it; the step allows for this much
STEPS_PER_CYCLE = 64  # at least, for accuracy
READINGS_PER_CYCLE = 12  # at least, at the top of the band; a spline then gives any sampling rate
SPONGE_NEPERS = 2.7  # of the fastest wave, one way
MICROSTRAIN_FOR_A_NEWTON_PER_MM = 1e3

_NODE_STEPS_PER_CALL = {"cpu": 1e9, "cuda": 3e10}  # about a second, after which progress shows


class Run(NamedTuple):
    panel: Panel  # one of the solver's
    actuator: int  # from 0
    damage: tuple[float, ...] | None = None  # x and y in mm, and the severity


class Stretch(NamedTuple):
    """What some consecutive steps gave."""

    readings: Tensor  # (runs, readings, transducers)
    snapshots: Tensor  # (runs, snapshots, probes, 5)
    state: Tensor  # (runs, 2, 5, rows, columns), which the next stretch overwrites
    end: int  # steps since the start


class Solver:
    """The mesh and the stable step for a panel, and for `variants` of it such as coupons."""

    def __init__(
        self, panel: Panel, variants: Sequence[Panel] = (), device: Device = "cpu", mesh: Mesh | None = None
    ) -> None:
        self.panel, self.device, self.mesh = panel, usable_device(device), mesh or Mesh.choose(panel)
        variants, signal = variants or [panel], panel.signal
        self.step = min(1 / (STEPS_PER_CYCLE * signal.frequency_mhz), *map(self._stable_step, variants))
        self.stride = max(1, int(1 / (READINGS_PER_CYCLE * signal.top_mhz * self.step)))
        # Central differences, and damping that lags by half a step, both speed waves up. A kernel step that
        # is shorter than the clock's undoes that exactly at the burst's centre.
        half_angle = math.pi * signal.frequency_mhz * self.step
        stiffening = 1 + 2e6 * panel.damping_s * math.sin(half_angle) ** 2 / self.step
        self._kernel_step = self.step * math.sin(half_angle) / half_angle / math.sqrt(stiffening)
        if (steps := self.steps()) > MOST_STEPS:
            raise InputError(
                f"a record takes {steps:,} steps, and {MOST_STEPS:,} is the most: shorten signal.samples"
            )
        # In which every variant's discs fit.
        self._smallest = panel.varied(
            {key: min(v.value(key) for v in variants) for key in ("length_mm", "width_mm")}
        )

    def steps(self, duration: float | None = None, multiple: int | None = None) -> int:
        """Enough for a spline through the readings to cover `duration`, by default a record."""
        signal, multiple = self.panel.signal, multiple or self.stride
        duration = duration or signal.samples / signal.sampling_rate_mhz - signal.delay_us
        return multiple * math.ceil((duration / self.step + 4 * self.stride) / multiple)

    def bytes_per_run(self) -> int:
        transducers = len(self.panel.transducers.positions_mm)
        series = 2 * self.steps() + 8 * transducers * (
            self.steps() // self.stride + self.panel.signal.samples
        )
        return 4 * (50 * math.prod(self.mesh.nodes) + series)

    def signals(self, runs: Sequence[Run], progress: Progress | None = None) -> NDArray[np.float32]:
        """(runs, transducers, samples)."""
        stretches = self.advance(runs, self.steps(), progress=progress)
        return self.sampled(runs, torch.cat([stretch.readings for stretch in stretches], 1))

    def sampled(self, runs: Sequence[Run], readings: Tensor) -> NDArray[np.float32]:
        """The readings of whole runs, at the times of their samples."""
        times = np.arange(readings.shape[1]) * self.stride * self.step
        readings_of = readings.permute(1, 0, 2).cpu().numpy()
        signals = np.empty((len(runs), readings.shape[2], runs[0].panel.signal.samples), np.float32)
        firsts, panel_of = _distinct([id(run.panel) for run in runs])
        for number, first in enumerate(firsts):
            wanted, of_panel = runs[first].panel.signal.times().clip(0, times[-1]), panel_of == number
            signals[of_panel] = make_interp_spline(times, readings_of[:, of_panel], 5)(wanted).transpose(
                1, 2, 0
            )
        return signals

    def advance(
        self,
        runs: Sequence[Run],
        steps: int,
        probes: Tensor | None = None,
        snapshot_stride: int | None = None,
        progress: Progress | None = None,
        stops: Sequence[int] = (),
    ) -> Iterator[Stretch]:
        """`steps`, and `stops` at which a stretch must end, are multiples of both strides."""
        shells, unit = self.shells(runs), snapshot_stride or self.stride
        state = shells.gains.new_zeros(len(runs), 2, FIELDS, *self.mesh.nodes)
        work = _NODE_STEPS_PER_CALL.get(self.device.type, _NODE_STEPS_PER_CALL["cpu"])
        if probes is not None:
            work /= 8  # also keeps the snapshots of a stretch small
        length = unit * max(math.ceil(work / state[:, 0, 0].numel() / unit), 8)
        firsts, panel_of = _distinct([id(run.panel) for run in runs])
        for first, end in itertools.pairwise(sorted({*range(0, steps, length), *stops, steps})):
            times = np.arange(first, end) * self.step
            bursts = np.array([runs[own].panel.signal.burst(times) for own in firsts])
            drives = torch.from_numpy(bursts[panel_of]).to(state)
            counts = len(times) // self.stride, probes, len(times) // unit if snapshot_stride else 0
            yield Stretch(
                *lwot_ext.shell_advance_(state, shells, drives, self._kernel_step, *counts), state, end
            )
            if progress:
                progress(end / steps)

    def shells(self, runs: Sequence[Run]) -> lwot_ext.Shells:
        """The arguments of `lwot_ext.shell_advance_`."""
        panels = [id(run.panel) for run in runs]
        bodies = [(id(run.panel), run.damage) for run in runs]
        sections, corners, patches = self._for_each(
            runs, panels, lambda run: (self.section(run.panel), *self._transducers(run.panel))
        )
        areas, gains = self._for_each(runs, bodies, self._body)
        actuators = torch.tensor([run.actuator for run in runs], device=self.device)
        return lwot_ext.Shells(sections, areas, gains, corners, patches, actuators)

    def _for_each(
        self, runs: Sequence[Run], keys: Sequence[Hashable], make: Callable[[Run], tuple[Tensor, ...]]
    ) -> list[Tensor]:
        """The tensors that make(run) gives, stacked on the device. Runs with the same key share one call."""
        firsts, which = _distinct(keys)
        rows = [
            [
                own.to(self.device, torch.float32 if own.is_floating_point() else None)
                for own in make(runs[first])
            ]
            for first in firsts
        ]
        return [torch.stack([column[number] for number in which]) for column in zip(*rows, strict=True)]

    def section(self, panel: Panel) -> Tensor:
        (width, length), stiffness = self.mesh.sizes(panel), Laminate.of(panel).shell_stiffness()
        curvature = 1 / panel.radius_mm if panel.radius_mm else 0
        return lwot_ext.shell_section(
            torch.from_numpy(stiffness), curvature, length, width, 1e6 * panel.damping_s
        )

    def damage_block(self) -> tuple[int, int]:
        return self.mesh.block(self._smallest, self.panel.value("damage.diameter_mm"))

    def damage(self, panel: Panel, centres: NDArray) -> Discs:
        """What a severity of 1 takes from the areas, or adds to them as mass."""
        assert panel.damage
        diameter, whole = panel.damage.diameter_mm, self.mesh.point_areas(panel)
        firsts, areas = self.mesh.discs(panel, centres, diameter, self.damage_block())
        total = areas.sum((1, 2, 3, 4), keepdims=True)
        areas = areas.clip(-MOST_STIFFENING * whole if panel.damage.kind == "stiffness" else 0, whole)
        if panel.damage.kind == "mass":
            wanted = (
                1e3 * panel.damage.mass_g / Laminate.of(panel).inertias[0] if panel.damage.mass_g else total
            )
            areas *= wanted / areas.sum((1, 2, 3, 4), keepdims=True)
        return Discs(firsts, areas)

    def _body(self, run: Run) -> tuple[Tensor, Tensor]:
        """The areas that are stiff, and the gains."""
        panel, laminate = run.panel, Laminate.of(run.panel)
        stiff = torch.from_numpy(self.mesh.point_areas(panel)).repeat(*self.mesh.elements, 1, 1)
        masses = stiff.repeat(2, 1, 1, 1, 1)  # that translate, and that rotate
        if run.damage and panel.damage:
            [(row, column)], [areas] = self.damage(panel, np.array([run.damage[:2]]))
            changed, sign = (masses[0], 1) if panel.damage.kind == "mass" else (stiff, -1)
            block = changed[row : row + areas.shape[0], column : column + areas.shape[1]]
            block += torch.from_numpy(sign * run.damage[2] * areas)
        masses = shell.assemble(masses).numpy() * laminate.inertias[[0, -1], None, None]
        loss = self._sponge(panel, laminate) * self._kernel_step / 2
        gains = np.concatenate([[1 - loss], self._kernel_step / masses]) / (1 + loss)
        sides = {"bottom": gains[:, 0], "top": gains[:, -1], "left": gains[..., 0], "right": gains[..., -1]}
        for name, edge in panel.edges:
            if edge == "clamped":
                sides[name][:] = 0
        return stiff, torch.from_numpy(gains)

    def _sponge(self, panel: Panel, laminate: Laminate) -> NDArray:
        """The rate at which each node loses velocity. It grows with the square of the depth."""
        rates = []
        stiffness = laminate.shell_stiffness()
        for place, extent, counts, size, modulus in zip(
            self.mesh.coordinates(panel),
            (panel.width_mm, panel.length_mm),
            self.mesh.sponges,
            self.mesh.sizes(panel),
            (stiffness[1, 1], stiffness[0, 0]),
            strict=True,
        ):
            depth, speed = max(*counts, 1) * size, math.sqrt(modulus / laminate.inertias[0])
            beyond = np.maximum(-place, place - extent).clip(0) / depth
            rates.append(6 * SPONGE_NEPERS * speed / depth * beyond**2)
        return np.add.outer(*rates)

    def _transducers(self, panel: Panel) -> tuple[Tensor, Tensor]:
        """Their corners and patches. Each weighs the sum of the two strains of its face."""
        given, count = panel.transducers, len(panel.transducers.positions_mm)
        block = self.mesh.block(self._smallest, given.diameter_mm)
        firsts, areas = self.mesh.discs(panel, np.array(given.positions_mm), given.diameter_mm, block)
        heights = np.where(np.array(given.faces or ["top"] * count) == "top", 0.5, -0.5)
        stress = np.zeros((count, 8))
        stress[:, :2], stress[:, 3:5] = 1, heights[:, None] * Laminate.of(panel).thickness
        # Half of the scale goes to driving and half to sensing, so that one patch does both.
        scale = math.sqrt(MICROSTRAIN_FOR_A_NEWTON_PER_MM / (math.pi * given.diameter_mm**2 / 4))
        stress *= scale * np.array(given.couplings or [1] * count)[:, None]
        weighted = torch.from_numpy(np.einsum("tk,t...->tk...", stress, areas))
        return torch.from_numpy(ORDER * firsts), shell.assemble(
            shell.forces(weighted, self.section(panel)[None])
        )

    def _stable_step(self, panel: Panel) -> float:
        """No mesh has a higher frequency than one of its elements has alone."""
        section, areas = self.section(panel)[None], torch.from_numpy(self.mesh.point_areas(panel))
        masses = torch.from_numpy(Laminate.of(panel).inertias)[:, None, None] * areas
        units = torch.diag(masses.flatten() ** -0.5).view(-1, FIELDS, 1, 1, POINTS, POINTS)
        strains = shell.strains(units, section)
        stiffness = strains.flatten(1) @ (shell.stresses(strains, section) * areas).flatten(1).T
        omega = math.sqrt((1 + MOST_STIFFENING) * torch.linalg.eigvalsh(stiffness)[-1])
        ratio = 1e6 * panel.damping_s * omega / 2
        return 0.99 * 2 / omega * (math.hypot(1, ratio) - ratio)


def _distinct(keys: Sequence[Hashable]) -> tuple[list[int], NDArray]:
    """Where each distinct key first comes, and for every key, which of those it equals."""
    numbers: dict[Hashable, int] = {}
    which = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    return np.unique(which, return_index=True)[1].tolist(), which


def actuators_for(paths: NDArray) -> tuple[list[int], NDArray, NDArray]:
    """Few transducers whose runs give every path, since a path is the same both ways.

    Also returns, for each path, which of those runs gives it, and at which transducer.
    """
    actuators: list[int] = []
    run, sensor = np.full((2, len(paths)), -1)
    while (missing := run < 0).any():
        busiest = int(np.bincount(paths[missing].ravel()).argmax())
        given = missing & (paths == busiest).any(1)
        run[given], sensor[given] = len(actuators), paths[given].sum(1) - busiest
        actuators.append(busiest)
    return actuators, run, sensor
