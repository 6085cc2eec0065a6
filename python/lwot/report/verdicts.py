"""A structure's verdicts in words and tables."""

import numpy as np

from ..shm.detect.verdicts import State
from ..shm.history import History
from .page import Table
from .predictions import shown_times

_HEADLINES = {
    State.DAMAGED: "Damage found",
    State.CHANGED: "Changed: inspect the panel",
    State.UNUSABLE: "Unusable records: check the measurement",
    State.HEALTHY: "Healthy now",
}
_EARLIER = {
    State.DAMAGED: "damage was found earlier",
    State.CHANGED: "earlier records were changed",
    State.UNUSABLE: "earlier records were unusable",
}


def verdict_of(history: History) -> tuple[str, str, list[str]]:
    """The headline, its tone, and what follows it. The worst current state leads."""
    refusals = [f"Not judged: {refusal}" for refusal in history.refusals]
    if history.predictions.states is None:
        lead = ["The paper's recipe does not tell healthy from damaged.", *refusals]
        return f"Estimates for {len(history.names):,} records", "", lead
    state, rows, current = history.state(), Rows(history), history.current()
    rows_in = {each: history.rows_in(each) for each in reversed(State)}
    worst = next(each for each in rows_in if rows_in[each])
    headline = _HEADLINES[state]
    if worst.rank > state.rank:
        headline += f"; {_EARLIER[worst]}"
    elif state is State.HEALTHY:
        headline = "No damage found"

    lead = _damage(history, rows) if state is State.DAMAGED else []
    for each in (State.CHANGED, State.UNUSABLE):
        if latest := [row for row in rows_in[each] if current[row]]:
            lead.append(
                f"{each.capitalize()}: {rows.when(latest[-1])}: {history.predictions.notes[latest[-1]]}."
            )
    if state is not State.DAMAGED:
        lead += _damage(history, rows)
    if state is State.HEALTHY and (
        noted := [row for row in rows_in[state] if current[row] and history.predictions.notes[row]]
    ):
        lead.append(f"In {rows.when(noted[-1])}, {history.predictions.notes[noted[-1]]}.")
    counts = ", ".join(f"{len(found):,} {each}" for each, found in rows_in.items())
    tone = State.CHANGED if state is State.HEALTHY and worst is State.DAMAGED else state
    return headline, str(tone), [*lead, *refusals, f"Records: {counts}."]


def _damage(history: History, rows: "Rows") -> list[str]:
    if not (found := history.rows_in(State.DAMAGED)):
        return []
    labels = zip(history.model.scale.names, rows.labels(found[-1], True), strict=True)
    where = "; ".join(f"{name} {cell}" for name, cell in labels)
    latest = rows.when(found[-1]) + (f": {where}." if where else ".")
    return [f"First in {rows.when(found[0])}.", f"Latest in {latest}"] if len(found) > 1 else [f"In {latest}"]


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
