"""The wave field at chosen moments, for pictures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..nn.devices import Device
from .panel import Panel
from .solver import Run, Solver


class WaveField(NamedTuple):
    x: NDArray[np.float64]  # mm, of each column of nodes; absorbing margins lie beyond the panel
    y: NDArray[np.float64]
    times: NDArray[np.float64]  # µs after the burst starts
    displacements: NDArray[np.float32]  # (times, 3, rows, columns): along x, along y, and out of the plane


def wave_field(
    panel: Panel,
    times_us: Sequence[float],
    actuator: int = 0,
    damage: Sequence[float] | None = None,
    device: Device = "cpu",
) -> WaveField:
    """At the steps nearest these times. `damage` is x and y in mm, and a severity."""
    solver, count = Solver(panel, device=device), len(panel.transducers.positions_mm)
    last = panel.signal.times()[-1]
    if not (0 <= actuator < count and len(times_us) and min(times_us) > 0 and max(times_us) <= last):
        raise InputError(
            f"expected an actuator from 0 to {count - 1}, and times within the record's {last:g} µs"
        )
    if damage is not None and not (panel.damage and len(damage) == 3 and 0 <= damage[2] <= 1):
        raise InputError(
            "expected damage as (x, y, a severity from 0 to 1), on a panel with a [damage] table"
        )
    stops = solver.stride * np.ceil(np.divide(times_us, solver.stride * solver.step) - 0.5).astype(int).clip(
        1
    )
    run = Run(panel, actuator, None if damage is None else tuple(damage))
    seen = {
        stretch.end: stretch.state[0, 0, :3].cpu().numpy().copy()
        for stretch in solver.advance([run], stops.max(), stops=stops.tolist())
        if stretch.end in stops
    }
    y, x = solver.mesh.coordinates(panel)
    return WaveField(x, y, stops * solver.step, np.array([seen[stop] for stop in stops]))
