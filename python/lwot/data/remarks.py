"""What an import has to tell its user."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ..errors import InputError

_OF_A_ROW = re.compile(r"(.*?row \d+) \(.*?\)([,:] .*)")
_MOST_ALIKE = 5
_MOST_LISTED = 100


class Remarks:
    """Faults stop the import, but only once all have been found. Notes go in its summary."""

    def __init__(self) -> None:
        self.faults: list[str] = []
        self.notes: list[str] = []

    @contextmanager
    def noting(self, where: object) -> Iterator[None]:
        """Keeps an InputError as a fault, and goes on."""
        try:
            yield
        except InputError as error:
            self.faults.append(f"{where}: {error}")


def listed(names: Iterable[object], most: int = 10) -> str:
    """Such as "a, b and 3 more"."""
    texts = [str(name) for name in names]
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def condensed(faults: list[str]) -> list[str]:
    """A row with a pattern can have one fault in thousands of files. The first few stand for them all."""
    alike: dict[object, list[str]] = {}
    for fault in dict.fromkeys(faults):
        parts = _OF_A_ROW.fullmatch(fault)
        kind = parts.groups() if parts else fault
        alike.setdefault(kind, []).append(fault)
    lines = []
    for group in alike.values():
        lines += group[:_MOST_ALIKE]
        if len(group) > _MOST_ALIKE:
            lines[-1] += f" (and so for {len(group) - _MOST_ALIKE:,} more files)"
    if len(lines) > _MOST_LISTED:  # as when every row of a long log has the same fault
        lines[_MOST_LISTED - 1] += f" (and {len(lines) - _MOST_LISTED:,} more faults follow)"
    return lines[:_MOST_LISTED]
