"""Predictions as CSV."""

import csv
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..files import FilePath, as_text, atomic
from ..shm.history import History


def write_predictions(history: History, path: FilePath) -> None:
    columns = dict(_columns(history))
    with atomic(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(as_text, columns))
        writer.writerows(zip(*columns.values(), strict=True))


def shown_times(times: NDArray[np.datetime64]) -> list[str]:
    unit = "ms" if (times != times.astype("datetime64[s]"))[~np.isnat(times)].any() else "s"
    return np.where(np.isnat(times), "", np.datetime_as_string(times, unit)).tolist()  # type: ignore[call-overload]


def _columns(history: History) -> Iterator[tuple[str, list[str]]]:
    predictions, scale = history.predictions, history.model.scale
    yield "record", list(map(as_text, history.names))
    yield "time", shown_times(history.times)
    if predictions.damaged is not None:
        yield (
            "damaged",
            [{True: "true", False: "false", None: ""}[verdict] for verdict in predictions.damaged],
        )
        yield "score", _numbers(predictions.scores, 6)
        yield "threshold", _numbers(predictions.thresholds, 6)
    yield "note", predictions.notes
    ends = {"": predictions.labels, "_low": predictions.low, "_high": predictions.high}
    for column, name in enumerate(scale.names):
        for ending, values in ends.items():
            if values is not None:
                yield (
                    name + ending,
                    _numbers(
                        np.where(np.isnan(predictions.labels), np.nan, scale.shown(values))[:, column], 9
                    ),
                )


def _numbers(values: NDArray | None, digits: int) -> list[str]:
    assert values is not None
    return ["" if value != value else f"{value:.{digits}g}" for value in values.tolist()]
