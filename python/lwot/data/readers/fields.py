"""The named values in a file's header, and what makers mean by each name."""

import enum
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ..units import scale_of, split_unit
from .channel import plain_name


class Meaning(enum.Enum):
    """Each value matches the names that state it, without case, spaces or punctuation."""

    RATE = (
        r"fs|sr|s?rate|fsampl?(e|ing)?|sampl?(e|ing)?(rate|freq(uency)?)|samplespersecond|scanrate"
        r"|abtast(rate|frequenz)"
    )
    STEP = (
        r"dt|ts|delta(t|second)|(t|time|wf)?(increment|interval)|tinc|timestep|hresolution|horizinterval"
        r"|sampl(e|ing)(interval|period|time)"
    )
    START = r"t0|tstart|starttime|(h|horiz|wfstart)offset"
    BARE_START = r"start"  # Rigol's is a time, but Keysight's is a sample's number, beside XOrg
    TRIGGER_SAMPLE = (
        r"zeroindex|trigger(point|sample|index|address)|ptoff|pretrigger(samples|points)|presamplecount"
    )
    # To an oscilloscope x is time, and to a scanner it is a position.
    X_STEP = r"deltax|x(inc|incr|increment|interval)"
    X_START = r"x0|x(start|org|origin|zero)"
    X_UNIT = r"xunits?"
    TIME_UNIT = r"(h|horizontal|t|time)units?|wfxunitstring"
    UNIT = r"(v|vertical|y)?units?|unitstring"
    GAIN = r"y(inc|incr|increment|mult)|scalefactor"
    OFFSET = r"y(org|origin|zero)|addoffset"
    ZERO_COUNT = r"y(ref|reference|off)"
    LENGTH = r"(record|memory)length|blocksize|(num|numberof|noof)?(samples|points)"
    SEGMENT_LENGTH = r"segmentsize"
    SEGMENTS = r"segments"
    NAME = r"(trace|signal|channel)names?|source|channel"


_TIMES = (Meaning.STEP, Meaning.START, Meaning.BARE_START, Meaning.X_STEP, Meaning.X_START)
_TEXTS = (Meaning.X_UNIT, Meaning.TIME_UNIT, Meaning.UNIT, Meaning.NAME)
_MOST_OF_A_MEANING = 8
_COUNT_UNITS = ("samples", "points", "pts")

_CHANNEL_PREFIX = re.compile(r"^(ch?\d+|analog)\s*:\s*(\S+).*", re.IGNORECASE)  # Siglent's "CH1:V CH2:V"
_QUANTITY = re.compile(r"([+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?)\s*([^\d\s.,:]*)")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


@dataclass(frozen=True)
class Field:
    name: str
    meaning: Meaning | None = None  # None if lwot does not know the name, or cannot read the value
    numbers: tuple[float, ...] = ()  # one, or one for each channel; in seconds or Hz if `has_unit`
    texts: tuple[str, ...] = ()
    has_unit: bool = False

    @property
    def is_time(self) -> bool:
        return self.meaning in _TIMES

    def of_channel(self, index: int, count: int) -> "Field":
        if len(self.numbers) == count:
            return replace(self, numbers=(self.numbers[index],))
        if len(self.texts) == count:
            return replace(self, texts=(self.texts[index],))
        return self


def keep(fields: list[Field], field: Field) -> None:
    """Adds it, unless so many have its meaning that one more would change nothing."""
    if sum(kept.meaning is field.meaning for kept in fields) < _MOST_OF_A_MEANING:
        fields.append(field)


@dataclass(frozen=True)
class Header:
    fields: tuple[Field, ...] = ()  # of two with one meaning, the first counts

    def first(self, *meanings: Meaning) -> Field | None:
        """With the first of the meanings that any has."""
        return next(
            (field for meaning in meanings for field in self.fields if field.meaning is meaning), None
        )

    def number(self, meaning: Meaning) -> float | None:
        field = self.first(meaning)
        return field.numbers[0] if field else None

    def text(self, meaning: Meaning) -> str | None:
        field = self.first(meaning)
        return field.texts[0] if field else None

    def without(self, *meanings: Meaning) -> "Header":
        return Header(tuple(field for field in self.fields if field.meaning not in meanings))

    def of_channel(self, index: int, count: int) -> "Header":
        """Where a field has as many values as there are channels, each has its own."""
        if all(len(field.numbers or field.texts) <= 1 for field in self.fields):
            return self
        return Header(tuple(field.of_channel(index, count) for field in self.fields))


@lru_cache(maxsize=4096)
def meaning_of(title: str) -> Meaning | None:
    """A title may end in a unit."""
    return _meaning_of_name(title) or _meaning_of_name(split_unit(title)[0])


def _meaning_of_name(name: str) -> Meaning | None:
    return next((meaning for meaning in Meaning if re.fullmatch(meaning.value, plain_name(name))), None)


def field_of(title: str, values: Sequence[str | float], unit: str | None = None, decimal: str = ".") -> Field:
    """From as many of the values as can be read. A unit may follow each, or all, or be in the title."""
    meaning = meaning_of(title)
    if meaning is None:
        return Field(title)
    values = [_CHANNEL_PREFIX.sub(r"\2", value) if isinstance(value, str) else value for value in values]
    if meaning in _TEXTS:
        texts = tuple(value.strip() for value in values if isinstance(value, str))
        return Field(title, meaning, texts=texts) if any(texts) else Field(title)
    if not unit and not _meaning_of_name(title):  # f_s is not in seconds
        unit = split_unit(title)[1]
    if len(values) > 1 and isinstance(values[1], str) and _scale(meaning, values[1]):
        unit = values[1]
    numbers = []
    has_unit = bool(unit)
    for value in values:
        number, own_unit = _quantity(value, decimal)
        scale = _scale(meaning, own_unit or unit)
        if not scale or not math.isfinite(number):
            break
        numbers.append(number * scale)
        has_unit = has_unit or bool(own_unit)
    return Field(title, meaning, tuple(numbers), has_unit=has_unit) if numbers else Field(title)


def _quantity(value: str | float, decimal: str) -> tuple[float, str | None]:
    """The number is NaN if there is none."""
    if not isinstance(value, str):
        return float(value), None
    parts = _QUANTITY.fullmatch(value.strip())
    if not parts:
        return math.nan, None
    grouped = _COULD_BE_THOUSANDS.fullmatch(parts[1])
    if grouped and grouped[1] != decimal:
        return math.nan, None
    return float(parts[1].replace(",", ".")), parts[2] or None


def _scale(meaning: Meaning, unit: str | None) -> float | None:
    """None if the unit does not suit the meaning."""
    if not unit:
        return 1.0
    if meaning is Meaning.RATE:
        return scale_of(unit, "frequency")
    if meaning in _TIMES:
        return scale_of(unit, "time")
    return 1.0 if unit.lower() in _COUNT_UNITS else None
