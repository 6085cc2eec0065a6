"""Commands that use models."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import lwot

from ..errors import InputError, InputErrors
from ..files import check_writable, locked
from .options import (
    AsJson,
    DeviceName,
    FalseAlarms,
    Folder,
    RecipeName,
    Scheduler,
    Seed,
    Source,
    Steps,
    Twin,
    app,
    chosen_recipe,
    make_folder,
    short_names,
)

if TYPE_CHECKING:
    from ..shm.monitor import Monitor

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from lwot train.")]
DataFiles = Annotated[list[Path], Argument(metavar="DATA...", help="Records of the model's structure.")]


@app.command()
def predict(
    model: ModelFile,
    data: DataFiles,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.csv", help="The table to write.")
    ] = None,
    report: Annotated[bool, Option(help="Also write OUT.html.")] = True,
    as_json: AsJson = False,
    device: DeviceName = "cpu",
) -> None:
    """Judge each record, and locate any damage. Several data sets are put in order of time."""
    from ..report import predictions
    from ..report.page import check_page, write_page
    from ..report.verdicts import verdict_of
    from ..shm.history import follow
    from .terminal import progress_bar, say

    if output is None and not as_json:
        raise InputError("expected -o OUT.csv, or --json")
    page = output.with_suffix(".html") if output and report else None
    if output:
        if output.suffix == ".html":
            raise InputError(f"cannot write {output}: -o names the table, and the report goes beside it")
        check_writable(output, model, *data)
    if page:
        check_page(page, model, *data)
    loaded = lwot.load_model(model, device)
    with progress_bar("Predicting") as progress:
        history = follow(loaded, short_names(data), progress)
    if output:
        predictions.write_predictions(history, output)
    if page:
        from ..report.pages import structure_page

        write_page(structure_page(history, model.stem), page)
    if as_json:
        print(json.dumps(predictions.as_json(history), allow_nan=False))
    else:
        verdict, _, lead = verdict_of(history)
        say(f"{verdict}.", *lead, f"Wrote {output} and {page}" if page else f"Wrote {output}")
    if history.refusals:
        raise InputErrors("the data", history.refusals)


@app.command()
def baseline(
    model: ModelFile,
    data: Annotated[
        list[Path] | None, Argument(metavar="[DATA]...", help="Records of the model's structure.")
    ] = None,
    accept: Annotated[
        list[str] | None,
        Option(metavar="RECORD", help="Add this record, which you know to be sound, whatever its state."),
    ] = None,
    remove: Annotated[list[str] | None, Option(metavar="ID", help="Remove this baseline.")] = None,
    listed: Annotated[
        bool, Option("--list", help="Show the baselines, and the log of their changes.")
    ] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="By default, MODEL itself.")
    ] = None,
) -> None:
    """Add the records that a model judges healthy to its baselines; or accept, list or remove some."""
    from ..report.pool import pool_tables
    from .terminal import print_table, say

    if accept and not data:
        raise InputError("--accept needs the data set that holds the record")
    if not (data or remove or listed):
        raise InputError("expected DATA to add, --remove ID or --list")
    refusals: list[str] = []
    if data or remove:
        written = output or model
        check_writable(written, *data or ())
        with locked(written):
            before = _monitor(model)
            monitor = before.without_baselines(remove) if remove else before
            monitor, refusals = _with_records(monitor, data or [], accept or [])
            changes = monitor.detector.pool.log[len(before.detector.pool.log) :]
            if changes or not refusals:
                monitor.save(written)
                done = [
                    f"{change.action.value.capitalize()} record {change.name}, id {change.id}"
                    + (f", which was {change.state}." if change.state else ".")
                    for change in changes
                ]
                say(*done, f"Wrote {written}.", *monitor.describe()[:2])
    else:
        monitor = _monitor(model)
    if listed:
        for table in pool_tables(monitor.detector.pool):
            print_table(table, least_width=120)
    if refusals:
        raise InputErrors("the offer of baselines", refusals)


def _monitor(path: Path) -> "Monitor":
    from ..shm.monitor import Monitor

    model = lwot.load_model(path)
    if not isinstance(model, Monitor):
        raise InputError(f"{path} is of the paper's recipe, which keeps no baselines")
    return model


def _with_records(monitor: "Monitor", paths: list[Path], accept: list[str]) -> tuple["Monitor", list[str]]:
    """And why any records or files were refused."""
    from ..shm.baselines import named_records, offer

    files, refusals = {}, []
    for name, path in short_names(paths).items():
        try:
            files[name] = lwot.data.DataFile(path, keep_going=True)
        except InputError as error:
            refusals.append(str(error))
    if accept and refusals:  # a name could be of a record in the file that failed
        raise InputErrors("the data", refusals)
    for name, rows in (named_records(files, accept) if accept else dict.fromkeys(files)).items():
        try:
            monitor, admissions = monitor.offered(*offer(name, files[name], rows), vouched=bool(accept))
            refusals += [admission.refusal for admission in admissions if admission.refusal]
        except InputError as error:
            refusals.append(f"{name}: {error}")
    return monitor, refusals


@app.command()
def fleet(
    source: Source,
    targets: Annotated[
        list[Path], Argument(metavar="TARGET...", help="Each structure's records, healthy ones among them.")
    ],
    folder: Folder = Path("lwot-fleet"),
    recipe: RecipeName = "waves",
    twin: Twin = None,
    false_alarms: FalseAlarms = 0.001,
    seed: Seed = 0,
    steps: Steps = None,
    device: DeviceName = "cpu",
    scheduler: Scheduler = None,
) -> None:
    """Adapt a source to many targets, and rank them by need of inspection. It goes on if interrupted."""
    from ..parts import Runner, discard_parts
    from ..report.page import check_page, write_page
    from ..report.pages import fleet_page, fleet_row, structure_page
    from ..report.predictions import write_predictions
    from ..shm.fleet import saved_over, train_fleet
    from ..shm.history import follow
    from .terminal import progress_bar, say

    teacher, chosen, jobs, rows = lwot.load(source), chosen_recipe(recipe, steps), {}, []
    make_folder(each := folder / "structures")
    check_page(folder / "fleet.html")
    for name, path in short_names(targets).items():
        try:
            jobs[name] = lwot.Job(teacher, lwot.load(path), seed, None, chosen, twin, false_alarms)
        except InputError as error:
            rows.append(fleet_row(name, str(error)))
    with progress_bar("Training") as progress:
        for name, model in train_fleet(jobs, device, Runner(folder / "parts", scheduler), progress):
            if isinstance(model, str):
                rows.append(fleet_row(name, model))
                continue
            try:
                history = follow(saved_over(model, each / f"{name}.safetensors"), {name: jobs[name].target})
            except InputError as error:
                rows.append(fleet_row(name, str(error)))
                continue
            write_predictions(history, each / f"{name}.csv")
            write_page(structure_page(history, name), each / f"{name}.html")
            rows.append(fleet_row(name, history))
    write_page(page := fleet_page(rows), folder / "fleet.html")
    discard_parts(folder / "parts")
    say(
        f"{page.verdict}.",
        f"Wrote {folder / 'fleet.html'}, and each structure's model, table and report in {each}",
    )
    if failed := [f"{row.cells[0]}: {row.cells[-1]}" for row in rows if row.cells[1] == "Failed"]:
        raise InputErrors("the fleet", failed)
