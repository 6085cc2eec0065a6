"""Signals in xlsx. Each sheet is read as the text file that it would be saved as."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError
from .arrays import check_unpacked_size
from .channel import Channel
from .text import channels_of_text

_LEAST_ROWS = 16  # of numbers; beside a sheet with so many, one with fewer holds notes
_STAMP = rb"[^\t\n]*\d:\d\d:\d\d[^\t\n]*\t"
_ROW_OF_NUMBERS = re.compile(rb"(?m)^\t*(?:%b){0,2}[-+]?[.,]?\d[\d.,eE+-]*(?:\t|$)" % _STAMP)
_FIELD_BREAKS = re.compile(r'[\t\r\n"]')


def read_workbook(path: Path) -> list[Channel]:
    import openpyxl

    check_unpacked_size(path)
    texts = {}
    with path.open("rb") as stream:
        for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs store a wrong size
            texts[sheet.title] = _text(sheet.iter_rows(values_only=True))
    rows = {title: len(_ROW_OF_NUMBERS.findall(text)) for title, text in texts.items()}
    least = _LEAST_ROWS if max(rows.values(), default=0) >= _LEAST_ROWS else 1
    wanted = [title for title in texts if rows[title] >= least]
    skipped = tuple(
        f"The sheet '{title}' has too few rows of numbers to be a signal, and is not read."
        for title, text in texts.items()
        if title not in wanted and text.strip()
    )

    channels = []
    for title in wanted:
        try:
            found = channels_of_text(texts[title], points_are_decimal=True)
        except InputError as error:
            raise InputError(f"in sheet '{title}', {error}") from error
        for channel in found:
            name = f"{title}/{channel.name}" if len(wanted) > 1 else channel.name
            channels.append(replace(channel, name=name, assumptions=channel.assumptions + skipped))
    return channels


def _text(rows: Iterable[tuple[Any, ...]]) -> bytes:
    """A line for each row, so that an error's line number is the row's."""
    return "".join("\t".join(map(_cell_text, row)) + "\n" for row in rows).encode()


def _cell_text(cell: Any) -> str:
    if cell is None:
        return ""
    return _FIELD_BREAKS.sub(" ", cell) if isinstance(cell, str) else str(cell)
