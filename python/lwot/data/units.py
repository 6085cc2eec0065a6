"""Units as people and instruments write them."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

from ..errors import InputError

_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0}

# Words and their symbols, replaced in this order.
_SPELLINGS = {
    r"celsius|celcius|centigrade": "c",
    r"fahrenheit": "f",
    r"kelvins?": "k",
    r"percent|pct": "%",
    r"microns?": "um",
    r"inch(es)?": "in",
    r"pico": "p",
    r"nano": "n",
    r"micro": "u",
    r"milli": "m",
    r"centi": "c",
    r"kilo": "k",
    r"mega": "m",
    r"giga": "g",
    r"sec(ond)?s?": "s",
    r"volts?": "v",
    r"met(er|re)s?": "m",
    r"hertz|(samples|sa?)(/|per)s|sps": "hz",
}

# For each quantity, what one of each unit is in lwot's own.
SCALES: dict[str, dict[str, float]] = {
    "time": {f"{prefix}s": scale for prefix, scale in _PREFIXES.items()},
    "voltage": {f"{prefix}v": scale for prefix, scale in _PREFIXES.items()} | {"kv": 1e3},
    "frequency": {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
    "length": {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "in": 0.0254},
}

# Each scale's reading at 0 °C, and its degrees in one of Celsius.
_TEMPERATURE_SCALES = {"c": (0.0, 1.0), "k": (273.15, 1.0), "f": (32.0, 1.8)}
_UNITS_WITHOUT_BRACKETS = {"c", "%", "samples"}.union(*SCALES.values())


@lru_cache(maxsize=1024)
def plain_unit(unit: str) -> str:
    """In lower case, with u for µ, and symbols for words."""
    unit = unicodedata.normalize("NFKC", re.sub("[º˚]", "", unit)).lower().replace("μ", "u")
    unit = re.sub(r"[\s()\[\]°]|deg(rees?|\.)?", "", unit)
    for word, symbol in _SPELLINGS.items():
        unit = re.sub(word, symbol, unit)
    return unit


def scale_of(unit: str | None, quantity: str) -> float | None:
    return None if unit is None else SCALES[quantity].get(plain_unit(unit))


def is_unit_of(unit: str | None, quantity: str) -> bool:
    known = _TEMPERATURE_SCALES if quantity == "temperature" else SCALES[quantity]
    return unit is not None and plain_unit(unit) in known


def split_unit(header: str) -> tuple[str, str | None]:
    """From "x [mm]", "Time (µs)", "t/us", "x in mm" or "x_mm". Without brackets, only a known unit counts."""
    header = header.strip()
    if bracketed := re.fullmatch(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]", header):
        return bracketed[1], bracketed[2].strip()
    ending = re.fullmatch(r"(.+?)(?:\s+in\s+|\s*[/_]\s*|\s+)([^\s/_]+)", header)
    if ending and plain_unit(ending[2]) in _UNITS_WITHOUT_BRACKETS:
        return ending[1], ending[2]
    return header, None


def in_own_unit(value: Any, unit: str | None, quantity: str) -> Any:
    """In seconds, volts, Hz, metres or °C. A value with no unit is taken to be so already."""
    if not unit:
        return value
    if not is_unit_of(unit, quantity):
        raise InputError(f"'{unit}' is not a unit of {quantity}")
    if quantity == "temperature":
        freezing, degrees = _TEMPERATURE_SCALES[plain_unit(unit)]
        return (value - freezing) / degrees
    return value * SCALES[quantity][plain_unit(unit)]


def parse_hertz(text: str) -> float:
    """Such as "100 kHz", "2.5MHz" or "80000"."""
    parts = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*([a-z/]*)\s*", text.lower())
    if not parts or not float(parts[1]):
        raise InputError(f"expected a frequency such as 100kHz, got '{text}'")
    return in_own_unit(float(parts[1]), parts[2], "frequency")


def show_hertz(hertz: float, digits: int = 6) -> str:
    larger_units = ((1e9, "GHz"), (1e6, "MHz"), (1e3, "kHz"))
    scale, unit = next(((scale, unit) for scale, unit in larger_units if hertz >= scale), (1.0, "Hz"))
    rounded = float(f"{hertz / scale:.{digits}g}")
    return f"{rounded:g} {unit}"
