"""What the reports of a structure and a fleet say."""

from collections.abc import Mapping
from typing import NamedTuple

from ..shm.detect.verdicts import State
from ..shm.history import History
from ..shm.model import Model
from ..shm.monitor import Monitor
from . import monitoring
from .figures import figure_uri
from .page import Link, Page, Picture, Section, Table
from .pool import pool_tables
from .predictions import shown_times
from .verdicts import Rows, verdict_of


def structure_page(history: History, title: str) -> Page:
    verdict, tone, lead = verdict_of(history)
    model, rows = history.model, Rows(history)
    pictures = []
    if isinstance(model, Monitor) and (
        model.provenance.transducers or (model.scale.position and history.latest_finding)
    ):
        shading = ", with 90% intervals. The shading is the latest one's probability" * bool(
            model.scale.position and history.latest_finding
        )
        caption = "The transducers" + " and the findings" * bool(shading) + shading + "."
        pictures.append(Picture(figure_uri(monitoring.panel_figure, history, model), caption))
    caption = (
        "The score is the share of the waves' power that no healthy record explains, on the worst path."
        if isinstance(model, Monitor)
        else "The estimates."
    )
    pictures.append(Picture(figure_uri(monitoring.trend_figure, history), caption))
    if (
        isinstance(model, Monitor)
        and len(history.names) > 1
        and len(discs := model.detector.layout.discs) > 2
    ):
        caption = "Each transducer's strength beside its baseline, as a share of the median transducer's."
        pictures.append(Picture(figure_uri(monitoring.strengths_figure, history, discs), caption))
    if finding := history.latest_finding:
        caption = f"The waves behind the latest finding, {history.names[finding.row]}."
        pictures.append(Picture(figure_uri(monitoring.signals_figure, finding), caption))
    found = history.rows_in(State.DAMAGED) if isinstance(model, Monitor) else list(history.chronology())
    noted = [row for row in history.rows_in(State.HEALTHY) if history.predictions.notes[row]]
    sections = [
        Section("", pictures=pictures),
        Section(
            "Findings, latest first" if isinstance(model, Monitor) else "Estimates",
            tables=rows.table(found, True),
        ),
        Section("Changed", tables=rows.table(history.rows_in(State.CHANGED), False)),
        Section("Unusable", tables=rows.table(history.rows_in(State.UNUSABLE), False)),
        Section("Healthy, with a note", tables=rows.table(noted, False)),
        model_section(
            model, {f"Judged: {name}": f"{size:,} records" for name, size in history.sizes.items()}
        ),
    ]
    return Page(f"{title}: {verdict}", verdict, tone, lead, sections)


def model_section(model: Model, more: Mapping[str, str]) -> Section:
    facts = {"Recipe and method": f"{model.recipe.name}, {model.method}"}
    if not isinstance(model, Monitor):
        losses = {"": model.losses.cpu().numpy()}  # type: ignore[attr-defined]
        facts["Seed"] = str(model.setup.seed)  # type: ignore[attr-defined]
        table = Table(("Fact", "Value"), list((facts | dict(more)).items()))
        return Section(
            "The model", (), [table], [Picture(figure_uri(monitoring.losses_figure, losses), "Training.")]
        )
    made, curves = model.provenance, model.curves
    facts |= {
        "Seed": str(made.seed),
        "Trained with": ", ".join(f"{name} {own}" for name, own in made.versions.items()),
    }
    facts |= {f"Trained on: {name}": own for name, own in made.data.items()}
    pictures = []
    if curves:
        caption = (
            "Features of the training records, on their two main axes."
            + " The model does not use transport." * (model.method != "transport")
        )
        pictures.append(Picture(figure_uri(monitoring.features_figure, curves, made.teacher), caption))
        pictures.append(Picture(figure_uri(monitoring.losses_figure, {"": curves["losses"]}), "Training."))
    return Section(
        "The model",
        model.describe(),
        [Table(("Fact", "Value"), list((facts | dict(more)).items())), *pool_tables(model.detector.pool)],
        pictures,
    )


class FleetRow(NamedTuple):
    urgency: tuple[int, int, float]
    state: State
    cells: list[str | Link]


def fleet_row(name: str, outcome: History | str) -> FleetRow:
    """A structure that failed, for the reason given, is unusable."""
    if isinstance(outcome, str):
        return FleetRow(
            (State.UNUSABLE.rank, State.UNUSABLE.rank, 0), State.UNUSABLE, [name, "Failed", "", outcome]
        )
    verdict, _, lead = verdict_of(outcome)
    latest = shown_times(outcome.times[outcome.chronology()[-1:]])[0].replace("T", " ")
    cells: list[str | Link] = [Link(name, f"structures/{name}.html"), verdict, latest, " ".join(lead)]
    return FleetRow(outcome.urgency(), outcome.state(), cells)


def fleet_page(rows: list[FleetRow]) -> Page:
    rows = sorted(sorted(rows, key=lambda row: str(row.cells[0])), key=lambda row: row.urgency, reverse=True)
    counts = {state: sum(row.state is state for row in rows) for state in reversed(State)}
    worst = rows[0].state
    opening = {
        State.DAMAGED: "Damage found in",
        State.CHANGED: "Changes to inspect in",
        State.UNUSABLE: "Unusable records in",
        State.HEALTHY: "Healthy now:" if rows[0].urgency[1] else "No damage found in",
    }
    verdict = f"{opening[worst]} {counts[worst]} of {len(rows)} structures"
    lead = [
        "Now: " + ", ".join(f"{count} {state}" for state, count in counts.items()) + ".",
        "They are ranked by their worst current state, then by their worst earlier one, then by its score.",
    ]
    table = Table(
        ("Structure", "Verdict", "Latest record", "Why"), [row.cells for row in rows], shown=len(rows)
    )
    return Page(verdict, verdict, str(worst), lead, [Section("", tables=[table])])
