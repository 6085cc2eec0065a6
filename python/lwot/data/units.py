"""Units as people and instruments write them."""

import re
from functools import lru_cache
from typing import Any

from ..errors import InputError

_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0}
_SPELT = {"pico": "p", "nano": "n", "micro": "u", "milli": "m", "centi": "c", "kilo": "k", "mega": "m"}
_BASES = {r"sec(ond)?s?": "s", r"volts?": "v", r"met(er|re)s?": "m", r"hertz|sa?/s|sps": "hz"}

# For each quantity, what one of each unit is in lwot's own.
SCALES: dict[str, dict[str, float]] = {
    "time": {f"{prefix}s": scale for prefix, scale in _PREFIXES.items()},
    "voltage": {f"{prefix}v": scale for prefix, scale in _PREFIXES.items()} | {"kv": 1e3},
    "frequency": {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
    "length": {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "in": 0.0254, "inch": 0.0254},
}


@lru_cache(maxsize=1024)
def plain_unit(unit: str) -> str:
    """In lower case, with u for µ, and symbols for words."""
    unit = re.sub(r"[\s()\[\]°º]|deg(rees?)?", "", unit.lower()).translate(str.maketrans("µμ", "uu"))
    for word, symbol in (_SPELT | _BASES).items():
        unit = re.sub(word, symbol, unit)
    return unit


def scale_of(unit: str | None, quantity: str) -> float | None:
    return None if unit is None else SCALES[quantity].get(plain_unit(unit))


def split_unit(header: str) -> tuple[str, str | None]:
    """From "x [mm]", "Time (µs)", "t/us", "x in mm" or "x_mm". Without brackets, only a known unit counts."""
    if bracketed := re.fullmatch(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]", header.strip()):
        return bracketed[1], bracketed[2].strip()
    if ending := re.fullmatch(r"(.+?)(?:\s+in\s+|\s*[/_]\s*|\s+)([^\s/_]+)", header.strip()):
        known = {"c", "samples"}.union(*SCALES.values())
        if plain_unit(ending[2]) in known:
            return ending[1], ending[2]
    return header.strip(), None


def in_own_unit(value: Any, unit: str | None, quantity: str) -> Any:
    """In seconds, volts, Hz, metres or °C. A value with no unit is taken to be so already."""
    if not unit:
        return value
    if quantity == "temperature":
        celsius = {"c": value, "celsius": value, "k": value - 273.15, "f": (value - 32) / 1.8}
        if plain_unit(unit) in celsius:
            return celsius[plain_unit(unit)]
    elif scale := scale_of(unit, quantity):
        return value * scale
    raise InputError(f"'{unit}' is not a unit of {quantity}")


def parse_hertz(text: str) -> float:
    """Such as "100 kHz", "2.5MHz" or "80000"."""
    if not (parts := re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*([a-z/]*)\s*", text.lower())) or not float(
        parts[1]
    ):
        raise InputError(f"expected a frequency such as 100kHz, got '{text}'")
    return in_own_unit(float(parts[1]), parts[2], "frequency")


def show_hertz(hertz: float, digits: int = 6) -> str:
    scale, unit = next(
        pair
        for pair in ((1e9, "GHz"), (1e6, "MHz"), (1e3, "kHz"), (1, "Hz"))
        if hertz >= pair[0] or pair[0] == 1
    )
    return f"{float(f'{hertz / scale:.{digits}g}'):g} {unit}"
