"""A structure's verdicts in words and tables."""

import numpy as np

from ..shm.history import History
from .page import Table
from .predictions import shown_times


def verdict_of(history: History) -> tuple[str, str, list[str]]:
    """The headline, its tone, and what follows it."""
    total, rows = len(history.names), Rows(history)
    if history.predictions.damaged is None:
        return (
            f"Estimates for {total:,} records",
            "",
            ["The paper's recipe does not tell healthy from damaged."],
        )
    found, unjudged, healthy = (history.rows_where(verdict) for verdict in (True, None, False))
    counts = f"Records: {len(found):,} damaged, {len(healthy):,} healthy, {len(unjudged):,} not judged."
    last = int(history.chronology()[-1])
    lead = [counts] + [f"The latest record is not judged: {history.predictions.notes[last]}."] * (
        last in unjudged[-1:]
    )
    if found:
        where = "; ".join(
            f"{name} {cell}"
            for name, cell in zip(history.model.scale.names, rows.labels(found[-1], True), strict=True)
        )
        first = [f"First in {rows.when(found[0])}."] * (len(found) > 1)
        since = ["The latest record is healthy."] * (last in healthy[-1:])
        latest = f"{'Latest in' if first else 'In'} {rows.when(found[-1])}" + f": {where}" * bool(where) + "."
        return "Damage found", "damaged", [*first, latest, *since, *lead]
    if last in unjudged[-1:]:
        return (
            "No damage found, but the latest record could not be judged"
            if healthy
            else "No record could be judged",
            "",
            lead,
        )
    return "No damage found", "healthy", lead


class Rows:
    def __init__(self, history: History) -> None:
        self.history, self.times = (
            history,
            [time.removesuffix("T00:00:00").replace("T", " ") for time in shown_times(history.times)],
        )
        predictions, scale = history.predictions, history.model.scale
        # Metres are hard to read at this size.
        self.units = ["mm" if unit == "m" else unit for unit in scale.units or [""] * len(scale.names)]
        factors = np.where(np.equal(self.units, scale.units or self.units), 1, 1e3) if scale.names else 1
        self.values = [
            None if own is None else scale.shown(own) * factors
            for own in (predictions.labels, predictions.low, predictions.high)
        ]

    def when(self, row: int) -> str:
        return f"record {self.history.names[row]}" + f", of {self.times[row]}" * bool(self.times[row])

    def labels(self, row: int, with_units: bool = False) -> list[str]:
        cells = []
        for column, unit in enumerate(self.units):
            value, low, high = (
                None if own is None else f"{float(f'{own[row, column]:.3g}'):g}" for own in self.values
            )
            cells.append(
                f"{value}"
                + f" {unit}" * bool(unit and with_units)
                + f" ({low}\u00a0to\u00a0{high})" * bool(low)
            )
        return cells

    def table(self, rows: list[int], with_labels: bool) -> list[Table]:
        predictions, names = self.history.predictions, self.history.model.scale.names
        columns = {
            "Record": [self.history.names[row] for row in rows],
            "Time": [self.times[row] for row in rows],
        }
        if with_labels:
            for name, unit, cells in zip(
                names, self.units, zip(*map(self.labels, rows), strict=True), strict=False
            ):
                columns[name + f", {unit}" * bool(unit) + " "] = list(cells)
        if predictions.scores is not None and predictions.thresholds is not None:
            columns["Score over threshold"] = [
                f"{ratio:.3g}".replace("nan", "")
                for ratio in (predictions.scores / predictions.thresholds)[rows]
            ]
        columns["Note"] = [predictions.notes[row] for row in rows]
        columns = {title: cells for title, cells in columns.items() if any(cells)}
        return [Table(list(columns), list(zip(*columns.values(), strict=True))[::-1])] if rows else []
