"""Drafts a manifest from the files in a folder."""

import csv
import os
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ...files import FilePath, as_text
from ...outputs import check_output, new_output
from ..draft_file import COMMENT, DRAFT
from ..readers import Files, Recording
from ..units import show_hertz
from .columns import OPTIONAL, REQUIRED
from .patterns import FIELD, Pattern


class _Draft(NamedTuple):
    titles: list[str]
    rows: list[dict[str, str]]
    inputs: list[Path]  # the instruments' files
    notes: list[str]


def draft_manifest(
    folder: FilePath, output: FilePath, *, pattern: str | None = None, force: bool = False
) -> list[str]:
    """Writes a row for each channel of each file that can be read. Returns notes, such as why others cannot.

    With a `pattern` of the files' names within `folder`, such as "{date}/A{actuator}.csv", it writes a row
    for each channel of one file, which stands for all that fit.
    """
    check_output(output, DRAFT, folder, force=force)
    with Files() as files:
        if pattern:
            draft = _draft_of_pattern(Path(folder), pattern, Path(output), files)
        else:
            draft = _draft_of_files(Path(folder), Path(output), files)
    check_output(output, DRAFT, *draft.inputs, force=force)
    with (
        new_output(output, DRAFT, force) as temporary,
        temporary.open("w", newline="", encoding="utf-8-sig") as stream,
    ):
        writer = csv.DictWriter(stream, draft.titles)
        writer.writeheader()
        writer.writerows({title: as_text(cell) for title, cell in row.items()} for row in draft.rows)
    return draft.notes


def _draft_of_files(folder: Path, output: Path, files: Files) -> _Draft:
    rows, inputs, skipped = [], [], []
    for path in files.under(folder):
        inner = Path(path.name) if path == folder else path.relative_to(folder)
        cells = {"file": _relative(path, output), "record": inner.with_suffix("").as_posix()}
        try:
            with files.open(path) as recording:
                rows += [cells | {"channel": name, COMMENT: about} for name, about in _channels(recording)]
            inputs.append(path)
        except InputError as error:
            skipped.append(f"Skipped {path}: {error}")
    if not rows:
        raise InputError(". ".join([f"{folder} has no file that lwot can read", *skipped[:1]]))
    return _Draft([*REQUIRED, *OPTIONAL, "x [mm]", "y [mm]", COMMENT], rows, inputs, skipped)


def _draft_of_pattern(folder: Path, text: str, output: Path, files: Files) -> _Draft:
    if not FIELD.search(text):
        raise InputError(
            f"expected a pattern with fields, such as '{{date}}/A{{actuator}}.csv', got '{text}'"
        )
    pattern = Pattern(text, [])
    fitting, _ = pattern.search(folder, files)
    example = next(iter(fitting))
    try:
        with files.open(folder / example) as recording:
            channels = _channels(recording)
    except InputError as error:
        raise InputError(f"{folder / example}: {error}") from error
    if "channel" in pattern.fields:
        channels = [(name, "") for name in sorted({texts["channel"] for texts in fitting.values()})]
    elif len(channels) == 1:
        channels = [("", channels[0][1])]  # the other files' only channel may have another name
    file = f"{_relative(folder, output)}/{text}".removeprefix("./")
    to_fill = {name: "" for name in ("actuator", "sensor") if name not in pattern.fields}
    comment = f"{COMMENT} {example}"
    rows = [{"file": file, "channel": name, **to_fill, comment: about} for name, about in channels]
    note = f"{len(fitting):,} file(s) fit the pattern, such as {example}."
    return _Draft(list(rows[0]), rows, [folder / name for name in fitting], [note])


def _channels(recording: Recording) -> list[tuple[str, str]]:
    """How a manifest names each, and what it holds."""
    names = [channel.name for channel in recording.channels]
    described = []
    for number, channel in enumerate(recording.channels, 1):
        is_another_number = channel.name.isdigit() and channel.name != str(number)
        name = f"#{number}" if is_another_number or names.count(channel.name) > 1 else channel.name
        rate = show_hertz(channel.clock.rate) if channel.clock.rate and not channel.rate_doubt else "no rate"
        described.append((name, f"{channel.samples} samples, {rate}"))
    return described


def _relative(path: Path, manifest: Path) -> str:
    return os.path.relpath(path, manifest.parent).replace(os.sep, "/")
