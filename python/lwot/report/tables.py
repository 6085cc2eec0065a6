"""Results as tables for a terminal."""

import json
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table
from rich.text import Text

from ..shm.evaluation import Transfer
from ..shm.methods import METHODS

if TYPE_CHECKING:
    from ..shm.calibration import Calibration
    from ..waves.dispersion import Chart

_MEASURES = {
    "target_mse": ("MSE on the target's test records (Table 7a)", 3),
    "source_mse": ("MSE on the source's test records (Table 7b)", 3),
    "target_error_mm": ("Mean miss on the target's test records, mm", 0),
}
_TARGETS_ACROSS = 3  # as many as fit 80 columns


def evaluation_tables(source: str, transfers: dict[str, Transfer]) -> list[Table]:
    """The paper's Tables 4, 7a and 7b."""
    summaries = {f"{source} -> {name}": transfer.summary() for name, transfer in transfers.items()}
    index = _table("Structural Index (Table 4)", "Transfer", "Structural Index")
    for name, summary in summaries.items():
        index.add_row(Text(name), f"{summary['structural_index']:.3f}")
    tables, names = [index], list(summaries)
    for measure, (title, digits) in _MEASURES.items():
        for first in range(0, len(names), _TARGETS_ACROSS):
            columns = {name: summaries[name]["methods"] for name in names[first : first + _TARGETS_ACROSS]}
            rows = {
                method: [column[method][measure] for column in columns.values()]
                for method in columns[names[first]]
            }
            if all(all(cells) for cells in rows.values()):
                tables.append(_table(title, "Method", *columns))
                for method, cells in rows.items():
                    tables[-1].add_row(METHODS[method].title, *(_with_spread(cell, digits) for cell in cells))
    return tables


def calibration_table(calibration: "Calibration") -> Table:
    table = _table("Fitted constants", "Key", "Before", "After")
    for key, values in calibration.changes.items():
        table.add_row(key, *(Text(json.dumps(value) if value else "") for value in values))
    return table


def speeds_table(chart: "Chart") -> Table:
    title = f"At {chart.burst / 1e3:g} kHz and {chart.direction:g}°"
    table = _table(title, "Mode", "Phase speed, m/s", "Group speed, m/s", "Wavelength, mm")
    for name, (phase, group, _) in chart.by_direction.items():
        table.add_row(name, f"{phase[0]:.0f}", f"{group[0]:.0f}", f"{1e3 * phase[0] / chart.burst:.1f}")
    return table


def _table(title: str, *headers: str) -> Table:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for header in headers:
        table.add_column(Text(header), justify="right" if table.columns else "left", overflow="fold")
    return table


def _with_spread(cell: dict[str, Any], digits: int) -> str:
    return f"{cell['mean']:.{digits}f}" + ("" if cell["std"] is None else f" ± {cell['std']:.{digits}f}")
