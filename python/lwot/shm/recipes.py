"""A recipe is the features, the network and the settings that train it."""

import dataclasses
import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..files import decoded, reading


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

    anneal: bool = False  # whether the rate warms up and falls
    decay: float = 0.0  # of the weights
    label_cost: float = 0.0  # the weight of the predicted labels among the features that are transported
    twin_cases: int = 14_000

    def __post_init__(self) -> None:
        for name in ("steps", "source_batch", "target_batch", "features", "twin_cases"):
            if getattr(self, name) < 1:
                raise InputError(f"expected {name} to be at least 1, got {getattr(self, name)}")

    @property
    def is_paper(self) -> bool:
        return self.name != "waves"


# Its networks are in lwot.shm.location, and have no convolutions. A twin's takes more steps, of larger
# batches.
WAVES = Recipe(
    "waves",
    (),
    (),
    (),
    dropout=0.0,
    hidden=(64, 32),
    steps=900,
    source_batch=24,
    target_batch=12,
    rate=8e-3,
    transport_iterations=300,
    map_rate=1e-4,
    anneal=True,
    decay=0.1,
    label_cost=10.0,
)
RECIPES = {"waves": WAVES, "paper": Recipe()}
DEFAULT = "waves"
AUTO = "auto"  # the method that does best in cross-validation


def known_name(table: Collection[str], name: str, kind: str) -> str:
    """Letter case, and a space or an underscore for a hyphen, do not matter."""
    key = name.strip().lower().replace("_", "-").replace(" ", "-")
    if key not in table:
        raise InputError(f"there is no {kind} named '{name}'; choose from {', '.join(table)}")
    return key


def find_recipe(recipe: str | Recipe) -> Recipe:
    """By its name, or from a file that `lwot tune` wrote."""
    if isinstance(recipe, Recipe):
        return recipe
    if not recipe.lower().endswith(".json"):
        return RECIPES[known_name(RECIPES, recipe, "recipe")]
    with reading(recipe, "a recipe in JSON"):
        import pydantic

        given = json.loads(decoded(Path(recipe).read_bytes()))
        base = dataclasses.asdict(RECIPES[known_name(RECIPES, given.get("name", DEFAULT), "recipe")])
        if unknown := set(given) - set(base):
            raise InputError(f"a recipe has no setting {', '.join(sorted(unknown))}")
        return pydantic.TypeAdapter(Recipe).validate_python(base | given)
