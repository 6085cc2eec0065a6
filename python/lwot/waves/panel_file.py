"""Panel files: TOML in, with every fault named, and TOML out."""

import difflib
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import ValidationError

from ..errors import InputError
from ..files import FilePath, atomic, decoded, reading
from .panel import Panel, Table

FLEET = Path(__file__).with_name("fleet")
MOST_BYTES = 2**22

_UNITS = {
    "_mm": "mm",
    "_gpa": "GPa",
    "_kg_m3": "kg/m³",
    "_khz": "kHz",
    "_mhz": "MHz",
    "_us": "µs",
    "_s": "seconds",
    "_g": "grams",
    "_db": "dB",
    "_deg": "degrees",
    "celsius": "°C",
}


def panel_path(name: FilePath) -> Path:
    """A file, or failing that one of the fleet, C0 to C3."""
    packaged = FLEET / f"{str(name).upper()}.toml"
    return packaged if not Path(name).exists() and packaged in FLEET.iterdir() else Path(name)


def load_panel(path: FilePath) -> Panel:
    path = panel_path(path)
    with reading(path, "a panel file in TOML"):
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"it is over {MOST_BYTES >> 20} MB, too large for a panel file")
        return make_panel(tomlkit.parse(decoded(path.read_bytes())).unwrap())


def make_panel(tables: Mapping[str, Any]) -> Panel:
    """From the contents of a panel file."""
    try:
        return Panel.model_validate(tables)
    except ValidationError as error:
        raise InputError("; ".join(dict.fromkeys(_faults(error.errors())))) from None


def save_panel(panel: Panel, path: FilePath, notes: Mapping[str, str] | None = None) -> None:
    """`notes` become comments beside their dotted keys."""
    document = tomlkit.item(panel.model_dump(mode="json", exclude_defaults=True))
    for key, note in (notes or {}).items():
        table, _, name = key.rpartition(".")
        if name in (holder := typing.cast(Any, document[table] if table else document)):
            holder[name].comment(note)
    with atomic(path) as temporary:
        temporary.write_text(tomlkit.dumps(document), "utf-8")


def _faults(errors: list[Any]) -> Iterator[str]:
    keys = list(_keys(Panel))
    named = [(".".join(part for part in error["loc"] if isinstance(part, str)), error) for error in errors]
    meant = {key: _nearest(key, keys) for key, error in named if error["type"] == "extra_forbidden"}
    for key, error in named:
        unit = next((unit for ending, unit in _UNITS.items() if key.endswith(ending)), "")
        if key in meant:
            yield f"there is no key {key}" + (f": did you mean {meant[key]}?" if meant[key] else "")
        elif error["type"] == "missing" and key.rpartition(".")[2] == error["loc"][-1]:
            if key not in meant.values():
                yield f"{key} is missing"
        elif error["type"] == "value_error":
            yield f"{key}: " * bool(key) + str(error["ctx"]["error"])
        elif error["type"] in ("greater_than_equal", "less_than_equal"):
            [(bound, limit)] = error["ctx"].items()
            expected = f"at {'least' if bound == 'ge' else 'most'} {limit:g} {unit}".strip()
            yield f"{key} = {error['input']:g} is out of range: expected {expected}"
        elif error["type"] != "too_short" or len(error["input"]) < error["ctx"]["min_length"]:
            expected = "it has too few entries" if error["type"] == "missing" else error["msg"].lower()
            yield f"{key} has {str(error['input'])[:60]}: {expected}" + f" ({unit})" * bool(unit)


def _keys(table: type[Table], prefix: str = "") -> Iterator[str]:
    for name, field in table.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Table):
                yield from _keys(kind, f"{name}.")


def _nearest(key: str, keys: list[str]) -> str | None:
    """The same name in another table, or a like name in this one."""
    table, _, name = key.rpartition(".")
    for other in keys:
        if other.rpartition(".")[2] == name and not other.startswith("scatter."):
            return other if "." in other else f"{other}, above the first [table]"
    siblings = {other.rpartition(".")[2]: other for other in keys if other.rpartition(".")[0] == table}
    same_quantity = [own for own in siblings if own.split("_")[0] == name.split("_")[0]]
    return next(
        (siblings[own] for own in same_quantity or difflib.get_close_matches(name, siblings, 1)), None
    )
