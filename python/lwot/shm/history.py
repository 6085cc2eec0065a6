"""A structure's data sets as one run of verdicts, in order of time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..data import DataFile, Dataset
from ..errors import InputError
from ..parts import Progress, share_of
from .detection.band import as_real
from .model import Model, Predictions
from .monitor import Monitor


@dataclass(frozen=True)
class Finding:
    """What lies behind one record's verdict."""

    row: int
    map: NDArray | None  # (y, x)
    paths: list[str]
    times: NDArray  # µs
    healthy: NDArray  # (paths, times): band-passed, at unit RMS
    residuals: NDArray  # likewise


@dataclass(frozen=True)
class History:
    model: Model
    predictions: Predictions
    names: list[str]
    times: NDArray[np.datetime64]  # NaT where unknown
    sizes: dict[str, int]  # of each data set
    latest_finding: Finding | None

    def chronology(self) -> NDArray[np.intp]:
        """The rows in order of time. Those with none keep their order, at the end."""
        return np.argsort(self.times, kind="stable")

    def rows_where(self, verdict: bool | None) -> list[int]:
        verdicts = self.predictions.damaged
        return [] if verdicts is None else [int(row) for row in self.chronology() if verdicts[row] is verdict]

    def urgency(self) -> tuple[int, float]:
        """Highest for damage in the latest record, then earlier damage, then a latest record that is not
        judged."""
        found, predictions = self.rows_where(True), self.predictions
        if predictions.damaged is None or predictions.scores is None or predictions.thresholds is None:
            return 1, 0.0
        latest = predictions.damaged[self.chronology()[-1]]
        if not found:
            return int(latest is None), 0.0
        return 2 + (latest is not False), float(predictions.scores[found[-1]])


def follow(model: Model, data: Mapping[str, Dataset | DataFile], progress: Progress | None = None) -> History:
    """Several data sets are put in order of time. One keeps its order."""
    parts, total, done = [], sum(map(len, data.values())), 0
    for name, own in data.items():
        try:
            parts.append(model.predict(own, progress=share_of(progress, done / total, len(own) / total)))
        except InputError as error:
            raise InputError(str(error) if str(error).startswith(name) else f"{name}: {error}") from error
        done += len(own)
    described = {name: own.description if isinstance(own, DataFile) else own for name, own in data.items()}
    origins = [
        (name, number, str(record))
        for name, own in described.items()
        for number, record in enumerate(own.record_names())
    ]
    times = np.concatenate(
        [
            np.full(len(own), "NaT", "datetime64[ms]") if own.times is None else own.times
            for own in described.values()
        ]
    )
    order = np.argsort(times, kind="stable") if len(data) > 1 else np.arange(total)
    origins = [origins[row] for row in order]
    are_distinct = len(data) == 1 or len({record for _, _, record in origins}) == total
    names = [record if are_distinct else f"{name}/{record}" for name, _, record in origins]
    sizes = {name: len(own) for name, own in data.items()}
    history = History(model, Predictions.joined(parts).take(order), names, times[order], sizes, None)
    for row in history.rows_where(True)[-1:]:
        name, number, _ = origins[row]
        assert isinstance(model, Monitor)
        return History(
            model, history.predictions, names, history.times, sizes, _finding(model, data[name][number], row)
        )
    return history


def _finding(model: Monitor, record: Dataset, row: int, most_paths: int = 6) -> Finding:
    band, found = model.detector.band, model.detector.compare(record)
    maps = model.predict_batch(record, False, True).maps
    strongest = np.sort(np.argsort(-np.linalg.norm(found.residuals[0], axis=1))[:most_paths])
    healthy, residuals = as_real(found.baselines[0, strongest]), as_real(found.residuals[0, strongest])
    paths = ["{} → {}".format(*np.add(band.paths[path], 1)) for path in strongest]
    times = 1e5 * np.arange(healthy.shape[1]) / band.frequency
    return Finding(row, None if maps is None else maps[0], paths, times, healthy, residuals)
