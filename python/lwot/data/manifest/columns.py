"""What a column's title means, and how its cells are read. docs/importing.md describes them."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ...errors import InputError
from ..readers.channel import plain_name
from ..units import in_own_unit, is_unit_of, plain_unit, split_unit
from .cells import Numbers, record_name, truth

REQUIRED = ("file", "channel", "record", "actuator", "sensor")
OPTIONAL = ("healthy", "baseline", "sampling_rate", "trigger", "frequency", "temperature", "time")
DAY_PARTS = ("year", "month", "day")
CLOCK_PARTS = ("hour", "minute", "second")
TIME_COLUMNS = ("date", "time", "time_zone", *DAY_PARTS, *CLOCK_PARTS)
NUMERIC = ("sampling_rate", "trigger", "frequency", "temperature")

_LEAST_HERTZ = 1e3
_MOST_CELSIUS = 220

# Titles without case, spaces or underscores.
_OTHER_TITLES = {
    "file": ("filename", "filepath"),
    "sampling_rate": ("samplerate", "samplingfrequency", "samplefrequency", "samplingfreq", "fs"),
    "frequency": ("freq",),
    "temperature": ("temp",),
    "date": ("datum",),
    "time": ("datetime", "timestamp", "timeofday", "dateandtime", "uhrzeit"),
    "time_zone": ("tz", "utcoffset"),
}
_NAMES = {plain_name(name): name for name in REQUIRED + OPTIONAL + TIME_COLUMNS}
_NAMES |= {title: name for name, titles in _OTHER_TITLES.items() for title in titles}

_ZONE_AFTER_TITLE = re.compile(r"(.+?)[\s_,]+((?:UTC|GMT|local|unix|epoch)\b.*)", re.IGNORECASE)
DEGREES = re.compile(
    r"(?:[°º˚]|(?<![a-z])deg(?:rees?)?)[\s_]*[CFK](?![a-z])|[℃℉]|celsius|centigrade|fahrenheit|kelvin",
    re.IGNORECASE,
)
_TEMPERATURE_WORD = re.compile(r"temp|tmp|temp[eé]ratuu?r[ea]?s?|температура")
_OF_THE_AIR = re.compile(r"t?(amb|ambient)|oat|t(air|room|plate|panel|surface|oven|chamber)")
_OF_A_VISIT = (
    r"(?:start|measure(?:ment|d)|acqui(?:sition|red)|record(?:ing|ed)?|visit|inspect(?:ion|ed)|test(?:ed)?)"
)
_DATE_TITLE = re.compile(rf"{_OF_A_VISIT}(date|on)|date(of)?{_OF_A_VISIT}")
_TIME_TITLE = re.compile(rf"{_OF_A_VISIT}(time|at)|time(of)?{_OF_A_VISIT}")
_FREQUENCY_WORD = re.compile(r"freq|fr[eé][qc]uen(cy|ce|z|cia)|fc")
OF_A_FILTER = re.compile(r"filter|cut.?off|bandwidth|(low|high|band).?pass", re.IGNORECASE)
_SAMPLING_WORD = re.compile(r"sampl.*|rate|fs|sr|daq|adc|acquisition")


class Heading(NamedTuple):
    name: str  # one of lwot's columns if `is_known`, and otherwise the title without its unit
    unit: str | None
    is_known: bool = False
    is_inferred: bool = False  # from its unit or a word in it


class Trigger(NamedTuple):
    value: float
    counts_samples: bool  # or else seconds


@lru_cache(maxsize=1024)
def heading_of(title: str, unit_in_cells: str | None = None) -> Heading:
    if title.startswith("#"):
        return Heading(title, None)
    name, unit = split_unit(title)
    if not unit and (zoned := _ZONE_AFTER_TITLE.fullmatch(title)):
        name, unit = zoned.groups()
    if known := _NAMES.get(plain_name(name)):
        if known == "temperature" and (degrees := DEGREES.search(title)):
            unit = degrees[0].replace("_", "")
        return Heading(known, unit, is_known=True)
    if known := _NAMES.get(plain_name(title)):
        return Heading(known, None, is_known=True)
    return _inferred(title, name, unit, unit_in_cells) or Heading(name, unit)


def position_of(name: str, titles: list[str]) -> int | None:
    """Of the column with one of lwot's names, or a label's."""
    names = [heading_of(title).name.casefold() for title in titles]
    return names.index(name.casefold()) if name.casefold() in names else None


def lone_parts(names: Collection[str]) -> set[str]:
    """The likes of "year" and "hour" that give no time with these columns. They may count a test's days."""
    has_day = all(part in names for part in DAY_PARTS)
    lone = set() if has_day else set(DAY_PARTS)
    if "hour" not in names or not (has_day or "date" in names):
        lone.update(CLOCK_PARTS)
    return lone


def _inferred(title: str, name: str, unit: str | None, unit_in_cells: str | None) -> Heading | None:
    """One of lwot's columns under another title, such as "temp_F", "burst [kHz]" or "start time"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"\b(temp)([cfk])\b", r"\1 \2", spaced))
    for known, form in (("date", _DATE_TITLE), ("time", _TIME_TITLE)):
        if form.fullmatch(plain_name(name)):
            return Heading(known, unit, is_known=True, is_inferred=True)
    if _is_temperature(title, words, unit, unit_in_cells):
        return Heading("temperature", _scale_in(title, words, unit), is_known=True, is_inferred=True)
    if not unit and (joined := re.search("[kM]?Hz$", name, re.IGNORECASE)):
        unit = joined[0]
    any_unit = unit or unit_in_cells or ""
    has_word = any(map(_FREQUENCY_WORD.fullmatch, words)) or words == ["f", "0"]
    if (has_word or is_unit_of(any_unit, "frequency")) and not OF_A_FILTER.search(name):
        is_rate = any(map(_SAMPLING_WORD.fullmatch, words)) or "/" in any_unit
        return Heading("sampling_rate" if is_rate else "frequency", unit, is_known=True, is_inferred=True)
    return None


def _is_temperature(title: str, words: list[str], unit: str | None, unit_in_cells: str | None) -> bool:
    if DEGREES.search(title) or DEGREES.fullmatch(unit_in_cells or "") or unit_in_cells in ("C", "F"):
        return True
    if any(map(_TEMPERATURE_WORD.fullmatch, words)):
        return True
    if words[:1] == ["t"] and is_unit_of(_scale_in(title, words, unit) or unit_in_cells, "temperature"):
        return True
    if unit:
        return title.endswith((")", "]")) and is_unit_of(unit, "temperature")  # "zone_c" is none
    return bool(_OF_THE_AIR.fullmatch("".join(words)))


def _scale_in(title: str, words: list[str], unit: str | None) -> str | None:
    if degrees := DEGREES.search(title):
        return degrees[0].replace("_", "")
    letters = [word.upper() for word in words[1:] if word in ("c", "f", "k")]
    return letters[-1] if letters and not is_unit_of(unit, "temperature") else unit


def cell_reader(name: str, unit: str | None, numbers: Numbers) -> Callable[[Any], Any]:
    """For one of lwot's columns, but for those of time. `unit` is its title's."""
    if name in ("actuator", "sensor"):
        return partial(_transducer, numbers)
    if name in NUMERIC:
        read = {"temperature": _celsius, "trigger": _trigger}.get(name, _hertz)
        return partial(read, numbers, unit)
    plain_readers: dict[str, Callable[[Any], Any]] = {"file": str, "channel": _channel, "healthy": truth}
    return plain_readers.get(name, record_name)


def read_label(numbers: Numbers, column_unit: str | None, cell: Any) -> float:
    """Lengths are in metres. In a column with no unit, 50% is 0.5."""
    value, unit = numbers.quantity(cell)
    if is_unit_of(column_unit, "length"):
        return in_own_unit(value, unit or column_unit, "length")
    if not unit or unit == column_unit:
        return value
    if plain_unit(unit) == "%" and plain_unit(column_unit or "") in ("", "%"):
        return value if column_unit else value / 100
    expected = f"a number of {column_unit}" if column_unit else "a number"
    raise InputError(f"expected {expected}, got '{cell}'")


def _channel(cell: Any) -> str:
    """Some programs write every number with a point."""
    return re.sub(r"^(\d+)\.0+$", r"\1", str(cell))


def _transducer(numbers: Numbers, cell: Any) -> int:
    value, unit = numbers.quantity(cell)
    if unit or value % 1 or not 1 <= value <= 10**6:
        raise InputError(f"expected a transducer's number, from 1, got '{cell}'")
    return int(value)


def _hertz(numbers: Numbers, title_unit: str | None, cell: Any) -> float:
    value, unit = numbers.quantity(cell)
    hertz = in_own_unit(value, unit or title_unit, "frequency")
    if hertz < _LEAST_HERTZ:
        raise InputError(
            f"expected at least 1 kHz, got {hertz:g} Hz: give the column's unit, or skip it with a # before "
            "its title"
        )
    return hertz


def _celsius(numbers: Numbers, title_unit: str | None, cell: Any) -> float:
    value, unit = numbers.quantity(cell)
    if unit in (None, "°", "º"):
        unit = title_unit if title_unit and plain_unit(title_unit) else None
    celsius = in_own_unit(value, unit, "temperature")
    if abs(celsius) > _MOST_CELSIUS:
        raise InputError(
            f"'{cell}' would be {celsius:g} °C: give its unit in the title, as in 'temperature [K]'"
        )
    return celsius


def _trigger(numbers: Numbers, title_unit: str | None, cell: Any) -> Trigger:
    value, unit = numbers.quantity(cell)
    unit = unit or title_unit
    if unit and plain_unit(unit).startswith("sample"):
        return Trigger(value, counts_samples=True)
    if unit or abs(value) < 1:
        return Trigger(in_own_unit(value, unit, "time"), counts_samples=False)
    if value > 0 and value % 1 == 0:
        return Trigger(value, counts_samples=True)
    raise InputError(f"'{cell}' needs a unit, as in the title 'trigger [µs]' or 'trigger [samples]'")
