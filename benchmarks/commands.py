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


def seconds_and_gigabytes(arguments, folder=None):
    """Of a new Python. A small process starts it, as a child's peak memory begins at its parent's."""
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=2, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start, command = time.perf_counter(), [sys.executable, "-c", launcher, sys.executable, *arguments]
    peak = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - start, int(peak) / 1e6


def fleet(count):
    return (
        "fleet source.h5 "
        + " ".join(f"t{number}.h5" for number in range(count))
        + f" --steps 20 -o fleet{count}"
    )


def commands_table():
    source, target = (lwot.load(PANELS / f"{name}.npz") for name in ("C0", "C2"))
    files = {
        "source": source[:80],
        "target": target[:20],
        "one": target[:1],
        "many": target[np.arange(10000) % 100],
    }
    files |= {f"t{number}": target[[number]].changed(labels=None) for number in range(100)}
    files["coupons"] = lwot.waves.simulate("C3", 0, healthy=4)
    files["healthy"] = lwot.waves.simulate("C0", 0, healthy=1)
    files["c0"] = lwot.waves.simulate("C0", 1).changed(baselines=None)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            lwot.data.save(data, Path(folder) / f"{name}.h5")
        for title, line, repeats in [
            ("`lwot --help`", "--help", 9),
            ("`lwot index`", "index source.h5 target.h5", 3),
            ("`lwot train`, 80 and 20 records", "train source.h5 target.h5 -o imaging", 1),
            ("`lwot train --twin`, healthy records of C3", "train coupons.h5 --twin C3 -o twin", 1),
            (
                "`lwot train --recipe paper`, 80 and 20 records",
                "train source.h5 target.h5 --recipe paper -o paper",
                1,
            ),
            ("`lwot train`, a detector of C0", "train healthy.h5 -o detector", 3),
            (
                "`lwot predict --no-report`, 1 record, that detector",
                "predict detector c0.h5 -o out.csv --no-report",
                5,
            ),
            ("`lwot predict`, 1 record, with its report", "predict imaging one.h5 -o out.csv", 1),
            ("`lwot predict`, 10,000 records, with their report", "predict imaging many.h5 -o out.csv", 1),
            ("`lwot fleet --steps 20`, 10 targets", fleet(10), 1),
            ("`lwot fleet --steps 20`, 100 targets", fleet(100), 1),
            ("`lwot demo`", "demo", 1),
        ]:
            command = [sys.executable, "-m", "lwot", *line.split()]
            seconds = median_seconds(
                lambda c=command: subprocess.run(c, cwd=folder, check=True, capture_output=True), repeats
            )
            rows.append([title, f"{three_digits(seconds)} s"])
        detector = lwot.load_model(Path(folder) / "detector")
        seconds = median_seconds(lambda: detector.predict(files["c0"]), 100)
        rows.append(
            ["`model.predict`, a detector of C0: 1 damaged record", f"{three_digits(1e3 * seconds)} ms"]
        )
        for name, title in (
            ("lwot-demo/model.safetensors", "from a twin"),
            ("imaging", "from a source"),
            ("paper", "the paper's"),
        ):
            model = lwot.load_model(Path(folder) / name)
            one, many = (
                1e3 * median_seconds(lambda d=data, m=model: m.predict(d), repeats)
                for data, repeats in ((files["one"], 100), (files["many"][:1000], 1))
            )
            rows.append(
                [
                    f"`model.predict`, {title}: 1 record, and 1,000",
                    f"{three_digits(one)} ms, {three_digits(many)} ms",
                ]
            )
    return markdown(["Call", "Time"], rows)
