"""The numbers, names and truths that people type in a table's cells."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...errors import InputError
from ..units import SCALES, is_unit_of, plain_unit

_TRUE = ("true", "yes", "y", "t", "1", "1.0", "wahr", "ja", "vrai", "oui", "healthy", "intact")
_FALSE = ("false", "no", "n", "f", "0", "0.0", "falsch", "nein", "faux", "non", "unhealthy", "damaged")
_BLANKS = frozenset(("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "unknown", "?"))

_QUANTITY = re.compile(
    r"(?P<digits>[+-]?[\d.,'’\s]{0,40}\d[.,]?)(?P<exponent>e[+-]?\d+)?\s*(?P<unit>[^\d\s.,+-]\D*)?",
    re.IGNORECASE,
)
_WHOLE_PART = re.compile(r"[+-]?\s*(\d*|\d{1,3}([.,'’\s]\d{3})+)")
_GROUPED_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SIGNS = str.maketrans("−–－．，", "---.,")


class Quantity(NamedTuple):
    value: float
    unit: str | None

    def __str__(self) -> str:
        return f"{self.value:g} {self.unit or ''}".strip()


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lower() in _BLANKS


def truth(cell: Any) -> bool:
    word = str(cell).lower()
    if word not in _TRUE + _FALSE:
        raise InputError(f"expected true, false or nothing, got '{cell}'")
    return word in _TRUE


def record_name(cell: Any) -> str:
    """The same for names that look the same."""
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def is_quantity(cell: Any) -> bool:
    return type(cell) in (int, float, Quantity) or _parts(cell) is not None


def is_unit(text: str) -> bool:
    return plain_unit(text) == "%" or any(is_unit_of(text, quantity) for quantity in (*SCALES, "temperature"))


def unit_in(cell: Any) -> str | None:
    if isinstance(cell, Quantity):
        return cell.unit
    parts = _parts(cell)
    return parts["unit"] if parts else None


class Numbers:
    """Reads 1,234 by the decimal mark that the table's other numbers show."""

    def __init__(self, cells: Iterable[Any], separator: str) -> None:
        self._marks: set[str] = set()
        for parts in filter(None, map(_parts, set(cells))):
            if not _is_ambiguous(parts) and (mark := _decimal_mark(parts["digits"])):
                self._marks.add(mark)
        if separator == "," and "," not in self._marks:
            self._marks = {"."}

    def quantity(self, cell: Any) -> Quantity:
        if isinstance(cell, Quantity):
            return cell
        if type(cell) in (int, float):
            return Quantity(float(cell), None)
        parts = _parts(cell)
        if not parts:
            raise InputError(f"expected a number, got '{cell}'")
        digits = parts["digits"]
        mark = self._shown_mark(digits) if _is_ambiguous(parts) else _decimal_mark(digits)
        whole, _, fraction = digits.partition(mark) if mark else (digits, "", "")
        if not _WHOLE_PART.fullmatch(whole):
            raise InputError(f"expected a number, got '{cell}'")
        whole, fraction = (re.sub(r"[.,'’\s]", "", text) for text in (whole, fraction))
        value = float(f"{whole}.{fraction}{parts['exponent'] or ''}")
        if not math.isfinite(value):
            raise InputError(f"'{cell}' is too large")
        return Quantity(value, parts["unit"])

    def _shown_mark(self, digits: str) -> str:
        if len(self._marks) != 1:
            whole = re.sub("[.,]", "", digits)
            decimal = float(digits.replace(",", "."))
            raise InputError(f"'{digits}' could be {whole} or {decimal:g}: write {whole} or {digits}0")
        return min(self._marks)


def _parts(cell: Any) -> re.Match | None:
    if not isinstance(cell, str):
        return None
    return _QUANTITY.fullmatch(cell if cell.isascii() else cell.translate(_SIGNS))


def _is_ambiguous(parts: re.Match) -> bool:
    return not parts["exponent"] and bool(_GROUPED_OR_DECIMAL.fullmatch(parts["digits"]))


def _decimal_mark(digits: str) -> str | None:
    """The last point or comma, unless it is repeated, as one between thousands is."""
    marks = re.findall("[.,]", digits)
    return marks[-1] if marks and marks.count(marks[-1]) == 1 else None
