"""Importing: oscilloscope CSV beside pandas, and a data set too large to hold in memory."""

import dataclasses
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas

import lwot
from lwot.data.readers import Recording
from lwot.shm.recipes import WAVES

from .commands import median_seconds, seconds_and_gigabytes
from .results import markdown, three_digits

HEADER = "file,channel,record,actuator,sensor,healthy,sampling_rate,frequency\n"


def csv_rows(folder, files, rows):
    times = (np.arange(rows) - rows // 10) / 1e7
    wave = np.sin(2e5 * np.pi * times) * np.exp(-(((times - 5e-5) / 2e-5) ** 2))
    lines = []
    for file in range(files):
        table = np.c_[times, wave[:, None] + 0.01 * np.random.default_rng(file).normal(size=(rows, 4))]
        np.savetxt(
            folder / f"{file}.csv", table, ["%+.7E"] + ["%+.5E"] * 4, ",", header="Time,1,2,3,4", comments=""
        )
        lines += [f"{file}.csv,{channel},{file},5,{channel},{file == 0},,1e5\n" for channel in range(1, 5)]
    (folder / "scope.csv").write_text(HEADER + "".join(lines))
    ours = median_seconds(lambda: lwot.data.import_data(folder / "scope.csv", folder / "scope.h5"), 5)
    peer = median_seconds(lambda: [pandas.read_csv(folder / f"{file}.csv") for file in range(files)], 5)
    reading = median_seconds(
        lambda: [
            [own.values() for own in Recording(folder / f"{file}.csv").channels] for file in range(files)
        ],
        5,
    )
    yield [f"Reading {files} CSV of {rows:,} rows by 5", three_digits(reading), three_digits(peer), ""]
    yield ["Importing them", three_digits(ours), three_digits(peer), ""]


def command(folder, line):
    seconds, memory = seconds_and_gigabytes(["-m", "lwot", *line.split()], folder)
    return [three_digits(seconds), "", f"{memory:.2f}"]


def large_rows(folder, records):
    """Records of C0 as a 50 MHz oscilloscope would take them, a file for each."""
    panel = lwot.waves.load_panel("C0").varied({"signal.sampling_rate_mhz": 50, "signal.samples": 25000})
    data = lwot.waves.simulate(panel.varied({"signal.snr_db": 30}), 40, healthy=10, first_order=True)
    lwot.train(None, data[40:], twin=panel, recipe=dataclasses.replace(WAVES, steps=20, twin_cases=500)).save(
        folder / "model"
    )
    for number, record in enumerate(data.signals[::-1]):
        np.save(folder / f"{number}.npy", record)
    for count in (records // 10, records):
        lines = []
        for record in range(count):
            if not (folder / f"{record}.npy").exists():
                os.link(folder / f"{record % len(data)}.npy", folder / f"{record}.npy")
            for channel, (actuator, sensor) in enumerate(data.paths + 1, 1):
                lines.append(f"{record}.npy,{channel},{record},{actuator},{sensor},{record < 10},5e7,1e5\n")
        (folder / "large.csv").write_text(HEADER + "".join(lines))
        title = f"{count:,} records, {count * data.signals[0].nbytes / 1e9:.1f} GB"
        yield [f"`lwot import`, {title}", *command(folder, "import large.csv -o large.h5")]
        yield [f"`lwot predict`, {title}", *command(folder, "predict model large.h5 -o out.csv")]


def importing_table():
    with tempfile.TemporaryDirectory() as name:
        rows = [
            row for size in ((1, 2_000_000), (20, 50_000), (200, 2000)) for row in csv_rows(Path(name), *size)
        ]
        rows += large_rows(Path(name), 8400)
    return markdown(["Work", "lwot, s", "`pandas.read_csv`, s", "Peak memory, GB"], rows)
