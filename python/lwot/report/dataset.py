"""A picture of a data set: its layout, one record, and every channel's level and faults."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ..data import Dataset, Fault
from ..data.summary import Summary
from .figures import PALETTE

_MOST_TRACES, _MOST_COLUMNS = 12, 1000


def dataset_figure(summary: Summary) -> Figure:
    figure = Figure((11, 6.5), layout="constrained")
    axes = figure.subplot_mosaic([["layout", "signals"], ["faults", "signals"]])
    draw_layout(axes["layout"], summary.description)
    draw_signals(axes["signals"], summary.example)
    axes["signals"].set_title(f"Record {summary.description.record_names()[summary.example_number]}"[:70])
    _draw_faults(figure, axes["faults"], summary)
    return figure


def draw_layout(axes: Axes, data: Dataset) -> None:
    if data.transducers is None:
        turns = np.linspace(0, 2 * np.pi, data.paths.max() + 1, endpoint=False)
        places = np.c_[np.cos(turns), np.sin(turns)]
        axes.set(title="Paths (the transducers' positions are not known)", xticks=[], yticks=[])
    else:
        places = 1e3 * data.transducers
        axes.set(title="Transducers and paths", xlabel="x, mm", ylabel="y, mm")
        if (positions := data.positions()) is not None:
            axes.plot(*1e3 * positions.T, ".", color=PALETTE[1], label="labelled damage")
            axes.legend(fontsize=8)
    draw_transducers(axes, places, data.paths)
    axes.margins(0.1)
    axes.set_aspect("equal", "datalim")


def draw_transducers(axes: Axes, places: np.ndarray, paths: np.ndarray) -> None:
    axes.add_collection(LineCollection(list(places[paths]), color="0.75", linewidth=0.7, zorder=1))
    for number in np.unique(paths)[:256]:
        circle = {"boxstyle": "circle", "facecolor": "white"}
        axes.annotate(str(number + 1), places[number], ha="center", va="center", bbox=circle, zorder=2)
    axes.update_datalim(places)


def draw_signals(axes: Axes, record: Dataset) -> None:
    """Of one record, each path scaled to its own peak."""
    rows = np.unique(np.linspace(0, len(record.paths) - 1, _MOST_TRACES).round().astype(int))
    times = 1e6 * np.arange(record.signals.shape[2]) / record.sampling_rate
    for place, row in enumerate(rows):
        curves = {"record": record.signals[0, row]}
        if record.baselines is not None:
            curves["less its baseline"] = curves["record"] - record.baselines[0, row]
        scale = 2.1 * np.abs(curves["record"] - curves["record"].mean()).max() or 1
        for colour, (label, curve) in zip(PALETTE[::5], curves.items(), strict=False):
            axes.plot(
                times,
                (curve - curve.mean()) / scale - place,
                color=colour,
                linewidth=0.6,
                label=None if place else label,
            )
    axes.set_yticks(-np.arange(len(rows)), [record.path_name(row) for row in rows])
    axes.set(xlabel="µs after the trigger", xlim=(0, times[-1] or 1))
    axes.legend(fontsize=8, loc="upper right")


def _draw_faults(figure: Figure, axes: Axes, summary: Summary) -> None:
    records, paths = summary.levels.shape
    usual = np.median(summary.levels, 0)
    decibels = 20 * np.log10(np.maximum(summary.levels / np.where(usual > 0, usual, 1), 1e-3))
    shown = decibels[:: -(-records // _MOST_COLUMNS)].T
    image = axes.imshow(
        shown,
        "RdBu_r",
        vmin=-12,
        vmax=12,
        aspect="auto",
        interpolation="none",
        extent=(-0.5, records - 0.5, paths - 0.5, -0.5),
    )
    figure.colorbar(image, label="dB above the path's median")
    for fault, marker in zip(list(Fault)[1:], "x^os", strict=True):
        if (found := np.argwhere(summary.faults == fault)).size:
            axes.plot(*found.T, f"k{marker}", markersize=4, label=fault.words)
            axes.legend(fontsize=8)
    rows = np.unique(np.linspace(0, paths - 1, _MOST_TRACES).round().astype(int))
    axes.set_yticks(rows, [summary.description.path_name(row) for row in rows])
    axes.set(title="Levels, and " + ("faults" if summary.faults.any() else "no faults"), xlabel="record")
