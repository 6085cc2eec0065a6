"""The paper's experiment: every method, from one source to each target, over several seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..data import Dataset
from ..errors import InputError
from ..nn.devices import Device
from ..parts import Progress
from .indexes import structural_index
from .methods import METHODS
from .model import Model
from .recipes import Recipe, known_name
from .training import Job, train_many

SOURCE_SHARE, TARGET_SHARE = 0.8, 0.2  # of the damage cases, for training


class Split(NamedTuple):
    train: Dataset
    test: Dataset


@dataclass(frozen=True)
class Score:
    """A model's predictions for held-out records, and their errors."""

    true: NDArray[np.float64]
    predicted: NDArray[np.float64]
    mse: float  # the mean over labels, each scaled to [0, 1] over its range
    error_mm: float | None  # the mean distance from the true position, where x and y are labels


@dataclass(frozen=True)
class Trial:
    model: Model
    target: Score
    source: Score


@dataclass(frozen=True)
class Transfer:
    """From the source to one target."""

    structural_index: float
    trials: dict[str, list[Trial]]  # for each method, one for each seed

    def summary(self) -> dict[str, Any]:
        return {
            "structural_index": self.structural_index,
            "methods": {
                method: {
                    "target_mse": _spread([trial.target.mse for trial in trials]),
                    "source_mse": _spread([trial.source.mse for trial in trials]),
                    "target_error_mm": _spread([trial.target.error_mm for trial in trials]),
                }
                for method, trials in self.trials.items()
            },
        }


def evaluate(
    source: Dataset,
    targets: Mapping[str, Dataset],
    *,
    seeds: int = 3,
    methods: Sequence[str] | None = None,
    recipe: str | Recipe = "paper",
    source_cases: int | None = None,
    target_cases: int | None = None,
    device: Device = "cpu",
    progress: Progress | None = None,
) -> dict[str, Transfer]:
    """Trains on some damage cases (by default 80% of the source's, 20% of a target's); tests on the rest."""
    if seeds < 1 or not targets:
        raise InputError(f"expected at least one seed and one target, got {seeds} and {len(targets)}")
    methods = list(dict.fromkeys(known_name(METHODS, method, "method") for method in methods or METHODS))
    indexes = {name: structural_index(source, target) for name, target in targets.items()}
    jobs, tests = [], []
    for seed in range(seeds):
        of_source = split(source, source_cases, SOURCE_SHARE, seed, "the source")
        for name, target in targets.items():
            of_target = split(target, target_cases, TARGET_SHARE, seed, name)
            held_out = (
                _unseen(of_target.test, of_source.train, name),
                _unseen(of_source.test, of_target.train, "the source"),
            )
            jobs += [Job(of_source.train, of_target.train, seed, method, recipe) for method in methods]
            tests += [(name, *held_out)] * len(methods)

    transfers = {name: Transfer(index, {}) for name, index in indexes.items()}
    for model, (name, of_target_test, of_source_test) in zip(
        train_many(jobs, device=device, progress=progress), tests, strict=True
    ):
        trial = Trial(model, score(model, of_target_test), score(model, of_source_test, on_source=True))
        transfers[name].trials.setdefault(model.setup.method, []).append(trial)
    return transfers


def split(data: Dataset, cases: int | None, share: float, seed: int, name: str) -> Split:
    """Records with the same labels are one case, and stay together. Seed 0 trains on the first cases."""
    records = data.labelled()
    if data.labels is None or not len(records):
        raise InputError(f"{name} has no labelled records")
    _, first_record, case_of = np.unique(data.labels[records], axis=0, return_index=True, return_inverse=True)
    order = first_record.argsort()
    count = min(max(round(share * len(order)), 1), len(order) - 1) if cases is None else cases
    if not 0 < count < len(order):
        raise InputError(
            f"{name} has {len(order)} damage cases: training on {count} leaves none for training or testing"
        )
    if seed:
        order = np.random.default_rng(seed).permutation(order)
    in_training = np.isin(case_of.ravel(), order[:count])
    return Split(data[records[in_training]], data[records[~in_training]])


def score(model: Model, data: Dataset, on_source: bool = False) -> Score:
    scale, predictions = model.setup.scale, model.predict(data, on_source=on_source)
    for note in filter(None, predictions.notes):
        raise InputError(f"a test record has {note}")
    true, predicted = scale.labels_of(data), predictions.labels
    position = [column for column, name in enumerate(scale.names) if name.casefold() in ("x", "y")]
    misses = np.linalg.norm((predicted - true)[:, position], axis=1)
    mse = np.square(scale.to_unit(predicted) - scale.to_unit(true)).mean()
    return Score(true, predicted, float(mse), 1000 * float(misses.mean()) if len(position) == 2 else None)


def _unseen(test: Dataset, other_training: Dataset, name: str) -> Dataset:
    """Drops the test records that the other side trains on, as when a structure is its own target."""
    seen = {hash(record.tobytes()) for record in other_training.signals}
    unseen = np.array([hash(record.tobytes()) not in seen for record in test.signals])
    if not unseen.any():
        raise InputError(f"every test record of {name} is also a training record of the other data set")
    return test if unseen.all() else test[unseen]


def _spread(values: Sequence[Any]) -> dict[str, Any] | None:
    if values[0] is None:
        return None
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "std": deviation, "values": list(values)}
