"""Results as tables, for a terminal or a page."""

import json
from typing import TYPE_CHECKING, Any

from .page import Table

if TYPE_CHECKING:
    from ..shm.calibration import Calibration
    from ..shm.evaluation import Transfer
    from ..waves.dispersion import Chart

_MEASURES = {
    "target_mse": ("MSE on the target's test records (Table 7a)", 4),
    "source_mse": ("MSE on the source's test records (Table 7b)", 4),
    "target_error_mm": ("Mean miss on the target's test records, mm", 0),
    "coverage": ("Share of labels within their 90% intervals", 2),
    "found": ("Share of test records called damaged", 2),
}
_TARGETS_ACROSS = 3  # as many as fit 80 columns


def evaluation_tables(source: str, transfers: dict[str, "Transfer"]) -> list[Table]:
    """The paper's Tables 4, 7a and 7b, and more."""
    from ..shm.methods import title_of

    summaries = {f"{source} -> {name}": transfer.summary() for name, transfer in transfers.items()}
    indexes = [
        [name, "not comparable" if own["structural_index"] is None else f"{own['structural_index']:.3f}"]
        for name, own in summaries.items()
    ]
    tables, names = (
        [Table(("Transfer", "Structural Index"), indexes, "Structural Index (Table 4)")],
        list(summaries),
    )
    for measure, (title, digits) in _MEASURES.items():
        for first in range(0, len(names), _TARGETS_ACROSS):
            columns = {name: summaries[name]["methods"] for name in names[first : first + _TARGETS_ACROSS]}
            rows = {
                method: [column[method][measure] for column in columns.values()]
                for method in columns[names[first]]
            }
            if all(all(cells) for cells in rows.values()):
                body = [
                    [title_of(method), *(_with_spread(cell, digits) for cell in cells)]
                    for method, cells in rows.items()
                ]
                tables.append(Table(("Method", *columns), body, title))
    return tables


def calibration_table(calibration: "Calibration") -> Table:
    rows = [
        [key.rpartition(".")[2], *(json.dumps(value) if value else "" for value in values)]
        for key, values in calibration.changes.items()
    ]
    return Table(("Key", "Before", "After"), rows, "Fitted constants")


def speeds_table(chart: "Chart") -> Table:
    rows = [
        [name, f"{phase[0]:.0f}", f"{group[0]:.0f}", f"{1e3 * phase[0] / chart.burst:.1f}"]
        for name, (phase, group, _) in chart.by_direction.items()
    ]
    return Table(
        ("Mode", "Phase speed, m/s", "Group speed, m/s", "Wavelength, mm"),
        rows,
        f"At {chart.burst / 1e3:g} kHz and {chart.direction:g}°",
    )


def _with_spread(cell: dict[str, Any], digits: int) -> str:
    return f"{cell['mean']:.{digits}f}" + ("" if cell["std"] is None else f" ± {cell['std']:.{digits}f}")
