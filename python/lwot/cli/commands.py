"""Each command imports what it needs when it runs, so that `lwot --help` is instant."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import lwot

from ..errors import InputError
from ..files import check_writable
from .options import AsJson, DeviceName, Folder, Seed, app

if TYPE_CHECKING:
    from ..shm.recipes import Recipe

METHOD_NAMES = "source-only, target-only, mixed, fine-tuning, adapter or transport"

Source = Annotated[
    Path, Argument(metavar="SOURCE", help="The structure with many labelled records (.h5 or .npz).")
]
RecipeName = Annotated[
    str, Option("--recipe", metavar="NAME", help="The features, the network and its settings.")
]
Steps = Annotated[int | None, Option(metavar="N", help="Training steps, in place of the recipe's.")]


@app.command()
def demo(folder: Folder = Path("lwot-demo"), steps: Steps = None) -> None:
    """Run the paper's method on two simulated panels that come with lwot."""
    from ..report.evaluation import write_figures
    from ..report.predictions import write_predictions
    from ..shm.evaluation import TARGET_SHARE, split
    from .terminal import print_tables, progress_bar

    _make_folder(folder)
    source, target = (
        lwot.load(Path(__file__).with_name("demo_data") / f"{name}.npz") for name in ("C0", "C2")
    )
    print("C0 and C2 are simulated composite panels, alike but for the place of one transducer.")
    print("Training on 80 labelled records of C0 and 20 of C2, and testing on the rest.\n", flush=True)
    with progress_bar("Training") as progress:
        methods, recipe = ("source-only", "mixed", "transport"), _recipe("paper", steps)
        transfers = lwot.evaluate(
            source, {"C2": target}, seeds=1, methods=methods, recipe=recipe, progress=progress
        )
    model, unseen = (
        transfers["C2"].trials["transport"][0].model,
        split(target, None, TARGET_SHARE, 0, "C2").test,
    )
    model.save(folder / "model.safetensors")
    lwot.data.save(unseen, folder / "C2-test.h5")
    write_predictions(model.predict(unseen), folder / "predictions.csv")
    write_figures("C0", transfers, folder)
    print_tables("C0", transfers, folder)
    print("So are the transport model, C2's test records and its predictions for them.")
    print("For scale, guessing the middle of each label's range gives an MSE of 0.083.")


@app.command()
def info() -> None:
    """Show the build, the instruction set and the GPUs."""
    import torch

    import lwot_ext

    build = lwot_ext.build_info()
    print(f"lwot             {lwot.__version__}")
    print(f"torch            {torch.__version__}")
    print(f"compiler         {build.compiler}")
    print(f"instruction set  {build.instruction_set}")
    print(f"threads          {torch.get_num_threads()}")
    print(f"CUDA kernels     {f'built with CUDA {build.cuda}' if build.cuda else 'not built'}")
    print(f"GPU              {'; '.join(build.gpus) or 'none that torch can use'}")


@app.command()
def index(
    source: Source,
    target: Annotated[Path, Argument(metavar="TARGET", help="The other structure.")],
    as_json: AsJson = False,
) -> None:
    """Give the Structural Index: how unlike two structures' healthy records are."""
    value = lwot.structural_index(lwot.load(source), lwot.load(target))
    print(json.dumps({"structural_index": value}) if as_json else f"Structural Index: {value:.3f}")


@app.command()
def train(
    data: Annotated[list[Path], Argument(metavar="[SOURCE] TARGET", help="Data sets (.h5 or .npz).")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    recipe: RecipeName = "paper",
    method: Annotated[
        str | None,
        Option(metavar="NAME", help=f"{METHOD_NAMES}. By default transport, or target-only with no source."),
    ] = None,
    seed: Seed = 0,
    steps: Steps = None,
    device: DeviceName = "cpu",
) -> None:
    """Train a model of the target structure, on all the labelled records given."""
    from .terminal import progress_bar

    if len(data) > 2:
        raise InputError(f"expected a target, or a source and a target, got {len(data)} data sets")
    check_writable(output, *data)
    source, target = lwot.load(data[0]) if len(data) == 2 else None, lwot.load(data[-1])
    with progress_bar("Training") as progress:
        model = lwot.train(
            source,
            target,
            seed,
            method=method,
            recipe=_recipe(recipe, steps),
            device=device,
            progress=progress,
        )
    model.save(output)
    print(f"Wrote {output}: the {model.setup.recipe.name} recipe, trained by the method {model.setup.method}")


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from lwot train.")],
    data: Annotated[Path, Argument(metavar="DATA", help="Records of the model's target structure.")],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.csv", help="The table to write.")],
    device: DeviceName = "cpu",
) -> None:
    """Write each record's labels, in their own units."""
    from ..report.predictions import write_predictions
    from .terminal import progress_bar

    check_writable(output, model, data)
    with progress_bar("Predicting") as progress:
        predictions = lwot.load_model(model, device).predict(lwot.load(data), progress=progress)
    write_predictions(predictions, output)
    unjudged = sum(map(bool, predictions.notes))
    print(
        f"Wrote {output}: {len(predictions)} records"
        + (f", {unjudged} not judged (see the note column)" if unjudged else "")
    )


@app.command()
def evaluate(
    source: Source,
    targets: Annotated[list[Path], Argument(metavar="TARGET...", help="Structures to transfer to.")],
    recipe: RecipeName = "paper",
    seeds: Annotated[int, Option(metavar="N", help="Repeats, each with its own split.")] = 3,
    methods: Annotated[
        list[str] | None,
        Option("--method", metavar="NAME", help=f"{METHOD_NAMES}. May be repeated; by default all."),
    ] = None,
    source_cases: Annotated[
        int | None, Option(metavar="N", help="Damage cases to train on; by default 80%.")
    ] = None,
    target_cases: Annotated[int | None, Option(metavar="N", help="Likewise; by default 20%.")] = None,
    steps: Steps = None,
    folder: Folder = Path("lwot-evaluation"),
    as_json: AsJson = False,
    device: DeviceName = "cpu",
) -> None:
    """Compare the methods on held-out records, as the paper's tables and figures do."""
    from ..report.evaluation import write_figures
    from .terminal import print_tables, progress_bar

    distinct_stems = len({path.stem for path in targets}) == len(targets)
    source_data = lwot.load(source)
    named = {path.stem if distinct_stems else str(path): lwot.load(path) for path in targets}
    _make_folder(folder)
    with progress_bar("Training") as progress:
        transfers = lwot.evaluate(
            source_data,
            named,
            seeds=seeds,
            methods=methods,
            recipe=_recipe(recipe, steps),
            source_cases=source_cases,
            target_cases=target_cases,
            device=device,
            progress=progress,
        )
    write_figures(source.stem, transfers, folder)
    if as_json:
        summaries = {name: transfer.summary() for name, transfer in transfers.items()}
        print(
            json.dumps(
                {"source": source.stem, "recipe": recipe, "seeds": seeds, "targets": summaries}, indent=2
            )
        )
    else:
        print_tables(source.stem, transfers, folder)


def _recipe(name: str, steps: int | None) -> "Recipe":
    from ..shm.recipes import find_recipe

    recipe = find_recipe(name)
    return recipe if steps is None else dataclasses.replace(recipe, steps=steps)


def _make_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    check_writable(folder / "figure.png")
