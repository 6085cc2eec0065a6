"""An evaluation as the paper's Figures 10 to 16."""

import itertools
import re
from pathlib import Path

from matplotlib.figure import Figure

from ..shm.evaluation import Transfer
from ..shm.methods import AUTO, METHODS, title_of
from .figures import PALETTE, save_figure

_COLOURS = dict(zip(METHODS, itertools.cycle(PALETTE))) | {AUTO: "black"}


def write_figures(source: str, transfers: dict[str, Transfer], folder: Path) -> None:
    for number, (name, transfer) in enumerate(transfers.items(), 1):
        stem, title = f"{number}-" + re.sub(r"[^\w.-]+", "_", name)[-80:], f"{source} → {name}"
        save_figure(folder / f"{stem}-mse.png", mse_by_method, title, transfer)
        save_figure(folder / f"{stem}-predictions.png", predicted_against_true, title, transfer)
    if indexed := {name: own for name, own in transfers.items() if own.structural_index is not None}:
        save_figure(folder / "mse-against-index.png", mse_against_index, indexed)


def mse_by_method(title: str, transfer: Transfer) -> Figure:
    """Figures 10, 12 and 14."""
    figure, methods = Figure((8, 2.8), layout="constrained"), transfer.summary()["methods"]
    figure.suptitle(title)
    sides = [side for side in ("target", "source") if all(own[f"{side}_mse"] for own in methods.values())]
    for axes, side in zip(
        figure.subplots(1, len(sides), sharex=True, sharey=True, squeeze=False)[0], sides, strict=True
    ):
        for method, measures in methods.items():
            mse = measures[f"{side}_mse"]
            axes.barh(title_of(method), mse["mean"], xerr=mse["std"], color=_COLOURS[method])
        axes.set_xlabel(f"MSE on the {side}'s test records")
    axes.invert_yaxis()
    return figure


def predicted_against_true(title: str, transfer: Transfer) -> Figure:
    """Figures 11, 13 and 15, for the first seed."""
    trials = {method: trials[0] for method, trials in transfer.trials.items()}
    scale = next(iter(trials.values())).model.scale
    figure = Figure((0.6 + 2.1 * len(trials), 0.6 + 2 * len(scale.names)), layout="constrained")
    figure.suptitle(title)
    grid = figure.subplots(len(scale.names), len(trials), squeeze=False, sharey="row")
    for column, (method, trial) in enumerate(trials.items()):
        grid[0, column].set_title(title_of(method))
        for row, (name, *span) in enumerate(zip(scale.names, scale.low, scale.high, strict=True)):
            axes = grid[row, column]
            axes.plot(span, span, color="0.7", linewidth=1, zorder=0)
            for side, score, colour in (
                ("source", trial.source, "0.55"),
                ("target", trial.target, _COLOURS[method]),
            ):
                if score:
                    axes.scatter(score.true[:, row], score.predicted[:, row], 9, colour, label=side)
            axes.set(xlabel=f"true {name}", ylabel=None if column else f"predicted {name}")
    grid[0, 0].legend(fontsize=7, handletextpad=0)
    return figure


def mse_against_index(transfers: dict[str, Transfer]) -> Figure:
    """Figure 16."""
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    names = sorted(transfers, key=lambda name: transfers[name].structural_index or 0)
    indexes = [transfers[name].structural_index or 0 for name in names]
    summaries = [transfers[name].summary()["methods"] for name in names]
    for method in summaries[0]:
        errors = [summary[method]["target_mse"] for summary in summaries]
        means, spreads = [mse["mean"] for mse in errors], [mse["std"] or 0 for mse in errors]
        axes.errorbar(indexes, means, spreads, marker="o", color=_COLOURS[method], label=title_of(method))
    axes.secondary_xaxis("top").set_xticks(indexes, names)
    axes.set(xlabel="Structural Index", ylabel="MSE on the target's test records", ylim=(0, None))
    figure.legend(loc="outside right center", frameon=False)
    return figure
