"""Commands that show what lwot is."""

from pathlib import Path

import lwot

from .options import Folder, Steps, app, chosen_recipe, make_folder

# As a drawing and a data sheet might have them.
_WRONG = {"radius_mm": 600.0, "ply.e1_gpa": 142.5, "ply.g12_gpa": 5.08, "ply.thickness_mm": 0.2575}


@app.command()
def demo(folder: Folder = Path("lwot-demo"), steps: Steps = None) -> None:
    """Commission a simulated panel with its twin, find damage in it, and set the paper's method beside
    that."""
    import numpy as np

    from ..report.page import Section, Table, check_page, write_page
    from ..report.pages import structure_page
    from ..report.predictions import write_predictions
    from ..report.verdicts import verdict_of
    from ..shm.evaluation import score
    from ..shm.history import follow
    from .terminal import print_table, progress_bar, say

    make_folder(folder)
    check_page(folder / "report.html")
    source, target = (
        lwot.load(Path(__file__).with_name("demo_data") / f"{name}.npz") for name in ("C0", "C2")
    )
    panel = lwot.waves.load_panel("C2")
    say("C2 is a simulated composite panel, with 20 labelled records. Its panel file is wrong by up to 20%.")
    with progress_bar("Calibrating its twin, and training on that") as progress:
        model = lwot.train(
            None,
            target[:20],
            recipe=chosen_recipe("waves", steps),
            twin=panel.varied(_WRONG),
            progress=progress,
        )
    with progress_bar("Training the paper's method, from the panel C0") as progress:
        paper = lwot.train(source[:80], target[:20], recipe=chosen_recipe("paper", steps), progress=progress)
    scores = {
        "lwot, with the twin": score(model, target[20:]),
        "The paper's method": score(paper, target[20:]),
    }
    rows = [[name, f"{own.mse:.4f}", f"{own.error_mm:.0f}"] for name, own in scores.items()]
    table = Table(("Method", "MSE", "Mean miss, mm"), rows, "On 80 simulated records that neither has seen")

    growing = [(310, 125, severity) for severity in (0, 0, 0, 0, 0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)]
    year = lwot.waves.simulate(
        panel.varied({"damage.cases": growing, "damage.severity": None, "signal.snr_db": 45})
    )
    months = np.arange("2026-01", "2027-01", dtype="datetime64[M]")
    year = year.changed(
        baselines=None,
        labels=None,
        healthy=None,
        times=months,
        names=[f"month {month}" for month in range(1, 13)],
    )
    history = follow(model, {"C2-year": year})
    page = structure_page(history, "C2, simulated")
    told = "All is simulated. The true damage is at (310, 125) mm, and grows from 0.2 in month 6 to 0.8."
    write_page(
        page._replace(
            lead=[*page.lead, told],
            sections=[*page.sections, Section("Beside the paper's method", tables=[table])],
        ),
        folder / "report.html",
    )
    write_predictions(history, folder / "predictions.csv")
    model.save(folder / "model.safetensors")
    lwot.data.save(year, folder / "C2-year.h5")
    lwot.data.save(target[20:], folder / "C2-test.h5")
    print_table(table)
    verdict, _, lead = verdict_of(history)
    say(f"Over a simulated year: {verdict.lower()}.", *lead, told, f"Open {folder / 'report.html'}")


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
