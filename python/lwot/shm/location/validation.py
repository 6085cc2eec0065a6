"""Trains a network by each method on folds of the target's cases, and finds which method to trust."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...nn import run_training, stack, unstack
from ...parts import Progress, share_of
from ..batches import Batches, Examples
from ..methods import METHODS, FitMap
from ..recipes import Recipe
from .estimator import Estimator, Outputs, new_network, outputs_of, tune
from .locator import Design, Locator, with_noise

FOLDS = 4
LEAST_CASES = 4  # for there to be folds at all
_MOST_ROWS = 4096  # of features, on each side of a transport

Key = TypeVar("Key")


class Trained(NamedTuple):
    estimator: Estimator
    errors: NDArray[np.float64]  # the squared error on each held-out record
    losses: Tensor  # (steps,)


def cases_of(labels: Tensor) -> Tensor:
    """For each record, a number that it shares with the others of its damage case; -1 if it is unlabelled."""
    cases, labelled = torch.full((len(labels),), -1), labels.isfinite().any(1)
    if labelled.any():
        cases[labelled] = labels[labelled].nan_to_num(-1).unique(dim=0, return_inverse=True)[1]
    return cases


@dataclasses.dataclass
class Study:
    """One design, taught by a source and then adapted to the target."""

    design: Design
    recipe: Recipe
    source: Examples | None
    target: Examples
    stand_ins: (
        Examples | None
    )  # records like the source's, to validate on where the target has too few labels
    is_twin: bool
    seed: int
    device: torch.device

    def __post_init__(self) -> None:
        self._generator, cases = torch.Generator().manual_seed(self.seed), cases_of(self.target.labels)
        self._labelled, self._unlabelled = (cases >= 0).nonzero()[:, 0], (cases < 0).nonzero()[:, 0]
        self._folds = 1 if self.stand_ins else FOLDS
        self._fold_of = (
            torch.randperm(len(cases.unique()) - int(len(self._unlabelled) > 0), generator=self._generator)[
                cases[self._labelled]
            ]
            % self._folds
        )
        self._trained: dict[str, Trained] = {}
        self._from_source: tuple[Locator, Tensor] | None = None

    def trained(self, method: str, progress: Progress | None = None) -> Trained:
        if method not in self._trained:
            self._trained[method] = self._validated(*self._train(method, progress))
        return self._trained[method]

    def _train(self, name: str, progress: Progress | None) -> tuple[Locator, Tensor]:
        method, recipe = METHODS[name], self.recipe
        if "source" not in method.needs:
            return self._run(name, [self._fresh()] * self._folds, recipe, progress)
        if not self._from_source:
            larger = {
                "steps": 4 * recipe.steps,
                "source_batch": 6 * recipe.source_batch,
                "rate": recipe.rate / 2,
            }
            own = dataclasses.replace(recipe, **larger) if self.is_twin else recipe  # type: ignore[arg-type]
            self._from_source = self._run("source-only", [self._fresh()], own, share_of(progress, 0, 0.5))
        first, losses = self._from_source
        if method.domains == ("source",):
            return first, losses
        if method.frozen:
            return self._mapped(first, method.frozen), losses
        adapting = dataclasses.replace(
            recipe, steps=math.ceil(recipe.steps / 4), rate=recipe.rate / (16 if self.is_twin else 2)
        )
        start = unstack(first)[0]
        start.generator = self._generator.manual_seed(
            self.seed
        )  # so that it is the same whichever ran before
        network, later = self._run(
            name,
            [start.adapted(recipe) if method.adapted else start] * self._folds,
            adapting,
            share_of(progress, 0.5, 0.5),
        )
        return network, torch.cat([losses, later])

    def _mapped(self, first: Locator, fit: FitMap) -> Locator:
        """Leaves f and g alone, and carries all the target's features, labelled or not, onto the source's."""
        assert self.source
        first.generator = self._generator.manual_seed(self.seed)
        sources = with_noise(self.source.inputs[:_MOST_ROWS], self.design.noise, self._generator)
        source, networks = first.sample(sources, _MOST_ROWS), []
        for fold in range(self._folds):
            rows = torch.cat([self._training_rows(fold), self._unlabelled])
            transport = fit(
                first.sample(self.target.inputs[rows], _MOST_ROWS), source, self.recipe, self.seed
            )
            networks.append(unstack(first)[0].adapted(self.recipe))
            networks[-1].psi = transport.psi
            for own, frame in zip(
                networks[-1].frames.data, (transport.x_frame, transport.y_frame), strict=True
            ):
                own[0] = torch.cat([frame.centre, frame.scale[None]])
        return stack(networks).requires_grad_(False)

    def _training_rows(self, fold: int) -> Tensor:
        return self._labelled if self.stand_ins else self._labelled[self._fold_of != fold]

    def _fresh(self) -> Locator:
        return new_network(self.design, self.recipe, self._generator.manual_seed(self.seed))

    def _run(
        self, name: str, starts: list[Locator], recipe: Recipe, progress: Progress | None
    ) -> tuple[Locator, Tensor]:
        method, network = METHODS[name], stack(starts).to(self.device).train()
        network.generator = self._generator
        sizes = {
            "source": recipe.source_batch + recipe.source_batch % 2,
            "target": recipe.target_batch + recipe.target_batch % 2,
        }
        parts = [
            [
                self._source_part if own == "source" else self._target_part(fold, method.uses_unlabelled)
                for own in method.domains
            ]
            for fold in range(len(starts))
        ]
        batches = Batches(
            parts, [sizes[own] for own in method.domains], [self._generator] * len(starts), self.device
        )
        losses = run_training(recipe.steps, method.step(network, batches, recipe), progress)
        return network.requires_grad_(False), losses.mean(1).cpu()

    @cached_property
    def _source_part(self) -> Examples:
        assert self.source
        return _repeated(self.source, torch.arange(len(self.source.labels)), 6 * self.recipe.source_batch + 2)

    def _target_part(self, fold: int, with_unlabelled: bool) -> Examples:
        rows = self._training_rows(fold)
        if with_unlabelled:  # labelled records then fill about half of a batch
            rows = torch.cat(
                [rows.repeat(max(1, len(self._unlabelled) // max(len(rows), 1))), self._unlabelled]
            )
        return _repeated(self.target, rows, self.recipe.target_batch + 2)

    def _validated(self, network: Locator, losses: Tensor) -> Trained:
        if self.stand_ins:
            psi, network.psi = network.psi, None  # they are not the target's
            held_out, true, network.psi = (
                outputs_of(network, self.stand_ins.inputs),
                self.stand_ins.labels,
                psi,
            )
        else:
            outputs, true = (
                outputs_of(network, self.target.inputs[self._labelled]),
                self.target.labels[self._labelled],
            )
            held_out = Outputs(
                *(own[self._fold_of % len(own), torch.arange(len(true))][None] for own in outputs)
            )
        tuning, errors = tune(self.design, held_out, true.double().numpy())
        return Trained(Estimator(network, tuning), np.nanmean(errors**2, 1), losses)


def _repeated(examples: Examples, rows: Tensor, least: int) -> Examples:
    rows = rows.repeat(math.ceil(least / len(rows)))
    return Examples(examples.inputs[rows], examples.labels[rows])


def most_trusted(candidates: Mapping[Key, Trained]) -> Key:
    """The first, unless a later one is better on the same held-out records by more than chance would give."""
    chosen, *others = candidates
    for key in others:
        gains = candidates[chosen].errors - candidates[key].errors
        if gains.mean() > (1.3 + 6 / len(gains)) * gains.std(ddof=1) / math.sqrt(len(gains)):
            chosen = key
    return chosen
