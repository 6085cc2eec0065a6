"""Dates, times of day and zones as people write them. What could mean two things is refused."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from ...errors import InputError

Moment = date  # a datetime where the time of day is known, and an aware one where its zone is

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH = rf"(?<![a-z])({'|'.join(month[:3] + '[a-z]{0,6}' for month in _MONTHS)})"
_ORDINAL = r"(?:st|nd|rd|th)?"

# Each way to write a day, as three fields, and the orders that they may be in. The first that fits is taken.
_DAY_FORMS = [
    (re.compile(rf"(?<!\d){form}", re.IGNORECASE), orders)
    for form, orders in (
        (r"(?<!\d[-/._])(\d{4})[-/._ 年] ?(\d\d?)[-/._ 月] ?(\d\d?)(?!\d)[.日]?", ("ymd",)),
        (r"(\d\d?)[-/._ ] ?(\d\d?)[-/._ ] ?(\d{4})(?!\d)", ("dmy", "mdy")),
        (rf"(\d{{4}})[-/._ ]*{_MONTH}[-/._ ]*(\d\d?)(?!\d)", ("ymd",)),
        (rf"(\d\d)[-/._]{_MONTH}[-/._](\d\d)(?!\d)", ("dmy", "ymd")),
        (rf"(\d\d?){_ORDINAL}[-/._ ]*(?:of )?{_MONTH}[-/._, ]*(\d{{4}}|\d\d)(?!\d)", ("dmy",)),
        (rf"{_MONTH}[-/._ ]*(\d\d?){_ORDINAL}[-/._, ]+(\d{{4}}|\d\d)(?!\d)", ("mdy",)),
        (r"((?:19|20)\d\d)(0\d|1[0-2])(\d\d)(?=\d{4}(?!\d)|\d{6}(?!\d)|\D|$)", ("ymd",)),
        (r"(\d\d)(\d\d)((?:19|20)\d\d)(?!\d)", ("dmy", "mdy")),
        (r"(\d\d?)[-/._](\d\d?)[-/._](\d\d?)(?!\d)", ("dmy", "mdy", "ymd")),
        (r"(\d\d)(\d\d)(\d\d)(?!\d)", ("dmy", "mdy", "ymd")),
    )
]

_HALF_DAY = r"(?: ?(?P<half>[ap])\.?m\.?(?![a-z]))"
_CLOCK = re.compile(
    rf"(?<![\d:+])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?(?![\d:]){_HALF_DAY}?",
    re.IGNORECASE,
)
# As in a file's name, which cannot hold a colon.
_CLOCK_WITHOUT_COLONS = re.compile(
    r"[\s,_T-]*(?:at )?(?!\d\.\d\d(?! ?[ap]))(?P<hour>\d\d?)(?:(?P<mark>[-_.]?)h?(?P<minute>\d\d)"
    rf"(?:(?:(?P=mark)|m)(?P<second>\d\d(?:\.\d+)?)s?)?|(?=h| ?[ap]\.?m)h?)(?![\d:]){_HALF_DAY}?",
    re.IGNORECASE,
)
_HOUR_ALONE = re.compile(r"(?<=\dT)\d\d(?=Z?$)")
_ZONE_BEFORE_YEAR = re.compile(r"(?<=:\d\d )([A-Z]{3,5}|[+-]\d+) (\d{4})$")  # as the command `date` writes it
_FILLERS = re.compile(
    r"(?<![a-z/])((mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\.?|at|on|t|h|hrs|uhr)(?![a-z/])"
    r"|[,@()]|(?<![a-z])_|-(?![a-z\d])",
    re.IGNORECASE,
)
_OFFSET = re.compile(r"(?:UTC|GMT|Z)?\s*(?:([+-])\s*(\d\d?)(?::?([0-5]\d))?)?", re.IGNORECASE)

_DAY_IN_NAME = (
    r"(?<!\d)(?:(?:19|20)\d\d(?P<first>[-_.]?)\d\d(?P=first)\d\d"
    r"|\d\d(?P<last>[-_.])\d\d(?P=last)(?:19|20)\d\d"
    rf"|\d\d?[-_. ]?{_MONTH}[-_. ]?(?:19|20)\d\d)"
)
_CLOCK_IN_NAME = (
    r"(?:(?P<iso>T)|[_ -]?)\d\d(?P<mark>[-_.:h]?)\d\d(?:(?P=mark)\d\d)?(?: ?[ap]m)?"
    # Elsewhere than after UTC or in ISO's form, -0002 may count something, and +10 may be a temperature.
    r"(?:Z|[_ ]?UTC(?:[+-]\d\d?(?::?\d\d)?)?|\+\d\d:?\d\d|(?(iso)(?:-\d{4}|\+\d\d)))?(?![\da-z])"
)

_ORDER_IN_TITLE = re.compile(r"(?<![a-z])(y+\W?m+\W?d+|d+\W?m+\W?y+|m+\W?d+\W?y+)", re.IGNORECASE)
_ASIDES_IN_TITLE = re.compile(r"T?h+\W?m+(\W?s+)?(\.[sf0]+)?|local( time)?|iso( ?8601)?|24 ?h", re.IGNORECASE)
_UNIX = re.compile(r"unix|epoch|posix", re.IGNORECASE)


class Style(NamedTuple):
    """What a title such as "date [dd/mm/yy]" or "time [UTC+1]" says of its column."""

    order: str | None = None
    zone: tzinfo | None = None
    is_unix: bool = False
    allows_clock_change: bool = False  # if so, an hour that came twice is taken as the first


class _Day(NamedTuple):
    text: str
    readings: dict[str, date]  # by each order in which it is a real day


class _Parts(NamedTuple):
    day: _Day | None = None
    clock: time | None = None
    zone: tzinfo | None = None


def style_of(qualifier: str) -> Style:
    if _UNIX.search(qualifier):
        return Style(is_unix=True)
    order = None
    if written := _ORDER_IN_TITLE.search(qualifier):
        order = "".join(dict.fromkeys(re.findall("[ymd]", written[0].lower())))
    rest = _ASIDES_IN_TITLE.sub("", _ORDER_IN_TITLE.sub("", qualifier)).strip(" ,_()[]")
    return Style(order, zone_named(rest) if rest else None)


@lru_cache(maxsize=256)
def zone_named(text: str) -> tzinfo:
    """Abbreviations are refused: IST and CST name several zones, and people write CET in summer too."""
    offset = _OFFSET.fullmatch(text.replace("−", "-"))
    if offset and int(offset[2] or 0) <= 14:
        size = timedelta(hours=int(offset[2] or 0), minutes=int(offset[3] or 0))
        return timezone(-size if offset[1] == "-" else size)
    if "/" in text:
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(text)
    raise InputError(f"expected a time zone such as UTC, +01:00 or Europe/Paris, got '{text}'")


class Dates:
    """Reads 01/02/2024 in the order that the title states, or else that the column's other dates show."""

    def __init__(self, cells: Iterable[Any], style: Style | None = None) -> None:
        self._style = style or Style()
        cells = set(cells)
        self._orders = {"dmy", "mdy", "ymd"}
        self._left_as_text: str | None = None
        for cell in cells:
            day = _find_day(_CLOCK.sub(" ", cell))[0] if isinstance(cell, str) else None
            if day and day.readings and _needs_order(day):
                self._orders &= set(day.readings)
                if len(day.readings) == 1:
                    self._left_as_text = day.text
        # A spreadsheet that expects the other order converts the dates that it can: none after the 12th.
        if any(isinstance(cell, date) and cell.day > 12 for cell in cells):
            self._left_as_text = None

    def moment(self, day_cell: Any = "", time_cell: Any = "", zone_cell: Any = "") -> Moment:
        """From a cell with the date, a cell with the time of day, or either with both."""
        first = self._parts(day_cell, is_clock=False)
        second = self._parts(time_cell, is_clock=first.day is not None)
        if second.day and second.clock is None and not self._style.order and is_time_of_day(time_cell):
            raise InputError(
                f"'{time_cell}' could be a time of day or a date: give its day in a date column, or its "
                "order in the title, as in 'date [dd/mm/yy]'"
            )
        days = {self._date(parts.day) for parts in (first, second) if parts.day}
        clocks = {parts.clock for parts in (first, second) if parts.clock is not None}
        if len(clocks) > 1:
            clocks.discard(time())  # a date is often written with midnight
        if not days:
            raise _not_a_date(day_cell or time_cell)
        if len(days) > 1 or len(clocks) > 1:
            raise InputError(f"its date, '{day_cell}', and its time, '{time_cell}', disagree")
        if not clocks:
            return days.pop()
        zone = second.zone or first.zone or (zone_named(str(zone_cell)) if zone_cell else self._style.zone)
        moment = datetime.combine(days.pop(), clocks.pop(), zone)
        is_at_change = moment.utcoffset() != moment.replace(fold=1).utcoffset()
        if is_at_change and not self._style.allows_clock_change:
            raise InputError(
                f"the clocks of {zone} changed around {moment:%Y-%m-%d %H:%M}: give its offset, such as "
                "+01:00"
            )
        return moment

    def _parts(self, cell: Any, is_clock: bool) -> _Parts:
        if cell == "":
            return _Parts()
        if isinstance(cell, date) and self._left_as_text and cell.day != cell.month:
            raise InputError(
                f"the spreadsheet made this a date, {cell:%Y-%m-%d}, but left '{self._left_as_text}' as "
                "text, so it may have swapped the day and the month: write them all as 2024-12-31"
            )
        text = str(cell)
        if self._style.is_unix:
            try:
                text = datetime.fromtimestamp(float(text), timezone.utc).isoformat()
            except (ValueError, OverflowError, OSError) as error:
                raise InputError(f"expected seconds since 1970, got '{cell}'") from error
        elif isinstance(cell, float):
            raise _not_a_date(cell)
        return _split(text, is_clock)

    def _date(self, day: _Day) -> date:
        readings = day.readings
        if not readings:
            raise InputError(f"there is no such day as '{day.text}'")
        if not _needs_order(day):
            return readings.get(self._style.order or "") or next(iter(readings.values()))
        if stated := self._style.order:
            if stated not in readings:
                raise InputError(f"'{day.text}' is not in the order that its title gives")
            return readings[stated]
        orders = self._orders & set(readings)
        if orders == {"dmy", "mdy"} and "." in day.text:
            orders = {"dmy"}  # wherever points are usual
        possible = sorted({readings[order] for order in orders or readings})
        if len(possible) > 1:
            choices = " or ".join(f"{choice.day} {choice:%B %Y}" for choice in possible)
            raise InputError(
                f"'{day.text}' could be {choices}: write it as 2024-12-31, or give the order in the title or "
                "the pattern's field, as in 'date [dd/mm/yy]'"
            )
        return possible[0]


@lru_cache(maxsize=2**16)
def moment_in_name(name: str, with_clock: bool) -> str:
    """The part of a name such as "visit_2024-03-14_0930" that is a date with its whole year, if any is."""
    day_alone = rf"{_DAY_IN_NAME}(?!\d)"
    for form in (_DAY_IN_NAME + _CLOCK_IN_NAME, day_alone) if with_clock else (day_alone,):
        if found := re.search(form, name, re.IGNORECASE):
            with suppress(InputError):
                day = _split(found[0], is_clock=False).day
                if day and day.readings:
                    return found[0]
    return ""


@lru_cache(maxsize=4096, typed=True)
def is_time_of_day(cell: Any) -> bool:
    """With no date, though the likes of 093015 and 09-30-15 could be read as one."""
    with suppress(InputError):
        return _split(str(cell), is_clock=True).day is None
    return False


def month_number(text: str) -> int:
    """From its number, or from its name or the start of that."""
    if text.isdigit():
        return int(text)
    return 1 + [name.startswith(text.lower()) for name in _MONTHS].index(True)


def as_datetime64(moment: Moment) -> np.datetime64:
    """In UTC, if it has a zone."""
    if isinstance(moment, datetime) and moment.tzinfo:
        moment = moment.astimezone(timezone.utc).replace(tzinfo=None)
    return np.datetime64(moment, "ms")


def day_of(moment: Moment) -> date:
    return moment.date() if isinstance(moment, datetime) else moment


def _needs_order(day: _Day) -> bool:
    """Unless its month is named, or it starts with a whole year."""
    starts_with_year = "ymd" in day.readings and day.text.startswith(str(day.readings["ymd"].year))
    is_six_digits = len(day.text) == 6 and day.text.isdigit()
    return not (starts_with_year and not is_six_digits) and not re.search("[A-Za-z]", day.text)


def _split(text: str, is_clock: bool) -> _Parts:
    """With `is_clock`, the likes of 09-30-15 are a time of day, and not a date."""
    rest = _HOUR_ALONE.sub(r"\g<0>:00", text)
    rest = _ZONE_BEFORE_YEAR.sub(r"\2 \1", rest)
    if clock := _CLOCK.search(rest):
        rest = f"{rest[: clock.start()]} {rest[clock.end() :]}"
    day = None
    if clock or not (is_clock and _CLOCK_WITHOUT_COLONS.fullmatch(text.removesuffix("Z"))):
        day, rest = _find_day(rest)
    if not clock and (day or is_clock) and (clock := _CLOCK_WITHOUT_COLONS.match(rest)):
        rest = rest[clock.end() :]
    zone = _FILLERS.sub(" ", rest).strip()
    is_complete = day or (clock and is_clock)
    if not is_complete or (zone and not re.match("[A-Za-z+−-]", zone)):
        raise _not_a_date(text)
    return _Parts(day, _time_of_day(clock) if clock else None, zone_named(zone) if zone else None)


@lru_cache(maxsize=4096)
def _find_day(text: str) -> tuple[_Day | None, str]:
    """And the rest of the text."""
    for form, orders in _DAY_FORMS:
        if found := form.search(text):
            readings = {}
            for order in orders:
                with suppress(ValueError):
                    readings[order] = _read_day(dict(zip(order, found.groups(), strict=True)))
            return _Day(found[0], readings), f"{text[: found.start()]} {text[found.end() :]}"
    return None, text


def _read_day(fields: dict[str, str]) -> date:
    year = fields["y"]
    if len(year) == 2:
        year = f"{19 if int(year) >= 70 else 20}{year}"
    if not 1900 < int(year) < 2200:
        raise ValueError(year)
    return date(int(year), month_number(fields["m"]), int(fields["d"]))


def _time_of_day(clock: re.Match) -> time:
    hour, minute = int(clock["hour"]), int(clock["minute"] or 0)
    second = float((clock["second"] or "0").replace(",", "."))
    half = (clock["half"] or "").lower()
    if hour > 23 or minute > 59 or second >= 60 or (half == "a" and hour > 12):
        raise InputError(f"there is no such time of day as '{clock[0].strip(' ,_T-')}'")
    if half:
        hour = hour % 12 + (12 if half == "p" else 0)
    return time(hour, minute, int(second), min(999_999, round(1e6 * (second % 1))))


def _not_a_date(cell: Any) -> InputError:
    message = f"expected a date such as 2024-12-31 14:00, got '{cell}'"
    if re.fullmatch(r"[3-5]\d{4}([.,]\d+)?", str(cell)):
        message += ": if it is a spreadsheet's count of days, format its column as dates"
    elif re.fullmatch(r"[12]\d{9}(\.\d+)?", str(cell)):
        message += ": if it counts seconds since 1970, title its column 'time [unix]'"
    return InputError(message)
