"""A model of the paper's recipe: it gives every record labels, and does not tell healthy from damaged."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ...array_file import Arrays, Settings
from ...data import Dataset
from ...errors import InputError
from ...nn.devices import Device
from ...nn.storage import weights_of, with_weights
from ..labels import LabelScale
from ..methods import METHODS
from ..model import Model, Predictions
from ..recipes import Recipe
from ..window import Window
from .network import Network

_BATCH_SAMPLES = 2**20


def input_length(recipe: Recipe, window: Window) -> int:
    """Zeros pad a record that is too short to pass the pools."""
    return max(2 * len(window.paths) * window.samples, int(np.prod(recipe.pools)))


def inputs(recipe: Recipe, window: Window, data: Dataset, records: slice | np.ndarray) -> Tensor:
    """(records, 1, length): every path's healthy signal, then every path's record, scaled to [-1, 1]."""
    signals = window.cut(data, data.signals[records])
    baselines = data.required_baselines()
    baselines = window.cut(data, baselines[records] if len(baselines) > 1 else baselines)
    size = signals[0].size
    joined = np.zeros((len(signals), input_length(recipe, window)), np.float32)
    joined[:, :size] = baselines.reshape(-1, size)
    joined[:, size : 2 * size] = signals.reshape(-1, size)
    peak = np.maximum(joined.max(1, keepdims=True), -joined.min(1, keepdims=True))
    joined /= np.where(peak > 0, peak, 1)
    return torch.from_numpy(joined[:, None])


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
        length, adapted = input_length(self.recipe, self.window), METHODS[self.method].adapted
        return Network(self.recipe, length, len(self.scale.names), adapted, generator)


class PaperModel(Model, nn.Module):
    def __init__(self, setup: Setup, network: Network, losses: Tensor) -> None:
        super().__init__()
        self.setup, self.network = setup, network.requires_grad_(False).eval()
        self.losses = nn.Buffer(losses)  # at each step of training
        self.recipe, self.method, self.scale = setup.recipe, setup.method, setup.scale

    def batch_size(self, data: Dataset) -> int:
        return max(1, _BATCH_SAMPLES // input_length(self.recipe, self.setup.window))

    def check(self, data: Dataset, on_source: bool) -> None:
        known = self.setup.frequency
        if not on_source and known and data.frequency and abs(data.frequency / known - 1) > 0.01:
            raise InputError(
                f"the model knows a burst of {known:g} Hz, and the data's is {data.frequency:g} Hz"
            )

    @torch.inference_mode()
    def predict_batch(self, data: Dataset, on_source: bool, maps: bool) -> Predictions:
        x = inputs(self.recipe, self.setup.window, data, slice(None)).to(self.losses.device)
        scaled, notes = self.network(x, on_source).double().cpu().numpy(), self.setup.window.dead_paths(data)
        scaled[[bool(note) for note in notes]] = np.nan
        labels = self.scale.from_unit(scaled)
        return Predictions(labels, self.scale.names, notes, labels)

    def contents(self) -> tuple[Settings, Arrays]:
        return dataclasses.asdict(self.setup), weights_of(self)

    @classmethod
    def rebuilt(cls, settings: Settings, arrays: Arrays, device: Device) -> "PaperModel":
        parts = {"recipe": Recipe, "window": Window, "scale": LabelScale}
        setup = Setup(**settings | {name: kind(**settings[name]) for name, kind in parts.items()})
        return with_weights(lambda: cls(setup, setup.network(), torch.empty(setup.recipe.steps)), arrays).to(
            device
        )
