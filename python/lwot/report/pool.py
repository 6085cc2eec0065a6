"""A model's baselines, and the log of their changes, as tables."""

import numpy as np

from ..shm.detect.pool import Pool
from .page import Table
from .predictions import shown_times


def pool_tables(pool: Pool) -> list[Table]:
    times, celsius = shown_times(pool.times()), pool.waves.celsius
    rows = [
        [baseline.id, baseline.name, time, "" if np.isnan(degrees) else f"{degrees:g}", baseline.origin.value]
        for baseline, time, degrees in zip(pool.baselines, times, celsius, strict=True)
    ]
    tables = [Table(("Id", "Record", "Time", "°C", "Origin"), rows, "Baselines", 5)]
    if pool.log:
        rows = [
            [change.when or "in training", change.action.value, change.id, change.name, change.state]
            for change in pool.log
        ]
        tables.append(Table(("When", "Change", "Id", "Record", "It was"), rows, "Changes"))
    return tables
