"""One source, adapted to each of many targets."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import DivergenceError, InputError
from ..nn.devices import Device, usable_device
from ..parts import Part, Progress, Runner
from .job import Job
from .model import Model, array_of, models_from
from .training import trained


def train_fleet(
    jobs: Mapping[str, Job], device: Device, runner: Runner, progress: Progress | None
) -> Iterator[tuple[str, Model | str]]:
    """Each target's name and model, as they come; or why it has none, which does not stop the others."""
    where = usable_device(device)
    names = list(jobs)
    settled = [job.settled() for job in jobs.values()]
    parts = [Part(partial(_model_or_reason, job, where), 1, job.identity()) for job in settled]
    for number, result in runner.results(parts, progress, one_thread=where.type == "cpu"):
        if result.dtype.kind == "U":
            yield names[number], str(result)
        else:
            [model] = models_from(result, where)
            yield names[number], model


def _model_or_reason(job: Job, device: torch.device, progress: Progress | None) -> NDArray:
    try:
        return array_of(trained([job], device, progress))
    except (InputError, DivergenceError) as error:
        return np.array(str(error))
