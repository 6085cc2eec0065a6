"""A trained model: its network, its preprocessing, its predictions and its file."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import nn

from ..data import Dataset
from ..errors import InputError
from ..files import FilePath
from ..nn.devices import Device, usable_device
from ..nn.storage import load_module, save_module
from ..parts import Progress
from .labels import LabelScale
from .methods import METHODS
from .network import Network
from .recipes import Recipe
from .window import Window

KIND, VERSION = "lwot model", 1

_BATCH_SAMPLES = 2**20


@dataclass(frozen=True)
class Predictions:
    """A row for each record. It converts to its `labels` array, and `predictions["x"]` is one column."""

    labels: NDArray[np.float64]  # in their own units; NaN where the record cannot be judged
    label_names: tuple[str, ...]
    notes: list[str]  # why not, or empty

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, name: str) -> NDArray[np.float64]:
        return dict(zip(self.label_names, self.labels.T, strict=True))[name]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        return np.array(self.labels, dtype)


@dataclass(frozen=True)
class Setup:
    """All that a model needs beside its weights, and how it was made."""

    recipe: Recipe
    method: str
    seed: int
    window: Window
    frequency: float | None  # of the target's burst
    scale: LabelScale

    def network(self, generator: torch.Generator | None = None) -> Network:
        length, adapted = self.recipe.input_length(self.window), METHODS[self.method].adapted
        return Network(self.recipe, length, len(self.scale.names), adapted, generator)


class Model(nn.Module):
    """What `lwot.train` returns."""

    def __init__(self, setup: Setup, network: Network, losses: torch.Tensor) -> None:
        super().__init__()
        self.setup, self.network = setup, network.requires_grad_(False).eval()
        self.losses = nn.Buffer(losses)  # at each step of training

    @torch.inference_mode()
    def predict(
        self, data: Dataset, *, on_source: bool = False, progress: Progress | None = None
    ) -> Predictions:
        """The labels of the target structure's records, or with `on_source` of the source's."""
        setup, device = self.setup, self.losses.device
        if (
            not on_source
            and setup.frequency
            and data.frequency
            and abs(data.frequency / setup.frequency - 1) > 0.01
        ):
            raise InputError(
                f"the model knows a burst of {setup.frequency:g} Hz, and the data's is {data.frequency:g} Hz"
            )
        batch = max(1, _BATCH_SAMPLES // setup.recipe.input_length(setup.window))
        scaled = np.empty((len(data), len(setup.scale.names)))
        for first in range(0, len(data), batch):
            records = slice(first, first + batch)
            inputs = setup.recipe.inputs(setup.window, data, records).to(device)
            scaled[records] = self.network(inputs, on_source).float().cpu().numpy()
            if progress:
                progress(min(1, (first + batch) / len(data)))
        notes = setup.window.dead_paths(data)
        scaled[[bool(note) for note in notes]] = np.nan
        return Predictions(setup.scale.from_unit(scaled), setup.scale.names, notes)

    def save(self, path: FilePath) -> None:
        save_module(self, dataclasses.asdict(self.setup), path, KIND, VERSION)


def load_model(path: FilePath, device: Device = "cpu") -> Model:
    """Reads what `Model.save` wrote. Nothing in the file is run."""
    where = usable_device(device)
    return load_module(_unweighted_model, path, KIND, VERSION).to(where)


def _unweighted_model(settings: dict[str, Any]) -> Model:
    parts = {"recipe": Recipe, "window": Window, "scale": LabelScale}
    setup = Setup(**settings | {name: kind(**_with_tuples(settings[name])) for name, kind in parts.items()})
    return Model(setup, setup.network(), torch.empty(setup.recipe.steps))


def _with_tuples(value: Any) -> Any:
    """JSON made lists of them."""
    if isinstance(value, dict):
        return {key: _with_tuples(entry) for key, entry in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
