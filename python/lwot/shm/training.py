"""From data sets to models. Jobs that take the same steps train together, as one stack."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..data import Dataset
from ..errors import InputError
from ..nn import run_training, stack, unstack
from ..nn.devices import Device, usable_device
from ..nn.training import check_finite
from ..parts import Progress, share_of
from .batches import Batches, Examples
from .labels import LabelScale
from .methods import METHODS
from .model import Model, Setup
from .recipes import Recipe, find_recipe, known_name
from .window import Window

# Input samples in one batch of a stack, which bounds its memory. A GPU needs more to be kept busy.
_STACK_SAMPLES = {"cpu": 2**22, "cuda": 2**25}


@dataclass(frozen=True)
class Job:
    """One model to train. The method is by default transport, or target-only where there is no source."""

    source: Dataset | None
    target: Dataset
    seed: int = 0
    method: str | None = None
    recipe: str | Recipe = "paper"


def train(
    source: Dataset | None,
    target: Dataset,
    seed: int = 0,
    *,
    method: str | None = None,
    recipe: str | Recipe = "paper",
    device: Device = "cpu",
    progress: Progress | None = None,
) -> Model:
    """A model of the target structure, from all the labelled records of both data sets."""
    return train_many([Job(source, target, seed, method, recipe)], device=device, progress=progress)[0]


def train_many(
    jobs: Sequence[Job], *, device: Device = "cpu", progress: Progress | None = None
) -> list[Model]:
    """A model for each job, whatever their methods, structures and seeds. Shared work is done once."""
    where = usable_device(device)
    runs = [_plan(job) for job in jobs]
    stacks = _stacks(runs, _STACK_SAMPLES.get(where.type, _STACK_SAMPLES["cpu"]))
    costs = [len(members) * members[0].setup.recipe.steps * members[0].batch_samples() for members in stacks]
    trained: dict[_Run, Model] = {}

    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(where.type, enabled=False):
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
        return sum(self.sizes) * self.setup.recipe.input_length(self.setup.window)


def _plan(job: Job) -> _Run:
    recipe = find_recipe(job.recipe)
    name = known_name(METHODS, job.method or ("target-only" if job.source is None else "transport"), "method")
    method = METHODS[name]
    given = {
        domain: data for domain, data in (("source", job.source), ("target", job.target)) if data is not None
    }
    for domain, data in given.items():
        if not isinstance(data, Dataset):
            raise InputError(
                f"expected the {domain} to be a Dataset, as lwot.load returns, got {type(data).__name__}"
            )
    for domain in sorted(method.needs):
        if domain not in given:
            raise InputError(f"the method {name} needs a {domain} data set")
        if not len(given[domain].labelled()):
            raise InputError(f"the {domain} has no labelled records, and the method {name} needs some")
    if not 0 <= job.seed < 2**63:
        raise InputError(f"expected a seed from 0 to 2^63 - 1, got {job.seed}")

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
    runs: list[_Run], trained: Callable[[_Run], Model], device: torch.device, progress: Progress | None
) -> list[Model]:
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
    losses = run_training(recipe.steps, method.prepare(network, batches, recipe), progress)
    check_finite(network.parameters(), "in the last step")
    return [
        Model(run.setup, own, own_losses.clone())
        for run, own, own_losses in zip(runs, unstack(network), losses.T, strict=True)
    ]


def _examples(setup: Setup, data: Dataset) -> Examples:
    records = data.labelled()
    labels = setup.scale.to_unit(setup.scale.labels_of(data)[records])
    return Examples(setup.recipe.inputs(setup.window, data, records), torch.from_numpy(labels).float())
