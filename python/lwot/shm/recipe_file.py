"""Recipes as JSON. A file needs only the settings in which it differs from the recipe that it names."""

import dataclasses
import difflib
import json
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import FilePath, reading, syntax_error, typed_text
from ..outputs import Kind, new_output
from .recipes import DEFAULT, RECIPES, Recipe, known_name

MOST_MEGABYTES = 1

_SETTINGS = [field.name for field in dataclasses.fields(Recipe)]


def load_recipe(path: FilePath) -> Recipe:
    with reading(path, "a recipe in JSON"):
        given = _settings_in(Path(path))
        base = RECIPES[known_name(RECIPES, str(given.pop("name", DEFAULT)), "recipe")]
        return dataclasses.replace(base, **{name: _as_setting(name, value) for name, value in given.items()})


def save_recipe(recipe: Recipe, path: FilePath, force: bool = False) -> None:
    with new_output(path, RECIPE_FILE, force) as temporary:
        temporary.write_text(_as_json(dataclasses.asdict(recipe)), "utf-8")


def _as_json(settings: dict[str, Any]) -> str:
    return json.dumps(settings, indent=2) + "\n"


def _is_earlier_recipe(path: Path) -> bool:
    """lwot writes every setting, in order and in one layout."""
    settings = _settings_in(path)
    return list(settings) == _SETTINGS and path.read_text("utf-8") == _as_json(settings)


RECIPE_FILE = Kind("a recipe", (".json",), _is_earlier_recipe, needs_suffix=True)


def _settings_in(path: Path) -> dict[str, Any]:
    text = typed_text(path, MOST_MEGABYTES)
    if not text.strip():
        raise InputError("it is empty")
    try:
        settings = json.loads(text, object_pairs_hook=_by_known_names)
    except json.JSONDecodeError as error:
        reason = f"{error.msg}. JSON allows no comments, and no comma after the last setting"
        raise syntax_error(text, error.lineno, "JSON", reason) from error
    if not isinstance(settings, dict):
        raise InputError('expected settings in braces, such as {"steps": 500}')
    return settings


def _by_known_names(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Letter case, and a space or a hyphen for an underscore, do not matter."""
    settings = {}
    for key, value in pairs:
        name = key.strip().lower().replace("-", "_").replace(" ", "_")
        if name not in _SETTINGS:
            like = difflib.get_close_matches(name, _SETTINGS, 1)
            advice = f"did you mean {like[0]}?" if like else f"choose from {', '.join(_SETTINGS)}"
            raise InputError(f"a recipe has no setting {key}: {advice}")
        if name in settings:
            raise InputError(f"it gives {name} twice")
        settings[name] = value
    return settings


def _as_setting(name: str, value: Any) -> Any:
    """As its own type if it converts, as "200" and 2e2 do for steps. `Recipe` refuses what does not."""
    import pydantic

    if isinstance(value, bool):  # which would convert to the number 0 or 1
        return value
    try:
        return pydantic.TypeAdapter(Recipe.__annotations__[name]).validate_python(value)
    except pydantic.ValidationError:
        return value
