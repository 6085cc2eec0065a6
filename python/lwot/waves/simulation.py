"""From a panel file to a data set."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

import lwot

from ..data import Dataset
from ..errors import DivergenceError, InputError
from ..files import FilePath
from ..memory import check_memory, total_memory
from ..nn.devices import Device
from ..parts import Part, Progress, Runner
from .first_order import FirstOrderTwin
from .panel import Panel
from .panel_file import load_panel
from .solver import Run, Solver, actuators_for
from .specimens import Specimens, State, draw_specimens

DEFAULT_CASES, MOST_RECORDS = 100, 10**6

# A part is what an interruption can lose: a few seconds of runs, or the fields that fit this share of memory.
_NODE_STEPS_IN_A_PART = {"cpu": 4e9, "cuda": 1e10}
_SHARE_FOR_FIELDS = 0.4
_MOST_RUNS_IN_A_PART = 64

Experiment = tuple[State, int | None]  # a specimen, and which damage it has


def simulate(
    panel: Panel | FilePath,
    cases: int | None = None,
    *,
    healthy: int = 0,
    first_order: bool = False,
    seed: int = 0,
    device: Device = "cpu",
    checkpoint: FilePath | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """Simulated records: `cases` damaged ones, then `healthy` ones.

    The folder `checkpoint` keeps finished parts, so that the same call goes on after an interruption.
    `scheduler` is the address of a Dask cluster's.
    """
    panel = panel if isinstance(panel, Panel) else load_panel(panel)
    cases, healthy = _counts(panel, cases, healthy, seed)
    paths, signal, records = panel.transducers.path_indices(), panel.signal, cases + healthy
    solver = Solver(panel, device=device)
    _check_memory(solver, records, first_order and cases > 0)
    specimens = draw_specimens(panel, cases, healthy, first_order, seed)
    solver = Solver(panel, list(specimens.panels.values()), device, solver.mesh)

    signals = np.empty((records, len(paths), signal.samples), np.float32)
    baselines = np.empty((len(specimens.baselines), *signals.shape[1:]), np.float32)
    places: dict[Experiment, list[NDArray]] = defaultdict(list)
    for index, state in enumerate(specimens.records):
        places[state, index if index < cases else None].append(signals[index])
    for state, baseline in zip(specimens.baselines, baselines, strict=True):
        places[state, None].append(baseline)

    plan = list(_first_order_parts(solver, specimens)) if first_order else []
    planned = {experiment for experiments, _ in plan for experiment in experiments}
    plan += _full_parts(solver, specimens, [experiment for experiment in places if experiment not in planned])
    for number, result in Runner(checkpoint, scheduler).results([part for _, part in plan], progress):
        if not np.isfinite(result).all():
            raise DivergenceError("the solver's signals are not finite")
        for experiment, record in zip(plan[number][0], result, strict=True):
            for place in places.get(experiment, ()):
                place[:] = record
    if signal.snr_db is not None:
        _add_noise(signals, baselines, signal.snr_db, np.random.default_rng([seed, 3]))
    return _as_dataset(panel, specimens, signals, baselines)


def records_of(
    solver: Solver,
    specimens: Sequence[tuple[Panel, tuple[float, ...] | None]],
    progress: Progress | None = None,
) -> NDArray[np.float32]:
    """(specimens, paths, samples), for panels and their damage, by the full solver."""
    actuators, run_of, sensor_of = actuators_for(solver.panel.transducers.path_indices())
    runs = [Run(panel, actuator, damage) for panel, damage in specimens for actuator in actuators]
    signals = solver.signals(runs, progress)
    return signals.reshape(len(specimens), len(actuators), *signals.shape[1:])[:, run_of, sensor_of]


def _counts(panel: Panel, cases: int | None, healthy: int, seed: int) -> tuple[int, int]:
    listed = len(panel.damage.cases or ()) if panel.damage else 0
    if cases is None:
        cases = (listed or DEFAULT_CASES) if panel.damage else 0
        healthy = healthy or int(not cases)
    if min(cases, healthy, seed) < 0 or not 0 < cases + healthy <= MOST_RECORDS:
        raise InputError(
            f"expected 1 to {MOST_RECORDS:,} records and a seed of 0 or more, "
            f"got {cases:,} cases, {healthy:,} healthy records and the seed {seed}"
        )
    if cases and not panel.damage:
        raise InputError(f"{cases} damage cases were asked for, but the panel has no [damage] table")
    if 0 < listed < cases:
        raise InputError(f"{cases} damage cases were asked for, but damage.cases lists {listed}")
    return cases, healthy


def _check_memory(solver: Solver, records: int, first_order: bool) -> None:
    panel = solver.panel
    paths = panel.transducers.path_indices()
    # The records, their baselines where coupons differ, and a first-order part on its way into them.
    copies = 1 + bool(panel.scatter.spreads()) + first_order
    of_records = 4 * copies * records * len(paths) * panel.signal.samples
    of_solver: float = solver.bytes_per_run() * max(len(np.unique(paths)), _runs_in_a_part(solver))
    if first_order:
        twin = FirstOrderTwin(solver)
        of_solver += twin.fixed_bytes() + min(twin.bytes_for(records), _room_for_fields(solver))
    work = f"simulating {records:,} records on {math.prod(solver.mesh.nodes):,} nodes"
    advice = "ask for fewer records, paths or samples, or a smaller panel"
    if solver.device.type == "cuda":
        check_memory(of_solver, f"on the GPU, {work}", advice, torch.cuda.mem_get_info(solver.device)[0])
    check_memory(of_records + of_solver * (solver.device.type != "cuda"), work, advice)


def _runs_in_a_part(solver: Solver) -> int:
    work = _NODE_STEPS_IN_A_PART.get(solver.device.type, _NODE_STEPS_IN_A_PART["cpu"])
    return int(np.clip(work / math.prod(solver.mesh.nodes) / solver.steps(), 1, _MOST_RUNS_IN_A_PART))


def _room_for_fields(solver: Solver) -> float:
    on_gpu = solver.device.type == "cuda"
    return _SHARE_FOR_FIELDS * (torch.cuda.mem_get_info(solver.device)[1] if on_gpu else total_memory())


def _identity(solver: Solver, *work: object) -> str:
    return repr((lwot.__version__, solver.mesh, f"{solver.step:.9g}", *work))


def _full_parts(
    solver: Solver, specimens: Specimens, experiments: list[Experiment]
) -> Iterator[tuple[list[Experiment], Part]]:
    runs_each = len(actuators_for(solver.panel.transducers.path_indices())[0])
    size = max(1, _runs_in_a_part(solver) // runs_each)
    for first in range(0, len(experiments), size):
        own = experiments[first : first + size]
        work = [
            (specimens.panels[state], None if case is None else tuple(specimens.damage[case].tolist()))
            for state, case in own
        ]
        yield own, Part(partial(records_of, solver, work), runs_each * len(own), _identity(solver, work))


def _first_order_parts(solver: Solver, specimens: Specimens) -> Iterator[tuple[list[Experiment], Part]]:
    twin, cases_of = FirstOrderTwin(solver), defaultdict(list)
    for case, state in enumerate(specimens.records[: len(specimens.damage)]):
        cases_of[state].append(case)
    for state, cases in cases_of.items():
        panel = specimens.panels[state]
        for strip in twin.strips(specimens.damage[cases], _room_for_fields(solver)):
            own = np.take(cases, strip)
            damage = specimens.damage[own]
            identity = _identity(solver, "first order", panel, damage.tolist())
            experiments: list[Experiment] = [(state, case) for case in (None, *own.tolist())]
            yield experiments, Part(partial(twin.signals, panel, damage), twin.runs, identity)


def _add_noise(signals: NDArray, baselines: NDArray, snr_db: float, random: np.random.Generator) -> None:
    """White, and relative to the RMS of each path's baseline."""
    levels = np.array([np.sqrt(np.square(baseline).mean(1, keepdims=True)) for baseline in baselines])
    for records in (signals, baselines):
        for index, record in enumerate(records):
            noise = random.standard_normal(record.shape, np.float32)
            record += 10 ** (-snr_db / 20) * levels[index % len(levels)] * noise


def _as_dataset(panel: Panel, specimens: Specimens, signals: NDArray, baselines: NDArray) -> Dataset:
    optional: dict = {}
    if panel.damage:
        to_metres = np.array([1e-3, 1e-3, 1])
        labels = np.full((len(signals), 3), np.nan)
        labels[: len(specimens.damage)] = specimens.damage * to_metres
        ranges = panel.damage.ranges() * to_metres[:, None]
        optional |= {"labels": labels, "label_names": ("x", "y", "severity"), "label_ranges": ranges}
    if panel.temperature:
        optional["temperatures"] = [state.celsius for state in specimens.records]
        optional["baseline_temperatures"] = [state.celsius for state in specimens.baselines]
    return Dataset(
        signals,
        baselines,
        panel.transducers.path_indices(),
        1e6 * panel.signal.sampling_rate_mhz,
        1e3 * panel.signal.frequency_khz,
        transducers=np.divide(panel.transducers.positions_mm, 1e3),
        cycles=panel.signal.cycles,
        healthy=np.arange(len(signals)) >= len(specimens.damage),
        **optional,
    )
