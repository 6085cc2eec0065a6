"""A recipe is the features, the network and the settings that train it."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset
from ..errors import InputError
from .window import Window


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's Tables 5 and 6, as docs/method.md reads them."""

    name: str = "paper"
    filters: tuple[int, ...] = (8, 16, 32, 64)
    taps: tuple[int, ...] = (10, 10, 5, 5)
    pools: tuple[int, ...] = (10, 4, 4, 4)
    dropout: float = 0.05
    features: int = 64
    hidden: tuple[int, ...] = (256, 64, 64, 64)  # of each potential

    steps: int = 1000  # t_iter
    source_batch: int = 80  # n_s
    target_batch: int = 20  # n_t
    rate: float = 1e-4
    source_weight: float = 1.0  # beta_s
    target_weight: float = 1.0  # beta_t
    transport_weight: float = 1e-3  # alpha
    transport_iterations: int = 1  # n_iter
    map_steps: int = 1  # k_iter
    potential_steps: int = 4  # j_iter
    map_rate: float = 0.25e-4
    potential_rate: float = 0.25e-4

    def __post_init__(self) -> None:
        for name in ("steps", "source_batch", "target_batch", "features"):
            if getattr(self, name) < 1:
                raise InputError(f"expected {name} to be at least 1, got {getattr(self, name)}")

    def input_length(self, window: Window) -> int:
        """Zeros pad a record that is too short to pass the pools."""
        return max(2 * len(window.paths) * window.samples, int(np.prod(self.pools)))

    def inputs(self, window: Window, data: Dataset, records: slice | np.ndarray) -> Tensor:
        """(records, 1, length): every path's healthy signal, then every path's record, scaled to [-1, 1]."""
        signals = window.cut(data, data.signals[records])
        baselines = data.required_baselines()
        baselines = window.cut(data, baselines[records] if len(baselines) > 1 else baselines)
        size = signals[0].size
        joined = np.zeros((len(signals), self.input_length(window)), np.float32)
        joined[:, :size] = baselines.reshape(-1, size)
        joined[:, size : 2 * size] = signals.reshape(-1, size)
        peak = np.maximum(joined.max(1, keepdims=True), -joined.min(1, keepdims=True))
        joined /= np.where(peak > 0, peak, 1)
        return torch.from_numpy(joined[:, None])


RECIPES = {"paper": Recipe()}


def known_name(table: Collection[str], name: str, kind: str) -> str:
    """Letter case, and a space or an underscore for a hyphen, do not matter."""
    key = name.strip().lower().replace("_", "-").replace(" ", "-")
    if key not in table:
        raise InputError(f"there is no {kind} named '{name}'; choose from {', '.join(table)}")
    return key


def find_recipe(recipe: str | Recipe) -> Recipe:
    return recipe if isinstance(recipe, Recipe) else RECIPES[known_name(RECIPES, recipe, "recipe")]
