"""Commands that make and compare models. Each imports what it needs when it runs, so `--help` is instant."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lwot

from ..errors import InputError
from ..files import check_writable, locked
from ..outputs import check_output
from .options import (
    METHOD_NAMES,
    AsJson,
    DeviceName,
    FalseAlarms,
    Folder,
    Force,
    MethodName,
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

OneOrTwo = Annotated[list[Path], Argument(metavar="[SOURCE] TARGET", help="Data sets (.h5 or .npz).")]


@app.command()
def index(
    source: Source,
    target: Annotated[Path, Argument(metavar="TARGET", help="The other structure.")],
    as_json: AsJson = False,
) -> None:
    """Give the Structural Index, and say whether a model of one structure will do for the other."""
    from ..shm.indexes import TRANSFER_INDEX

    value = lwot.structural_index(lwot.load(source), lwot.load(target))
    if as_json:
        is_needed = value > TRANSFER_INDEX
        print(
            json.dumps({"structural_index": value, "threshold": TRANSFER_INDEX, "transfer_needed": is_needed})
        )
    elif value > TRANSFER_INDEX:
        print(
            f"Structural Index: {value:.3f}, over {TRANSFER_INDEX}. Transfer is needed: lwot train SOURCE "
            f"TARGET -o MODEL"
        )
    else:
        print(
            f"Structural Index: {value:.3f}, within {TRANSFER_INDEX}. No transfer is needed: "
            f"lwot train SOURCE TARGET --method source-only -o MODEL will do"
        )


@app.command()
def train(
    data: OneOrTwo,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    recipe: RecipeName = "waves",
    method: MethodName = None,
    twin: Twin = None,
    false_alarms: FalseAlarms = 0.001,
    seed: Seed = 0,
    steps: Steps = None,
    device: DeviceName = "cpu",
    force: Force = False,
) -> None:
    """Train a model of the target structure. Healthy records alone give a detector."""
    from ..shm.model_file import UNCHANGED_MODEL
    from .terminal import progress_bar, say

    inputs = [*data, twin] if twin else data
    check_output(output, UNCHANGED_MODEL, *inputs, force=force)
    chosen = chosen_recipe(recipe, steps)
    source, target = _source_and_target(data)
    with progress_bar("Training") as progress:
        model = lwot.train(
            source,
            target,
            seed,
            method=method,
            recipe=chosen,
            twin=twin,
            false_alarms=false_alarms,
            device=device,
            progress=progress,
        )
    with locked(output):
        model.save(output, force=force)
    say(f"Wrote {output}.", *model.describe())


@app.command()
def evaluate(
    source: Source,
    targets: Annotated[list[Path], Argument(metavar="TARGET...", help="Structures to transfer to.")],
    recipe: RecipeName = "waves",
    seeds: Annotated[int, Option(metavar="N", help="Repeats, each with its own split.")] = 3,
    methods: Annotated[
        list[str] | None,
        Option("--method", metavar="NAME", help=f"{METHOD_NAMES}. May be repeated; by default all."),
    ] = None,
    twins: Annotated[
        list[Path] | None, Option("--twin", metavar="PANEL.toml", help="One for each target, in order.")
    ] = None,
    source_cases: Annotated[
        int | None, Option(metavar="N", help="Damage cases to train on; by default 80%.")
    ] = None,
    target_cases: Annotated[
        int | None, Option(metavar="N", help="Likewise; by default 20%. With 0, only healthy records.")
    ] = None,
    steps: Steps = None,
    folder: Folder = Path("lwot-evaluation"),
    as_json: AsJson = False,
    device: DeviceName = "cpu",
    scheduler: Scheduler = None,
    force: Force = False,
) -> None:
    """Compare the methods on held-out records. After an interruption, the same command goes on."""
    from ..parts import discard_parts
    from ..report.evaluation import figure_paths, write_figures
    from ..report.evaluation_page import evaluation_page
    from ..report.figures import FIGURE
    from ..report.page import REPORT, write_page
    from ..report.tables import evaluation_tables
    from .terminal import print_table, progress_bar

    named = {name: lwot.load(path) for name, path in short_names(targets).items()}
    if twins and len(twins) != len(named):
        raise InputError(f"expected a --twin for each of the {len(named)} targets, got {len(twins)}")
    source_data = lwot.load(source)
    chosen = chosen_recipe(recipe, steps)
    parts = folder / "parts"
    make_folder(folder)
    check_output(folder / "report.html", REPORT, force=force)
    for path in figure_paths(named, folder):
        check_output(path, FIGURE, force=force)
    with progress_bar("Training") as progress:
        transfers = lwot.evaluate(
            source_data,
            named,
            seeds=seeds,
            methods=methods,
            recipe=chosen,
            twins=dict(zip(named, twins or (), strict=False)),
            source_cases=source_cases,
            target_cases=target_cases,
            device=device,
            checkpoint=parts,
            scheduler=scheduler,
            progress=progress,
        )
    write_figures(source.stem, transfers, folder, force)
    facts = {"Seeds": str(seeds), "Data sets": ", ".join(path.name for path in (source, *targets))}
    write_page(evaluation_page(source.stem, transfers, facts), folder / "report.html", force)
    discard_parts(parts)
    if as_json:
        summaries = {name: transfer.summary() for name, transfer in transfers.items()}
        whole = {"source": source.stem, "recipe": recipe, "seeds": seeds, "targets": summaries}
        print(json.dumps(whole, indent=2))
        return
    for table in evaluation_tables(source.stem, transfers):
        print_table(table)
    print(f"The report and the figures are in {folder}")


@app.command()
def tune(
    data: OneOrTwo,
    output: Annotated[
        Path, Option("--output", "-o", metavar="RECIPE.json", help="For train's --recipe.")
    ] = Path("tuned.json"),
    trials: Annotated[int, Option(metavar="N", help="In all, with those of earlier runs.")] = 20,
    recipe: RecipeName = "waves",
    method: MethodName = None,
    seed: Seed = 0,
    steps: Steps = None,
    device: DeviceName = "cpu",
    scheduler: Scheduler = None,
    force: Force = False,
) -> None:
    """Search a recipe's settings, on these records alone: keep your test records out. It can be resumed."""
    from ..shm.recipe_file import RECIPE_FILE, save_recipe
    from .terminal import progress_bar

    check_output(output, RECIPE_FILE, *data, recipe, force=force)
    journal = output.with_suffix(".trials")
    check_writable(journal, *data)
    with progress_bar("Searching") as progress:
        best, errors = lwot.tune(
            *_source_and_target(data),
            trials,
            recipe=chosen_recipe(recipe, steps),
            method=method,
            seed=seed,
            journal=journal,
            device=device,
            scheduler=scheduler,
            progress=progress,
            force=force,
        )
    save_recipe(best, output, force)
    print(
        f"Held-out MSE: {errors[0]:.4f} at the start, and {min(errors):.4f} at best of {len(errors)} "
        f"trials, which flatters it."
    )
    print(f"Wrote {output}, for lwot train --recipe {output}")


def _source_and_target(paths: list[Path]) -> tuple["lwot.Dataset | None", "lwot.Dataset"]:
    if len(paths) > 2:
        raise InputError(f"expected a target, or a source and a target, got {len(paths)} data sets")
    return lwot.load(paths[0]) if len(paths) == 2 else None, lwot.load(paths[-1])
