"""What a user waits for: whole commands, start-up included, and calls on a loaded model."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import lwot
import lwot.cli

from .results import markdown, three_digits

PANELS = Path(lwot.cli.__file__).with_name("demo_data")


def median_seconds(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def commands_table():
    source, target = (lwot.load(PANELS / f"{name}.npz") for name in ("C0", "C2"))
    files = {"source": source[:80], "target": target[:20], "C0": source, "C2": target, "one": target[:1]}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, data in (files | {"many": target[np.arange(10000) % 100]}).items():
            lwot.data.save(data, Path(folder) / f"{name}.h5")
        for title, line, repeats in [
            ("`lwot --help`", "--help", 9),
            ("`lwot info`", "info", 3),
            ("`lwot index`", "index C0.h5 C2.h5", 5),
            ("`lwot train`, 80 and 20 records, transport", "train source.h5 target.h5 -o model", 1),
            ("`lwot predict`, 1 record", "predict model one.h5 -o out.csv", 3),
            ("`lwot predict`, 10,000 records", "predict model many.h5 -o out.csv", 3),
            ("`lwot evaluate`, one target, one seed, six methods", "evaluate C0.h5 C2.h5 --seeds 1", 1),
            ("`lwot demo`", "demo", 1),
        ]:
            command = [sys.executable, "-m", "lwot", *line.split()]
            seconds = median_seconds(
                lambda c=command: subprocess.run(c, cwd=folder, check=True, capture_output=True), repeats
            )
            rows.append([title, f"{three_digits(seconds)} s"])
        model = lwot.load_model(Path(folder) / "model")
        for title, name, repeats in (("1 record", "one", 1000), ("10,000 records", "many", 3)):
            data = lwot.load(Path(folder) / f"{name}.h5")
            seconds = median_seconds(lambda d=data: model.predict(d), repeats)
            rows.append([f"`model.predict`, {title}", f"{three_digits(1e3 * seconds)} ms"])
    return markdown(["Call", "Time"], rows)
