"""Finds the files whose names fit a pattern such as {date}/A{actuator}.csv, and what their names say."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import InputError
from ..importing import NAMED_LABELS
from ..readers import Files
from ..units import is_unit_of
from .cells import Quantity
from .columns import CLOCK_PARTS, DAY_PARTS, DEGREES, NUMERIC, Heading, heading_of, lone_parts
from .dates import is_time_of_day, month_number

FIELD = re.compile(r"\{([^{}/]+(?:\[[^\]]*\])?)\}")

Texts = dict[str, str]  # of a file's name, by the pattern's fields

_MOST_FIELDS = 12  # and stars, in a pattern: each multiplies the ways in which a name could fit
_DAY = r"(?:\d{8}|\d{6}|\d{1,4}[-_. ](?:\d\d?|[a-z]{3,9})[-_. ]\d{1,4}|\d\d?[a-z]{3}\d{2,4})"
_CLOCK = r"\d\d?(?:[-_.:h]?\d\d(?:[-_.:m]?\d\d(?:\.\d+)?s?)?|h)(?: ?[ap]m)?(?:Z|\+\d\d:?(?:\d\d)?)?"
_NUMBER = r"[+-]?\d+(?:[.,p]\d+)?"
_SHAPES = {
    "date": rf"{_DAY}(?:[T_ -]?{_CLOCK})??",
    "time": rf"(?:(?:{_DAY}[T_ -]?)?{_CLOCK}|{_DAY}|\d{{10}})",
    "year": r"(?:\d{4}|\d\d)",
    "month": r"(?:\d\d?|[a-z]{3,9})",
    **dict.fromkeys(("day", *CLOCK_PARTS), r"\d\d?"),
    **dict.fromkeys(("actuator", "sensor"), r"\d+"),
    **dict.fromkeys(("record", "channel", "repeat", "healthy", "baseline"), r"[^/]+?"),
}
_WITHIN_A_RECORD = ("actuator", "sensor", "channel", "repeat", "sampling_rate", "trigger", "frequency")
OF_TIME = ("date", *DAY_PARTS, "time", *CLOCK_PARTS)


class Pattern:
    def __init__(self, text: str, titles: list[str]) -> None:
        """Fields are lwot's columns, x, y, severity, any name with a unit, and any of `titles`."""
        self.text = text
        self.fields: dict[str, Heading] = {}
        self._titles = {heading_of(title).name.casefold() for title in titles}
        if len(FIELD.findall(text)) + text.count("*") > _MOST_FIELDS:
            raise InputError(f"its pattern has over {_MOST_FIELDS} fields and stars")
        # A slash within braces, as in {time [Europe/Paris]}, does not end a folder's name.
        parts = re.split(r"[/\\](?![^{]*\})", text)
        fixed = next(index for index, part in enumerate(parts) if "{" in part or "*" in part)
        self._root = "".join(f"{part}/" for part in parts[:fixed])
        forms = [self._form(part) for part in parts[fixed:] if part]
        # For the path from the root to each depth. A zip counts as a folder.
        in_folders = [r"(?:\.zip)?/".join(forms[:depth]) for depth in range(1, len(forms) + 1)]
        self._forms = [re.compile(rf"{form}(?:\.zip)?", re.IGNORECASE) for form in in_folders[:-1]]
        self._forms.append(re.compile(in_folders[-1], re.IGNORECASE))
        # The {year} of {year}/{date} only sorts the folders.
        self.without_columns = {"repeat", *lone_parts(self._titles | self.fields.keys())}

    def search(self, folder: Path, files: Files) -> tuple[dict[str, Texts], list[str]]:
        """The files that fit, from `folder`, each with its fields' texts; and what else was found."""
        fitting, others = {}, []
        for name in self._names(folder / self._root, "", files):
            if found := self._forms[-1].fullmatch(name):
                fitting[self._root + name] = dict(zip(self.fields, found.groups(), strict=True))
            else:
                others.append(self._root + name)
        if not fitting:
            reason = (
                f"it found the likes of {others[0]}"
                if others
                else f"there is nothing in {folder / self._root}"
            )
            raise InputError(f"no file fits the pattern {self.text}: {reason}")
        return fitting, others

    def cell(self, name: str, text: str) -> Any:
        """A field's text, as its column would hold it."""
        if name in _SHAPES:
            return text
        return Quantity(float(re.sub("[,pP]", ".", text)), self.fields[name].unit)

    def record_names(self, fitting: dict[str, Texts]) -> dict[str, str]:
        """For each file, where nothing else names its record.

        Some instruments stamp each file of a visit with its own time. Then the day alone names the visit.
        """
        names = {file: self._record_name(texts) for file, texts in fitting.items()}
        transducers_of = defaultdict(set)
        for file, texts in fitting.items():
            transducers_of[names[file]].add((texts.get("actuator"), texts.get("sensor")))
        every = set().union(*transducers_of.values())
        whole_visits = sum(transducers == every for transducers in transducers_of.values())
        if 2 * whole_visits >= len(transducers_of):
            return names
        return {
            file: self._record_name(_without_clock(texts)) or names[file] for file, texts in fitting.items()
        }

    def _record_name(self, texts: Texts) -> str:
        """Its date and time, or else whatever tells it from other records."""
        day_parts = {name: texts[name] for name in DAY_PARTS if name in texts}
        is_dated = "date" in texts or "time" in texts or len(day_parts) == len(DAY_PARTS)
        if "month" in texts and not is_dated:
            with suppress(ValueError):  # so that the months sort in their order
                day_parts["month"] = f"{month_number(texts['month']):02}"
        words = [texts.get("date") or "-".join(day_parts.values())]
        words += [texts[name] for name in ("time", *CLOCK_PARTS) if name in texts]
        if not is_dated:
            words += [text for name, text in texts.items() if name not in _WITHIN_A_RECORD + OF_TIME]
        return " ".join(filter(None, words))

    def _form(self, part: str) -> str:
        pieces = re.split(r"\{([^{}]*)\}", part)
        form = _literal(pieces[0])
        for index in range(1, len(pieces), 2):
            title, after = pieces[index : index + 2]
            heading = self._heading(title)
            if not heading.unit and heading.name not in _SHAPES:
                is_last = index + 2 == len(pieces)
                heading = heading._replace(unit=_unit_after(heading.name, after, is_last))
            if heading.name in self.fields:
                form += f"(?P=field{list(self.fields).index(heading.name)})"
            else:
                form += f"(?P<field{len(self.fields)}>{_SHAPES.get(heading.name, _NUMBER)})"
                self.fields[heading.name] = heading
            form += _literal(after)
        return form

    def _heading(self, title: str) -> Heading:
        heading = heading_of(title.strip())
        name = heading.name.lower()
        if name in ("repeat", *NAMED_LABELS):
            heading = heading._replace(name=name)
        elif heading.name in ("file", "time_zone") or not (
            heading.is_known or heading.unit or name in self._titles
        ):
            raise InputError(
                f"its pattern has {{{title}}}, which is no column that a name can fill. Write * for text "
                "that means nothing, {repeat} for what tells repeats apart, and a label with its unit"
            )
        return heading

    def _names(self, root: Path, below: str, files: Files) -> Iterator[str]:
        """Every file in the folders that fit. Other folders are named themselves, as is an empty one."""
        folder = root / below
        if not folder.is_dir():
            archive = files.on_disk(folder)
            members = files.under(archive) if archive and archive.suffix.lower() == ".zip" else ()
            yield from (path.relative_to(root).as_posix() for path in members if folder in path.parents)
            return
        entries = sorted(
            path.name for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))
        )
        if below and not entries:
            yield below
        depth = below.count("/")
        for entry in entries:
            name = below + entry
            is_folder = (root / name).is_dir()
            leads_on = depth < len(self._forms) - 1 and self._forms[depth].fullmatch(name)
            if leads_on and (is_folder or entry.lower().endswith(".zip")):
                yield from self._names(root, f"{name}/", files)
            else:
                yield f"{name}/" if is_folder else name


def _unit_after(name: str, after: str, is_last: bool) -> str | None:
    """As in {frequency}kHz. The F of {temperature}_F{frequency} is no unit, but leads the next field."""
    word = re.match(rf"([ _-]?)({DEGREES.pattern}|[^\W\d_]+|%)", after, re.IGNORECASE)
    if not word:
        return None
    gap, unit = word[1], word[2].replace("_", "")
    if gap and len(unit) == 1 and word.end() == len(after) and not is_last:
        return None
    quantity = {"sampling_rate": "frequency", "trigger": "time"}.get(name, name)
    return unit if unit == "%" or is_unit_of(unit, quantity if name in NUMERIC else "length") else None


def _without_clock(texts: Texts) -> Texts:
    kept = {name: text for name, text in texts.items() if name not in CLOCK_PARTS}
    if is_time_of_day(kept.get("time", "")):
        del kept["time"]
    for name in kept.keys() & {"date", "time"}:  # either may hold both
        if day := re.match(_DAY, kept[name], re.IGNORECASE):
            kept[name] = day[0]
    return kept


def _literal(text: str) -> str:
    return "[^/]*".join(map(re.escape, re.split(r"\*+", text)))
