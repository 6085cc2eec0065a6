"""Commands that use models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lwot

from ..errors import InputError, InputErrors
from ..files import check_writable
from .options import (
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

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from lwot train.")]
DataFiles = Annotated[list[Path], Argument(metavar="DATA...", help="Records of the model's structure.")]


@app.command()
def predict(
    model: ModelFile,
    data: DataFiles,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.csv", help="The table to write.")],
    report: Annotated[bool, Option(help="Also write OUT.html.")] = True,
    device: DeviceName = "cpu",
) -> None:
    """Judge each record, and locate any damage. Several data sets are put in order of time."""
    from ..report.page import check_page, write_page
    from ..report.predictions import write_predictions
    from ..report.verdicts import verdict_of
    from ..shm.history import follow
    from .terminal import progress_bar, say

    page = output.with_suffix(".html")
    if page == output:
        raise InputError(f"cannot write {output}: -o names the table, and the report goes beside it")
    check_writable(output, model, *data)
    if report:
        check_page(page, model, *data)
    loaded = lwot.load_model(model, device)
    with progress_bar("Predicting") as progress:
        history = follow(
            loaded, {name: lwot.data.DataFile(path) for name, path in short_names(data).items()}, progress
        )
    write_predictions(history, output)
    if report:
        from ..report.pages import structure_page

        write_page(structure_page(history, model.stem), page)
    verdict, _, lead = verdict_of(history)
    say(f"{verdict}.", *lead, f"Wrote {output}" + f" and {page}" * report)


@app.command()
def baseline(
    model: ModelFile,
    data: DataFiles,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="By default, MODEL itself.")
    ] = None,
) -> None:
    """Add healthy records to a model's baselines: those marked healthy, or else all that are unlabelled."""
    import numpy as np

    from ..shm.monitor import Monitor
    from .terminal import say

    check_writable(output or model, *data)
    monitor = lwot.load_model(model)
    if not isinstance(monitor, Monitor):
        raise InputError(f"{model} is of the paper's recipe, which keeps no baselines")
    for path in data:
        file = lwot.data.DataFile(path)
        marked, unlabelled = (
            file.description.healthy,
            np.setdiff1d(np.arange(len(file)), file.description.labelled()),
        )
        records = np.flatnonzero(marked) if marked is not None and marked.any() else unlabelled
        if not len(records):
            raise InputError(f"{path} has no healthy records: all are labelled as damaged")
        monitor = monitor.with_baselines(file[records])
    monitor.save(output or model)
    say(f"Wrote {output or model}.", monitor.describe()[0])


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
    from ..shm.fleet import train_fleet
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
            outcome = model if isinstance(model, str) else follow(model, {name: jobs[name].target})
            if not isinstance(outcome, str):
                outcome.model.save(each / f"{name}.safetensors")
                write_predictions(outcome, each / f"{name}.csv")
                write_page(structure_page(outcome, name), each / f"{name}.html")
            rows.append(fleet_row(name, outcome))
    write_page(page := fleet_page(rows), folder / "fleet.html")
    discard_parts(folder / "parts")
    say(
        f"{page.verdict}.",
        f"Wrote {folder / 'fleet.html'}, and each structure's model, table and report in {each}",
    )
    if failed := [f"{cells[0]}: {cells[-1]}" for _, cells in rows if cells[1] == "Failed"]:
        raise InputErrors("the fleet", failed)
