"""Predictions as CSV, and as JSON."""

import csv
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files import FilePath, as_text, atomic
from ..shm.detect.verdicts import State
from ..shm.history import History
from ..shm.monitor import Monitor


def write_predictions(history: History, path: FilePath) -> None:
    columns = dict(_columns(history))
    with atomic(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(as_text, columns))
        writer.writerows(zip(*columns.values(), strict=True))


def as_json(history: History) -> dict[str, Any]:
    predictions, model = history.predictions, history.model
    records: list[dict[str, Any]] = [
        {
            "record": name,
            "time": time or None,
            "state": None,
            "note": note,
            "findings": _findings(history, row),
        }
        for row, (name, time, note) in enumerate(
            zip(history.names, shown_times(history.times), predictions.notes, strict=True)
        )
    ]
    whole = {"records": records, "refused": history.refusals}
    if not isinstance(model, Monitor):
        return whole
    assert predictions.states and predictions.reasons
    numbers = {
        "score": predictions.scores,
        "threshold": predictions.thresholds,
        "path_scores": predictions.path_scores,
        "strengths": predictions.strengths,
    }
    for row, record in enumerate(records):
        record |= {"state": str(predictions.states[row]), "reason": predictions.reasons[row].name.lower()}
        record |= {key: _finite(values[row]) for key, values in numbers.items() if values is not None}
    paths, discs = np.add(model.detector.band.paths, 1), model.detector.layout.discs + 1
    return {"state": str(history.state()), "paths": paths.tolist(), "transducers": discs.tolist(), **whole}


def _findings(history: History, row: int) -> list[dict[str, Any]]:
    """One, if it is damaged and the model locates. No model measures its size."""
    predictions, position = history.predictions, history.model.scale.position
    if not (position and predictions.states and predictions.states[row] is State.DAMAGED):
        return []
    ends = {"": predictions.labels, "_low": predictions.low, "_high": predictions.high}
    finding = {
        f"{axis}_mm{ending}": _finite(1e3 * values[row, column])
        for axis, column in zip("xy", position, strict=True)
        for ending, values in ends.items()
        if values is not None
    }
    return [finding | {f"size_mm{ending}": None for ending in ends}]


def _finite(values: NDArray) -> Any:
    """JSON has no NaN."""
    return np.where(np.isfinite(values), np.asarray(values).astype(object), None).tolist()  # type: ignore[call-overload]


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
        if predictions.states is not None and name.casefold() == "state":
            name = f"label_{name}"
        for ending, values in ends.items():
            if values is not None:
                yield (
                    name + ending,
                    _numbers(
                        np.where(np.isnan(predictions.labels), np.nan, scale.shown(values))[:, column], 9
                    ),
                )
    if predictions.states is not None:
        yield "state", list(map(str, predictions.states))


def _numbers(values: NDArray | None, digits: int) -> list[str]:
    assert values is not None
    return ["" if value != value else f"{value:.{digits}g}" for value in values.tolist()]
