"""Predictions as CSV."""

import csv

from ..files import FilePath, as_text, atomic
from ..shm.model import Predictions


def write_predictions(predictions: Predictions, path: FilePath) -> None:
    """`time` is empty, since data sets hold no times."""
    with atomic(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(["record", "time", "note", *map(as_text, predictions.label_names)])
        for record, (note, labels) in enumerate(
            zip(predictions.notes, predictions.labels.tolist(), strict=True)
        ):
            writer.writerow([record, "", note, *("" if note else f"{label:.9g}" for label in labels)])
