"""Pictures of dispersion and of the wave field."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from ..waves import Panel, WaveField
from ..waves.dispersion import Chart
from .figures import PALETTE


def dispersion_figure(chart: Chart) -> Figure:
    figure = Figure((10.5, 3.6), layout="constrained")
    phase, group = figure.add_subplot(131), figure.add_subplot(132)
    polar = figure.add_subplot(133, projection="polar")
    fastest = max(np.nanmax(mode.group) for mode in chart.by_frequency.values())
    for name, mode in chart.by_frequency.items():
        colour = PALETTE[["A", "S", "SH"].index(name.rstrip("0123456789b"))]
        style: dict = {"color": colour, "linewidth": 1.8 if name in chart.by_direction else 0.8}
        for axes, speeds in ((phase, mode.phase), (group, mode.group)):
            axes.plot(chart.frequencies / 1e3, speeds, **style)
        if own := chart.by_direction.get(name):
            polar.plot(np.radians(chart.directions), own.phase, linestyle=":", **style)
            polar.plot(np.radians(chart.directions + own.skew), own.group, label=name, **style)
        else:
            for shown in np.flatnonzero(mode.phase < 1.8 * fastest)[:1]:
                place = chart.frequencies[shown] / 1e3, mode.phase[shown]
                phase.annotate(f" {name}", place, color=colour)
    for axes, title, top in ((phase, "Phase", 2 * fastest), (group, "Group", 1.1 * fastest)):
        axes.axvline(chart.burst / 1e3, color="0.7", linewidth=1, zorder=0)
        axes.set(title=f"{title} speed at {chart.direction:g}°", xlabel="kHz", ylabel="m/s", ylim=(0, top))
        axes.set_xlim(0, chart.frequencies[-1] / 1e3)
    polar.set_title(f"At {chart.burst / 1e3:g} kHz: group, and phase (dotted)", fontsize=10)
    polar.set_yticks(polar.get_yticks()[1:-1:2])
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def field_figure(panel: Panel, field: WaveField, damage: Sequence[float] | None) -> Figure:
    height = np.clip(4.6 * panel.width_mm / panel.length_mm, 0.6, 6)
    figure = Figure((10, 0.5 + (height + 0.4) * len(field.times)), layout="constrained")
    figure.supxlabel("mm; simulated", fontsize=9)
    grid = figure.subplots(len(field.times), 2, sharex=True, sharey=True, squeeze=False)
    for row, time, (along_x, along_y, out_of_plane) in zip(
        grid, field.times, field.displacements, strict=True
    ):
        spreading = np.gradient(along_x, field.x, axis=1) + np.gradient(along_y, field.y, axis=0)
        pictures = {"In-plane dilatation": spreading, "Out-of-plane displacement": out_of_plane}
        for axes, (title, values) in zip(row, pictures.items(), strict=True):
            peak = np.percentile(np.abs(values), 99.7)
            axes.pcolormesh(
                field.x,
                field.y,
                values,
                shading="gouraud",
                cmap="RdBu",
                vmin=-peak,
                vmax=peak,
                rasterized=True,
            )
            axes.set(title=f"{title} at {time:.0f} µs", aspect="equal")
            axes.set(xlim=(0, panel.length_mm), ylim=(0, panel.width_mm))
            axes.spines[:].set_visible(True)
            for position in panel.transducers.positions_mm:
                axes.add_patch(Circle(position, panel.transducers.diameter_mm / 2, fill=False))
            if damage:
                axes.plot(*damage[:2], "kx")
    return figure
