"""The paper's recipe. Jobs that take the same steps train together, as one stack."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ...data import Dataset
from ...errors import InputError
from ...nn import run_training, stack, unstack
from ...nn.training import check_finite
from ...parts import Progress, share_of
from ..batches import Batches, Examples
from ..job import Job
from ..labels import LabelScale
from ..methods import METHODS
from ..recipes import find_recipe
from ..window import Window
from .model import PaperModel, Setup, input_length, inputs

# Input samples in one batch of a stack, which bounds its memory. A GPU needs more to be kept busy.
_STACK_SAMPLES = {"cpu": 2**22, "cuda": 2**25}


def train_stacks(jobs: Sequence[Job], where: torch.device, progress: Progress | None) -> list[PaperModel]:
    runs = [_plan(job) for job in jobs]
    stacks = _stacks(runs, _STACK_SAMPLES.get(where.type, _STACK_SAMPLES["cpu"]))
    costs = [len(members) * members[0].setup.recipe.steps * members[0].batch_samples() for members in stacks]
    trained: dict[_Run, PaperModel] = {}

    for index, members in enumerate(stacks):
        share = share_of(progress, sum(costs[:index]) / sum(costs), costs[index] / sum(costs))
        models = _train_stack(members, trained.__getitem__, where, share)
        trained.update(zip(members, models, strict=True))
    return [trained[run] for run in runs]


class _Run(NamedTuple):
    """A job with all settled. Equal runs give the same model; data sets compare by identity."""

    setup: Setup
    data: tuple[Dataset, ...]  # for each of the method's domains
    sizes: tuple[int, ...]  # of their parts of a batch
    start: "_Run | None"

    def batch_samples(self) -> int:
        return sum(self.sizes) * input_length(self.setup.recipe, self.setup.window)


def _plan(job: Job) -> _Run:
    recipe = find_recipe(job.recipe)
    name = job.method or ""
    method = METHODS[name]
    given = {
        domain: data for domain, data in (("source", job.source), ("target", job.target)) if data is not None
    }
    if job.twin is not None:
        raise InputError("the paper's recipe takes no twin: simulate it, and give that as the source")
    for domain in sorted(method.needs):
        if domain not in given:
            raise InputError(f"the method {name} needs a {domain} data set")
        if not len(given[domain].labelled()):
            raise InputError(f"the {domain} has no labelled records, and the method {name} needs some")

    window = Window.common(*given.values())
    scale = LabelScale.covering(*(data for data in given.values() if len(data.labelled())))
    for domain in sorted(method.needs):
        notes = window.dead_paths(given[domain])
        for record in (record for record in given[domain].labelled() if notes[record]):
            raise InputError(f"record {record} of the {domain} has {notes[record]}")
    batch = {"source": recipe.source_batch, "target": recipe.target_batch}
    return _Run(
        Setup(recipe, name, int(job.seed), window, job.target.frequency, scale),
        tuple(given[domain] for domain in method.domains),
        tuple(min(batch[domain], len(given[domain].labelled())) for domain in method.domains),
        _plan(dataclasses.replace(job, method=method.starts_from)) if method.starts_from else None,
    )


def _stacks(runs: list[_Run], most_samples: int) -> list[list[_Run]]:
    """Groups of distinct runs, each after those that it starts from."""
    groups = defaultdict(list)
    for run in dict.fromkeys([run.start for run in runs if run.start] + runs):
        setup = run.setup
        groups[setup.recipe, setup.method, run.sizes, run.batch_samples(), len(setup.scale.names)].append(run)
    stacks = []
    for members in groups.values():
        most = max(1, most_samples // members[0].batch_samples())
        stacks += [members[first : first + most] for first in range(0, len(members), most)]
    return stacks


def _train_stack(
    runs: list[_Run], trained: Callable[[_Run], PaperModel], device: torch.device, progress: Progress | None
) -> list[PaperModel]:
    recipe, method = runs[0].setup.recipe, METHODS[runs[0].setup.method]
    generators = [torch.Generator().manual_seed(run.setup.seed) for run in runs]
    networks = [
        trained(run.start).network if run.start else run.setup.network(generator)
        for run, generator in zip(runs, generators, strict=True)
    ]
    network = stack(networks).to(device).train()
    batches = Batches(
        [[_examples(run.setup, data) for data in run.data] for run in runs], runs[0].sizes, generators, device
    )
    losses = run_training(recipe.steps, method.step(network, batches, recipe), progress)
    check_finite(network.parameters(), "in the last step")
    return [
        PaperModel(run.setup, own, own_losses.clone())
        for run, own, own_losses in zip(runs, unstack(network), losses.T, strict=True)
    ]


def _examples(setup: Setup, data: Dataset) -> Examples:
    records = data.labelled()
    labels = setup.scale.to_unit(setup.scale.labels_of(data)[records])
    return Examples(inputs(setup.recipe, setup.window, data, records), torch.from_numpy(labels).float())
