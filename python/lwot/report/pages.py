"""What the reports of a structure, a fleet and an evaluation say."""

from collections.abc import Mapping

from ..shm.evaluation import Transfer
from ..shm.history import History
from ..shm.methods import AUTO, title_of
from ..shm.model import Model
from ..shm.monitor import Monitor
from . import evaluation, monitoring
from .figures import figure_uri
from .page import Link, Page, Picture, Section, Table
from .predictions import shown_times
from .tables import evaluation_tables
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
        "The score is the share of the waves' power that no healthy record explains."
        if isinstance(model, Monitor)
        else "The estimates."
    )
    pictures.append(Picture(figure_uri(monitoring.trend_figure, history), caption))
    if finding := history.latest_finding:
        caption = f"The waves behind the latest finding, {history.names[finding.row]}."
        pictures.append(Picture(figure_uri(monitoring.signals_figure, finding), caption))
    found = history.rows_where(True) if isinstance(model, Monitor) else list(history.chronology())
    noted = [row for row in history.rows_where(False) if history.predictions.notes[row]]
    sections = [
        Section("", pictures=pictures),
        Section(
            "Findings, latest first" if isinstance(model, Monitor) else "Estimates",
            tables=rows.table(found, True),
        ),
        Section("Not judged", tables=rows.table(history.rows_where(None), False)),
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
    made, curves = model.provenance, {name: own.numpy() for name, own in model.curves.items()}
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
        [Table(("Fact", "Value"), list((facts | dict(more)).items()))],
        pictures,
    )


def fleet_row(name: str, outcome: History | str) -> tuple[tuple[float, float], list[str | Link]]:
    """A structure's urgency, and its row of the fleet's page. One that failed comes just below the
    damaged."""
    if isinstance(outcome, str):
        return (1.5, 0), [name, "Failed", "", outcome]
    verdict, _, lead = verdict_of(outcome)
    latest = shown_times(outcome.times[outcome.chronology()[-1:]])[0].replace("T", " ")
    return outcome.urgency(), [Link(name, f"structures/{name}.html"), verdict, latest, " ".join(lead)]


def fleet_page(rows: list[tuple[tuple[float, float], list[str | Link]]]) -> Page:
    rows = sorted(rows, key=lambda row: (-row[0][0], -row[0][1], str(row[1][0])))
    damaged, doubtful = sum(rank >= 2 for (rank, _), _ in rows), sum(0 < rank < 2 for (rank, _), _ in rows)
    verdict = (
        f"Damage found in {damaged} of {len(rows)} structures"
        if damaged
        else f"No damage found in {len(rows) - doubtful} of {len(rows)} structures"
    )
    lead = [f"{doubtful} could not be judged."] * bool(doubtful)
    lead.append(
        "They are ranked by need of inspection: damage, strongest echo first; then those not judged; then "
        "the healthy."
    )
    table = Table(
        ("Structure", "Verdict", "Latest record", "Why"), [cells for _, cells in rows], shown=len(rows)
    )
    return Page(
        verdict,
        verdict,
        "damaged" if damaged else "" if doubtful else "healthy",
        lead,
        [Section("", tables=[table])],
    )


def evaluation_page(source: str, transfers: dict[str, Transfer], facts: Mapping[str, str]) -> Page:
    lead, sections = [], [Section("", tables=evaluation_tables(source, transfers))]
    for name, transfer in transfers.items():
        errors = {method: own["target_mse"]["mean"] for method, own in transfer.summary()["methods"].items()}
        best = min(errors, key=errors.__getitem__)
        chosen = (
            f", and {errors[AUTO]:.4f} for the one that validation chooses"
            if AUTO in errors and best != AUTO
            else ""
        )
        lead.append(f"{name}: {errors[best]:.4f} for {title_of(best).lower()}{chosen}.")
        title = f"{source} → {name}"
        pictures = [
            Picture(figure_uri(evaluation.mse_by_method, title, transfer), "Each method's error.", True),
            Picture(
                figure_uri(evaluation.predicted_against_true, title, transfer),
                "The first seed's estimates.",
                True,
            ),
        ]
        sections.append(Section(name, pictures=pictures))
    trials = next(iter(transfers.values())).trials
    shown = trials.get("transport", next(iter(trials.values())))[0].model
    sections.append(model_section(shown, facts)._replace(title="The first target's first model"))
    return Page(
        f"Evaluation from {source}",
        "The lowest MSE on held-out records",
        "",
        [*lead, "Guessing the middle of each range gives 0.083."],
        sections,
    )
