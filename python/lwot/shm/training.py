"""From data sets to models."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from numpy.typing import NDArray

from ..data import Dataset
from ..files import FilePath
from ..nn.devices import Device, usable_device
from ..parts import Part, Progress, Runner
from .commissioning import commission
from .job import FALSE_ALARMS, Job
from .model import Model, array_of, models_from
from .paper.training import train_stacks
from .recipes import DEFAULT, Recipe, find_recipe

if TYPE_CHECKING:
    from ..waves import Panel


def train(
    source: Dataset | None,
    target: Dataset,
    seed: int = 0,
    *,
    method: str | None = None,
    recipe: str | Recipe = DEFAULT,
    twin: "Panel | FilePath | None" = None,
    false_alarms: float = FALSE_ALARMS,
    device: Device = "cpu",
    progress: Progress | None = None,
) -> Any:
    """A model of the target structure, from all the records of both data sets. `twin` is its panel file."""
    job = Job(source, target, seed, method, recipe, twin, false_alarms)
    return trained([job.settled()], usable_device(device), progress)[0]


def train_many(
    jobs: Sequence[Job],
    *,
    device: Device = "cpu",
    checkpoint: FilePath | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> list[Model]:
    """A model for each job, whatever their methods, structures and seeds. Shared work is done once.

    The folder `checkpoint` keeps finished models, so that the same call goes on after an interruption.
    `scheduler` is the address of a Dask cluster's.
    """
    where, groups = usable_device(device), defaultdict(list)
    jobs = [job.settled() for job in jobs]
    for number, job in enumerate(jobs):
        groups[job.sharing()].append(number)
    members, models = list(groups.values()), dict[int, Model]()
    parts = [
        Part(
            partial(_as_array, [jobs[number] for number in numbers], where),
            len(numbers),
            repr([jobs[number].identity() for number in numbers]),
        )
        for numbers in members
    ]
    for group, array in Runner(checkpoint, scheduler).results(
        parts, progress, one_thread=where.type == "cpu"
    ):
        models.update(zip(members[group], models_from(array, where), strict=True))
    return [models[number] for number in range(len(jobs))]


def trained(jobs: Sequence[Job], device: torch.device, progress: Progress | None) -> Sequence[Model]:
    """For settled jobs that share their work."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        return (train_stacks if find_recipe(jobs[0].recipe).is_paper else commission)(jobs, device, progress)


def _as_array(jobs: Sequence[Job], device: torch.device, progress: Progress | None) -> NDArray:
    return array_of(trained(jobs, device, progress))
