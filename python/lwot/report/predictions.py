"""Predictions as CSV."""

import csv

from ..files import FilePath, atomic
from ..shm.model import Predictions


def write_predictions(predictions: Predictions, path: FilePath) -> None:
    """`time` is empty, since data sets hold no times."""
    with atomic(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(["record", "time", "note", *map(_as_text, predictions.label_names)])
        for record, (note, labels) in enumerate(
            zip(predictions.notes, predictions.labels.tolist(), strict=True)
        ):
            writer.writerow([record, "", note, *("" if note else f"{label:.9g}" for label in labels)])


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
