"""A search over a recipe's settings, by Optuna. It is judged on part of the target's cases, and sees no
others."""

import dataclasses
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data import Dataset
from ..errors import DivergenceError, InputError
from ..files import FilePath
from ..nn.devices import Device
from ..parts import Progress
from .evaluation import Split, score, split
from .job import Job
from .recipes import DEFAULT, HIGHEST, Recipe, find_recipe
from .training import train_many
from .trials import open_journal

if TYPE_CHECKING:
    import optuna

SPLITS, TRAINING_SHARE = 2, 0.6

# Table 5's settings, each searched from so many times less than the recipe's value to so many times more.
_PAPER = {
    "transport_weight": 30,
    "source_weight": 4,
    "target_weight": 4,
    "steps": 2,
    "transport_iterations": 3,
    "map_steps": 4,
    "potential_steps": 4,
    "source_batch": 2,
    "target_batch": 2,
    "rate": 10,
    "map_rate": 10,
    "potential_rate": 10,
}
# Those of them that the default recipe uses, and its own.
_WAVES = {
    "steps": 2,
    "transport_iterations": 3,
    "source_batch": 2,
    "target_batch": 2,
    "rate": 4,
    "decay": 10,
    "label_cost": 5,
}


def tune(
    source: Dataset | None,
    target: Dataset,
    trials: int = 20,
    *,
    recipe: str | Recipe = DEFAULT,
    method: str | None = None,
    seed: int = 0,
    journal: FilePath | None = None,
    device: Device = "cpu",
    scheduler: str | None = None,
    progress: Progress | None = None,
    force: bool = False,
) -> tuple[Recipe, list[float]]:
    """The best recipe, and each trial's held-out MSE, of which the first is the given recipe's.

    With a `journal` file the search goes on from the trials in it, until there are `trials` in all. `force`
    lets a new journal replace a file of another kind.
    """
    import optuna

    recipe = find_recipe(recipe)
    if trials < 1:
        raise InputError(f"expected at least 1 trial, got {trials}")
    job = Job(source, target, seed, method, recipe).settled()
    factors = _PAPER if recipe.is_paper else _WAVES
    splits = [
        split(target, None, TRAINING_SHARE, 1 + seed * SPLITS + index, "the target")
        for index in range(SPLITS)
    ]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        storage=None if journal is None else open_journal(Path(journal), force),
        study_name=hashlib.sha256(job.identity().encode()).hexdigest(),
        load_if_exists=True,
    )

    def finished() -> list["optuna.trial.FrozenTrial"]:
        return study.get_trials(states=(optuna.trial.TrialState.COMPLETE,))

    while (done := len(finished())) < trials:
        # Seeded by the count, so that a search that is resumed is the one that was not interrupted.
        study.sampler = optuna.samplers.TPESampler(seed=(seed * 100_003 + done) % 2**32, n_startup_trials=6)
        if not done:
            study.enqueue_trial({name: getattr(recipe, name) for name in factors})
        trial = study.ask()
        settings = {
            name: _suggest(trial, name, getattr(recipe, name), factor) for name, factor in factors.items()
        }
        candidate = dataclasses.replace(job, recipe=dataclasses.replace(recipe, **settings))
        study.tell(trial, _held_out_mse(candidate, splits, device, scheduler))
        if progress:
            progress((done + 1) / trials)
    return dataclasses.replace(recipe, **study.best_params), [trial.values[0] for trial in finished()]


def _held_out_mse(job: Job, splits: list[Split], device: Device, scheduler: str | None) -> float:
    jobs = [dataclasses.replace(job, target=part.train) for part in splits]
    try:
        models = train_many(jobs, device=device, scheduler=scheduler)
    except DivergenceError:
        return 1.0  # the most that an MSE can be
    return sum(score(model, part.test).mse for model, part in zip(models, splits, strict=True)) / len(splits)


def _suggest(trial: "optuna.Trial", name: str, value: Any, factor: float) -> Any:
    if name in HIGHEST:
        highest = min(HIGHEST[name], round(value * factor))
        return trial.suggest_int(name, max(1, round(value / factor)), highest, log=True)
    return trial.suggest_float(name, value / factor, value * factor, log=value > 0)
