"""One source, adapted to each of many targets."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import DivergenceError, InputError
from ..files import locked
from ..nn.devices import Device, usable_device
from ..parts import Part, Progress, Runner
from .job import Job
from .model import Model, array_of, load_model, models_from
from .monitor import Monitor
from .training import trained


def train_fleet(
    jobs: Mapping[str, Job], device: Device, runner: Runner, progress: Progress | None
) -> Iterator[tuple[str, Model | str]]:
    """Each target's name and model, as they come; or why it has none, which does not stop the others."""
    where, names, settled = usable_device(device), list(jobs), [job.settled() for job in jobs.values()]
    parts = [Part(partial(_model_or_reason, job, where), 1, job.identity()) for job in settled]
    for number, result in runner.results(parts, progress, one_thread=where.type == "cpu"):
        yield names[number], str(result) if result.dtype.kind == "U" else list(models_from(result, where))[0]


def saved_over(model: Model, path: Path) -> Model:
    """Saves a structure's new model, with the changes that were made to its last one's baselines."""
    with locked(path):
        if isinstance(model, Monitor) and path.exists():
            model = model.with_changes_of(load_model(path))
        model.save(path)
    return model


def _model_or_reason(job: Job, device: torch.device, progress: Progress | None) -> NDArray:
    try:
        return array_of(trained([job], device, progress))
    except (InputError, DivergenceError) as error:
        return np.array(str(error))
