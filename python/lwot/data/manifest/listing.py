"""Reads a manifest, with its patterns, into rows. No signal is read."""

import re
from collections import Counter
from pathlib import Path

from ...errors import InputError
from ...files import reading
from ..importing import Source
from ..readers import Files
from ..remarks import listed
from .columns import OPTIONAL, REQUIRED, TIME_COLUMNS, heading_of
from .expansion import Expansion, expand
from .headers import fill_from_headers
from .layout import check_widths, layout_of
from .patterns import FIELD
from .rows import Row, merge_label_units, read_rows
from .sheet import read_tables

_FILLED_IN_EVERY_ROW = tuple(name for name in REQUIRED if name != "channel")
_MOST_KINDS_NAMED = 20


def read_manifest(path: Path, files: Files, source: Source) -> list[Row]:
    """Faults, notes and the labels' units go to `source`, but for the faults that each row holds."""
    rows, expansions = [], []
    with reading(path, "a manifest"):
        for table in read_tables(path, _is_header, source):
            _check_has(("file",), table.titles, table.prefix)
            check_widths(table, source)
            expansions.append(expand(table, path.parent, files))
            table = expansions[-1].table
            _check_has(REQUIRED, table.titles, table.prefix)
            fill_from_headers(table, path.parent, files)
            layout = layout_of(table, REQUIRED + OPTIONAL + TIME_COLUMNS, True, source)
            merge_label_units(source.label_units, layout, source)
            rows += read_rows(table, layout, _FILLED_IN_EVERY_ROW)
        if not rows:
            raise InputError(f"expected a row with the titles {', '.join(REQUIRED)}, and rows below it")
    source.notes += _notes_on_patterns(expansions, rows, path.parent, source.inputs)
    return rows


def _is_header(titles: list[str], below: list[str]) -> bool:
    names = {heading_of(title).name for title in titles}
    return len(names.intersection(REQUIRED)) > 2 or ("file" in names and any(map(FIELD.search, below)))


def _check_has(wanted: tuple[str, ...], titles: list[str], prefix: str) -> None:
    names = {heading_of(title).name for title in titles}
    if missing := [name for name in wanted if name not in names]:
        raise InputError(
            f"{prefix}it has no column {' or '.join(missing)}; its columns are {', '.join(titles)}"
        )


def _notes_on_patterns(
    expansions: list[Expansion], rows: list[Row], folder: Path, inputs: list[Path]
) -> list[str]:
    notes = []
    if count := sum(expansion.drive_channels for expansion in expansions):
        notes.append(f"The actuator's own channel is left out of {count:,} file(s).")
    passed_over = set().union(*(expansion.passed_over for expansion in expansions))
    if not passed_over:
        return notes
    used = {row.file for row in rows if row.file}.union(*(expansion.used for expansion in expansions))
    taken = {(folder / name).absolute() for name in used} | {path.absolute() for path in inputs}
    taken |= {parent for path in taken for parent in path.parents}
    unused = sorted(name for name in passed_over if (folder / name).absolute() not in taken)
    if unused:
        notes.append(
            f"{len(unused):,} file(s) or folder(s) fit no pattern, and are skipped: {_by_kind(unused)}."
        )
    return notes


def _by_kind(names: list[str]) -> str:
    """Of many names, those that differ only in their digits are given once, and the odd ones first."""
    if len(names) <= _MOST_KINDS_NAMED:
        return ", ".join(names)
    kinds = {name: re.sub(r"\d", "0", name) for name in names}
    counts = Counter(kinds.values())
    examples = {kind: name for name, kind in reversed(kinds.items())}
    described = [
        f"{examples[kind]} and {counts[kind] - 1:,} like it" if counts[kind] > 1 else examples[kind]
        for kind in sorted(counts, key=counts.__getitem__)
    ]
    return listed(described, _MOST_KINDS_NAMED)
