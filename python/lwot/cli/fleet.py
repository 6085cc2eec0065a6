"""The command that adapts one source to many structures."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

import lwot

from ..errors import InputError, InputErrors
from ..outputs import check_output
from .options import (
    DeviceName,
    FalseAlarms,
    Folder,
    Force,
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
    force: Force = False,
) -> None:
    """Adapt a source to many targets, and rank them by need of inspection. It goes on if interrupted."""
    from ..parts import Runner, discard_parts
    from ..report.fleet_files import StructureFiles, has_model
    from ..report.page import REPORT, write_page
    from ..report.pages import fleet_page, fleet_row
    from ..shm.fleet import train_fleet
    from ..shm.job import check_options
    from .terminal import progress_bar, say

    # A wrong option is no failure of a structure's, and must leave its outputs as they are.
    check_options(seed, false_alarms)
    chosen = chosen_recipe(recipe, steps)
    panel = lwot.waves.load_panel(twin) if twin else None
    teacher = lwot.load(source)

    structures = folder / "structures"
    make_folder(structures)
    check_output(folder / "fleet.html", REPORT, force=force)
    paths = short_names(targets, in_use=partial(has_model, structures))
    jobs = {}
    failures = {}
    files = {}
    for name, path in paths.items():
        label_names = list(teacher.label_names or ())
        try:
            jobs[name] = lwot.Job(teacher, lwot.load(path), seed, None, chosen, panel, false_alarms)
            label_names += jobs[name].target.label_names or ()
        except InputError as error:
            failures[name] = str(error)
        files[name] = StructureFiles(structures, name, label_names, not chosen.is_paper, force)
        files[name].check(source, *targets)
        files[name].check_no_model_is_left_behind(path, paths)

    rows = []
    with progress_bar("Training") as progress:
        for name, model in train_fleet(jobs, device, Runner(folder / "parts", scheduler), progress):
            if isinstance(model, str):
                failures[name] = model
                continue
            try:
                rows.append(fleet_row(name, files[name].write(model, jobs[name].target)))
            except InputError as error:
                failures[name] = str(error)
    for name in failures:
        if stale := files[name].mark_stale():
            failures[name] += f". Its earlier outputs are stale: {', '.join(path.name for path in stale)}"
        rows.append(fleet_row(name, failures[name]))

    page = fleet_page(rows)
    write_page(page, folder / "fleet.html", force)
    discard_parts(folder / "parts")
    say(
        f"{page.verdict}.",
        f"Wrote {folder / 'fleet.html'}, and each structure's model, table and report in {structures}",
    )
    if failures:
        raise InputErrors("the fleet", [f"{name}: {reason}" for name, reason in failures.items()])
