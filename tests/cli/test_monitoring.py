import csv
import dataclasses
import json
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import lwot
import lwot.shm.training
from lwot.waves import save_panel, simulate
from lwot.waves.panel import Temperature
from tests.helpers import QUICK, small_panel

PANEL = small_panel(signal={"snr_db": 40, "samples": 400})


def table(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def scope_files(name, records):
    """A CSV for each record and actuator, and their manifest. A record is (name, time, °C, damage,
    healthy)."""
    lines = ["file;channel;record;actuator;sensor;healthy;temperature;time"]
    for number, (record, time, celsius, severity, healthy) in enumerate(records):
        varied = {
            "temperature": Temperature(celsius=celsius),
            "damage.cases": [(100, 40, severity)],
            "damage.severity": None,
        }
        data = simulate(PANEL.varied(varied), seed=sum(map(ord, name)) * 20 + number)
        for actuator in (1, 2, 3):
            own, file = data.paths[:, 0] == actuator - 1, f"{name}-{number}-{actuator}.csv"
            columns = np.c_[np.arange(400), 1e3 * data.signals[0, own].T]
            np.savetxt(file, columns, "%.6g", ",", header="Time (us),A (mV),B (mV)", comments="")
            lines += [
                f"{file};{c};{record};{actuator};{s + 1};{healthy};{celsius};{time}"
                for c, s in zip("AB", data.paths[own, 1], strict=True)
            ]
    Path(f"{name}.csv").write_text("\n".join(lines))


def test_a_year_from_oscilloscope_files_with_commands_alone(run):
    save_panel(PANEL.varied({"ply.e1_gpa": 144.0, "ply.thickness_mm": 0.256}), "panel.toml")
    Path("quick.json").write_text('{"steps": 200, "twin_cases": 5000}')
    scope_files("new", [(f"new {n}", "2025-12-01", 18 + n / 2, 0, "yes") for n in range(5)])
    run("import new.csv -o new.h5 --panel panel.toml")
    assert "simulated twin only" in run("train new.h5 --twin panel.toml --recipe quick.json -o model")
    for month in range(1, 13):
        celsius, severity = (
            round(18 - 13 * np.cos(np.pi * month / 6)),
            max(0, 0.1 * (month - 4)) * (month > 6),
        )
        name = {11: "=1+1", 12: "<script>alert(1)</script>"}.get(month, f"month {month}")
        scope_files(f"m{month}", [(name, f"15.{month}.2026", celsius, severity, "")])
        run(f"import m{month}.csv -o m{month}.h5")
        if month == 2:
            assert "6 baseline" in run("baseline model m2.h5")
    assert "record month 9 is damaged" in run("baseline model m9.h5", fails=True)

    said = run(f"predict model {' '.join(sorted(f'm{month}.h5' for month in range(1, 13)))} -o year.csv")
    rows, page = table("year.csv"), Path("year.html").read_text()
    assert [row["damaged"] for row in rows] == ["false"] * 6 + ["true"] * 6
    assert list(rows[0]) == [
        "record",
        "time",
        "damaged",
        "score",
        "threshold",
        "note",
        *(f"{n}{e}" for n in ("x", "y", "severity") for e in ("", "_low", "_high")),
        "state",
    ]
    assert (rows[5]["x"], rows[5]["x_low"], rows[10]["record"], rows[0]["time"]) == (
        "",
        "",
        "'=1+1",
        "2026-01-15T00:00:00",
    )
    np.testing.assert_allclose(
        [[float(row["x"]), float(row["y"])] for row in rows[6:]], [[0.1, 0.04]] * 6, atol=0.012
    )
    assert float(rows[11]["severity"]) > float(rows[6]["severity"]) + 0.2
    for text in (said, page):
        assert "Damage found" in text
        assert "First in record month 7, of 2026-07-15" in text
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)

    Path("mine.html").write_text("my own page")
    assert "is not a report" in run("predict model m1.h5 -o mine.csv", fails=True)


@pytest.fixture
def fleet(run):
    lwot.data.save(simulate(PANEL, 40, first_order=True), "source.h5")
    for name, severity in (("sound", 0), ("worst", 0.8), ("hit", 0.4)):
        cases = [(80, 50, own) for own in (0, 0, 0, severity)]
        data = simulate(
            PANEL.varied({"damage.cases": cases, "damage.severity": None, "ply.e1_gpa": 140 + 9 * severity})
        )
        lwot.data.save(data.changed(baselines=None, labels=None, healthy=[1, 1, 1, 0]), f"{name}.h5")


def test_a_fleet_is_ranked_and_one_failure_does_not_stop_it(run, fleet):
    lwot.data.save(lwot.load("hit.h5").changed(healthy=None), "bare.h5")
    assert "bare: <Dataset" in run(
        "fleet source.h5 sound.h5 hit.h5 bare.h5 worst.h5 --steps 4 -o out", fails=True
    )
    page = Path("out/fleet.html").read_text()
    assert "Damage found in 2 of 4" in page
    assert re.findall(r"<tr><td>(?:<a[^>]*>)?(\w+)", page) == ["worst", "hit", "bare", "sound"]
    assert all(Path("out", link).exists() for link in re.findall('href="(.*?)"', page))
    assert lwot.load_model("out/structures/hit.safetensors").predict(lwot.load("hit.h5")).damaged[3]


def test_an_interrupted_evaluation_goes_on(run, fleet, monkeypatch, threads):
    threads(1)
    line, trained, calls = (
        "evaluate source.h5 source.h5 --source-cases 10 --method mixed --steps 4 --json",
        lwot.shm.training.trained,
        [],
    )

    def counted(*given):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return trained(*given)

    expected = run(line)
    monkeypatch.setattr(lwot.shm.training, "trained", counted)
    run(line, fails=True)
    assert run(line) == expected
    assert len(calls) == 4
    assert "The lowest MSE" in Path("lwot-evaluation/report.html").read_text()
    assert not Path("lwot-evaluation/parts").exists()


def test_a_cluster_gives_the_local_results_though_a_worker_dies(run, fleet, monkeypatch):
    distributed = pytest.importorskip("distributed")
    save_panel(PANEL, "panel.toml")
    monkeypatch.setattr(lwot.waves.simulation, "_MOST_RUNS_IN_A_PART", 4)
    evaluate = "evaluate source.h5 source.h5 --source-cases 10 --seeds 5 --method mixed --steps 60 --json"
    expected = json.loads(run(evaluate))
    run("simulate panel.toml --cases 9 -o local.h5")
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", processes=False, protocol="tcp://", dashboard_address=None
    ) as cluster:
        address = cluster.scheduler_address
        options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        workers = [
            subprocess.Popen(
                [sys.executable, "-m", "distributed.cli.dask_worker", address, *options],
                stderr=subprocess.DEVNULL,
            )
            for _ in range(2)
        ]
        try:
            cluster.wait_for_workers(2, timeout=60)
            run(f"simulate panel.toml --cases 9 -o shared.h5 --scheduler {address}")
            finished, killed = threading.Event(), []

            def kill_one_while_both_work():
                while not (killed or finished.wait(0.02)):
                    if (
                        sum(bool(worker.processing) for worker in list(cluster.scheduler.workers.values()))
                        == 2
                    ):
                        killed.append(workers[0].kill())

            threading.Thread(target=kill_one_while_both_work).start()
            actual = json.loads(run(f"{evaluate} --scheduler {address}"))
            finished.set()
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert killed
    assert actual == expected
    assert lwot.load("shared.h5").checksum() == lwot.load("local.h5").checksum()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_long_report_in_a_browser(run):
    api = pytest.importorskip("playwright.sync_api")
    data = simulate(PANEL, 5000, healthy=5000, first_order=True)[::-1]
    lwot.train(None, data[4990:5010], recipe=dataclasses.replace(QUICK, steps=4)).save("model")
    names = [f"record {number}" for number in range(9999)] + ["<script>alert(1)</script>" + "w" * 80]
    lwot.data.save(
        data.changed(names=names, times=np.datetime64("2020-01-01T00", "h") + np.arange(10000)), "d.h5"
    )
    run("predict model d.h5 -o out.csv")
    with api.sync_playwright() as tools:
        page, events = tools.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("dialog", events.append)
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:")) or events.append(request)
        )
        page.goto(Path("out.html").resolve().as_uri())
        assert page.inner_text("h1") == "Damage found"
        assert names[-1] in page.inner_text("header")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        page.click("summary")
        for width in (1300, 380):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not events
